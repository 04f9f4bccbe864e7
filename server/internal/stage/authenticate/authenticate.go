// Package authenticate is the stage that finds out who is calling, at first and again for an open stream.
//
// It trusts package authn with the credential. A caller that it returns has their active grants,
// and has been checked against a store that is not stale, unless they are the break-glass administrator.
package authenticate

import (
	"context"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// Stage authenticates calls.
type Stage struct {
	Authenticator *authn.Authenticator
	// StoreErr is nil while the store, which holds revocations and deny rules, is current.
	StoreErr func() error
	// WithGrants returns a caller with their active grants in a cluster, and KeepGrants with
	// those among some earlier ones that are still active.
	WithGrants func(caller *identity.Caller, cluster string) *identity.Caller
	KeepGrants func(caller *identity.Caller, earlier []*v1.Grant) *identity.Caller
	// Resume returns the caller of a request that the console has made, and nil for any other.
	Resume func(*call.Call) *identity.Caller
}

// Credentials describes a call to the authenticator, without its tokens.
func Credentials(c *call.Call) authn.Request {
	request := authn.Request{
		WebSocket: c.Upgrade() == call.WebSocket, Watch: c.Info.Verb == "watch", Client: c.Client(), Cluster: c.Route.Identities,
	}
	if state := c.Request.TLS; state != nil {
		request.Certificates, request.Connection = state.PeerCertificates, &c.Connection.Certificate
	}
	return request
}

// Run gives a call its caller, and drops its tokens.
func (s *Stage) Run(c *call.Call) (err error) {
	request, asked := Credentials(c), &c.Access
	request.Tokens, c.Tokens = c.Tokens, authn.Presented{}
	request.AsksForToken = c.Info.Verb == "create" && asked.Target.IsOwnAPI() && c.Info.Path == "/apis/"+v1.GroupName+"/v1/accesstokens" &&
		!sanitize.AsksToImpersonate(c.Request.Header)
	if signedIn := s.Resume(c); signedIn != nil {
		asked.Caller, err = s.Authenticator.Recheck(c.Context(), signedIn, request)
	} else {
		asked.Caller, err = s.Authenticator.Authenticate(c.Context(), request)
	}
	if err != nil {
		return err
	}
	asked.Caller = s.WithGrants(asked.Caller.In(identity.Circumstances{Client: c.Client()}), asked.Target.Cluster)
	return s.requireStore(asked.Caller)
}

// Recheck returns the real caller of an open stream as they are now.
func (s *Stage) Recheck(ctx context.Context, c *call.Call) (*identity.Caller, error) {
	caller, err := s.Authenticator.Recheck(ctx, c.Access.Caller, Credentials(c))
	if err != nil {
		return nil, err
	}
	caller = caller.In(c.Access.Caller.Circumstances)
	// A watch of the project list, or across a tenant's namespaces, shows what a new list would.
	// It is never recorded, so a later grant evades nothing.
	if c.Verdict.View == access.Projects || c.Verdict.View == access.Namespaces {
		return s.WithGrants(caller, c.Access.Target.Cluster), s.requireStore(caller)
	}
	return s.KeepGrants(caller, c.Access.Caller.Grants), s.requireStore(caller)
}

func (s *Stage) requireStore(caller *identity.Caller) error {
	if err := s.StoreErr(); err != nil && !caller.Credential.BreakGlass {
		return call.Unavailable("%v", err)
	}
	return nil
}
