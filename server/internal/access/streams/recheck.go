package streams

import (
	"context"
	"time"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// A stream must end within a second of losing its right, however slow a cluster or a provider is.
const (
	// slowCredential is how long the check of a credential may hold up that of the rules.
	slowCredential = 200 * time.Millisecond
	// lostGrantWait is how long a SubjectAccessReview may take for a stream that may have rested on a grant that has ended.
	lostGrantWait = 700 * time.Millisecond
)

// Checker decides open streams again, with the code that decided them at first.
type Checker struct {
	// Authenticate returns a stream's real caller as they are now.
	Authenticate func(context.Context, *call.Call) (*identity.Caller, error)
	// StillServed is false of a call whose cluster or service a reload has removed or replaced.
	StillServed func(*call.Call) bool
}

// recheck returns a stream's verdict as of now, or why the stream must end. With RecheckLocally,
// which is for a change that comes while another recheck is waiting, it asks the cluster only after
// the end of a grant, and leaves the call's current verdict to that other recheck.
func (k *Checker) recheck(c *call.Call, purpose access.Purpose) (*access.Verdict, error) {
	if !k.StillServed(c) {
		return nil, call.Unavailable("%s has been removed from the gateway's configuration, or changed there", c.Access.Target)
	}
	caller, err := k.authenticate(c)
	if err != nil {
		return nil, err
	}
	lostGrant := len(caller.Grants) < len(c.CurrentCaller().Grants)
	ctx := c.Context()
	v, err := decide(ctx, c, caller, access.RecheckLocally)
	if err != nil {
		return nil, err
	}
	if purpose == access.Recheck {
		c.Refresh(v)
	}
	if err := c.RunRecheckHooks(v); err != nil || !v.LeftToCluster() || purpose == access.RecheckLocally && !lostGrant {
		return v, err
	}
	if lostGrant {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, lostGrantWait)
		defer cancel()
	}
	return decide(ctx, c, caller, access.Recheck)
}

// authenticate may have to wait for a cluster's TokenReview or for a provider. Meanwhile it holds
// the rules against the caller as last known.
func (k *Checker) authenticate(c *call.Call) (*identity.Caller, error) {
	meanwhile := time.AfterFunc(slowCredential, func() {
		v, err := decide(c.Context(), c, c.CurrentVerdict().Request.Caller, access.RecheckLocally)
		if err == nil {
			err = c.RunRecheckHooks(v)
		}
		if err != nil {
			c.Close(err)
		}
	})
	defer meanwhile.Stop()
	return k.Authenticate(c.Context(), c)
}

// decide fails unless the stream may go on, and see as much as it did at first.
func decide(ctx context.Context, c *call.Call, caller *identity.Caller, purpose access.Purpose) (*access.Verdict, error) {
	request := c.Access
	request.Caller, request.Purpose = caller, purpose
	v, err := c.Route.Destination.Policy().Decide(ctx, &request)
	if err == nil && (!v.Allowed || v.View.Narrowed() && !c.Verdict.View.Narrowed()) {
		err = v.Forbidden()
	}
	if err == nil && v.Waits() {
		err = v.Overrule("now "+v.WhyWaiting(), "", "")
	}
	if err == nil && v.View == access.Redacted && c.Verdict.View != access.Redacted {
		err = call.Forbidden("this watch shows values, and now %s; watch again", v.Must.Redact.Reason())
	}
	return &v, err
}
