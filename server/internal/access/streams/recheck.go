package streams

import (
	"context"
	"time"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// A stream must end within a second of losing its right, however slow a cluster is.
const (
	// lostGrantWait is how long a SubjectAccessReview may take for a stream that may have rested on a grant that has ended.
	lostGrantWait = 700 * time.Millisecond
	// authenticationWait is how long recheckLocally waits for a credential, which may need a cluster or a provider.
	authenticationWait = 200 * time.Millisecond
)

// Checker decides open streams again, with the code that decided them at first.
type Checker struct {
	// Authenticate returns a stream's real caller as they are now.
	Authenticate func(context.Context, *call.Call) (*identity.Caller, error)
	// StillServed is false of a call whose cluster or service a reload has removed or replaced.
	StillServed func(*call.Call) bool
}

// recheck returns a stream's verdict as of now, or why the stream must end.
func (k *Checker) recheck(c *call.Call) (*access.Verdict, error) {
	caller, err := k.authenticate(c.Context(), c)
	if err != nil {
		return nil, err
	}
	lostGrant := hasLostGrant(c, caller)
	v, err := decide(c.Context(), c, caller, access.RecheckLocally)
	if err != nil {
		return nil, err
	}
	c.Refresh(v)
	if err := c.RunRecheckHooks(v); err != nil || !v.LeftToCluster() {
		return v, err
	}
	return askCluster(c, caller, lostGrant)
}

// recheckLocally is for a change that comes while recheck is waiting. It asks the cluster only after the end of a grant.
func (k *Checker) recheckLocally(c *call.Call) error {
	ctx, cancel := context.WithTimeout(c.Context(), authenticationWait)
	defer cancel()
	caller, err := k.authenticate(ctx, c)
	if err != nil && ctx.Err() == nil {
		return err
	} else if err != nil {
		// The credential is left to recheck. The rules can still be held against the caller as last known.
		caller = c.CurrentVerdict().Request.Caller
	}
	v, err := decide(c.Context(), c, caller, access.RecheckLocally)
	if err == nil {
		err = c.RunRecheckHooks(v)
	}
	if err == nil && v.LeftToCluster() && hasLostGrant(c, caller) {
		_, err = askCluster(c, caller, true)
	}
	return err
}

func (k *Checker) authenticate(ctx context.Context, c *call.Call) (*identity.Caller, error) {
	if !k.StillServed(c) {
		return nil, call.Unavailable("%s has been removed from the gateway's configuration, or changed there", c.Access.Target)
	}
	return k.Authenticate(ctx, c)
}

func hasLostGrant(c *call.Call, now *identity.Caller) bool {
	return len(now.Grants) < len(c.CurrentCaller().Grants)
}

func askCluster(c *call.Call, caller *identity.Caller, lostGrant bool) (*access.Verdict, error) {
	ctx := c.Context()
	if lostGrant {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lostGrantWait)
		defer cancel()
	}
	return decide(ctx, c, caller, access.Recheck)
}

// decide fails unless the stream may go on, and see as much as it did at first.
func decide(ctx context.Context, c *call.Call, caller *identity.Caller, purpose access.Purpose) (*access.Verdict, error) {
	request := c.Access
	request.Caller, request.Purpose = caller, purpose
	v, err := c.Route.Destination.Policy().Decide(ctx, &request)
	if err == nil && (!v.Allowed || v.View.Narrowed() && !c.Verdict.View.Narrowed()) {
		err = v.Forbidden()
	}
	return &v, err
}
