package server

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/impersonate"
	"github.com/gatehouse/gatehouse/server/internal/sanitize"
	"github.com/gatehouse/gatehouse/storage"
)

// This file decides a call, once in the chain and again whenever something that an
// open stream depends on has changed.

func credentialsOf(c *call.Call) authn.Request {
	request := authn.Request{WebSocket: c.Upgrade == call.WebSocket, Watch: c.Info.Verb == "watch", Client: c.Client, Cluster: c.Identities}
	if state := c.Request.TLS; state != nil {
		request.Certificates, request.Connection = state.PeerCertificates, &c.Connection.Certificate
	}
	return request
}

func (g *gateway) authenticate(c *call.Call) (err error) {
	request := credentialsOf(c)
	request.Tokens, c.Tokens = c.Tokens, authn.Presented{}
	request.AsksForToken = c.Info.Verb == "create" && c.Route == routes.OwnAPI && c.Info.Path == "/apis/"+v1.GroupName+"/v1/accesstokens" &&
		!sanitize.AsksToImpersonate(c.Request.Header)
	if was := g.resumed(c); was != nil {
		c.Caller, err = g.authenticator.Recheck(c.Context(), was, request)
	} else {
		c.Caller, err = g.authenticator.Authenticate(c.Context(), request)
	}
	if err != nil {
		return err
	}
	if c.Service == "" {
		c.Caller = g.withGrants(c.Caller, c.Cluster)
	}
	return g.requireStore(c.Caller)
}

// requireStore holds every route to the store, where revocations and deny rules are.
func (g *gateway) requireStore(caller *identity.Caller) error {
	if err := g.store.Err(); err != nil && !caller.Credential.BreakGlass {
		return call.Unavailable("%v", err)
	}
	return nil
}

func authorize(c *call.Call) (err error) {
	question := c.Question()
	if c.Decision, err = c.Destination.Decide(c.Context(), c.Caller, &question); err != nil {
		return err
	}
	if c.Notice(c.Decision); !c.Decision.Allowed {
		return c.Forbid(&question.AttributesRecord, c.Decision)
	}
	return nil
}

// register follows a stream from now on; mark is from before it was authenticated.
func (g *gateway) register(c *call.Call, mark uint64) error {
	if c.Public || !c.LongRunning() {
		return nil
	}
	if c.Caller.Credential.Kind == identity.Token {
		c.Defer(g.store.HoldToken(c.Caller.Credential.Name))
	}
	return g.streams.Add(c, mark)
}

// recheck runs the chain's decisions again for an open stream. It changes nothing in the call.
func (g *gateway) recheck(c *call.Call) (caller *identity.Caller, provisional bool, err error) {
	if !g.now().stillServes(c) {
		return nil, false, call.Unavailable("%s has been removed from the gateway's configuration, or changed there", c.Where)
	}
	ctx := c.Context()
	if caller, err = g.authenticator.Recheck(ctx, c.Caller, credentialsOf(c)); err == nil {
		caller, err = g.grants.index.Reapply(caller, c.Caller.Grants), g.requireStore(caller)
	}
	if err != nil {
		return nil, false, err
	}
	if lostAGrant(c, caller) {
		// The stream may rest on the one that has ended, so a slow review must not keep it open.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, 700*time.Millisecond)
		defer cancel()
	}
	if c.Requested != nil {
		if caller, provisional, err = impersonate.Recheck(ctx, c, caller); err != nil {
			return nil, false, err
		}
	}
	question := c.Question()
	// The cluster decided once, when the stream began.
	question.User, question.Final = caller.User, true
	decision, err := c.Destination.Decide(ctx, caller, &question)
	if err != nil {
		return nil, false, err
	}
	if !decision.Allowed || decision.Narrowed && !c.Decision.Narrowed {
		return nil, false, c.Forbidding(&question.AttributesRecord, decision)
	}
	return caller, provisional || decision.ByReview(), nil
}

func lostAGrant(c *call.Call, now *identity.Caller) bool {
	return len(now.Grants) < len(c.CurrentCaller().Grants)
}

// glance is the part of recheck that needs no SubjectAccessReview; after a grant's end it is all of it, which then waits little.
func (g *gateway) glance(c *call.Call) error {
	caller, err := g.authenticator.Recheck(c.Context(), c.Caller, credentialsOf(c))
	if err != nil {
		return err
	}
	switch caller = g.grants.index.Reapply(caller, c.Caller.Grants); {
	case lostAGrant(c, caller):
		_, _, err = g.recheck(c)
		return err
	case c.Decision.Narrowed:
		return nil
	case c.Requested != nil:
		caller = &identity.Caller{User: c.CurrentCaller().User, Impersonator: caller.User, Credential: caller.Credential}
	}
	question := c.Question()
	if decision, refused := c.Destination.Authorizer().Limit(caller, &question.AttributesRecord); refused {
		return c.Forbidding(&question.AttributesRecord, decision)
	}
	return nil
}

// observe connects every source of change to the open streams.
func (g *gateway) observe() storage.Observer {
	g.streams.Check, g.streams.Glance = g.recheck, g.glance
	g.lifecycle.OnChange = func(namespace string) {
		g.streams.CheckAll(func(c *call.Call) bool {
			return c.Cluster == routes.OwnAPIName && (c.Action().Namespace == namespace || c.Requested != nil)
		})
	}
	g.policy.Authorizer.Policy.OnChange = func(change policycache.Change) { g.streams.PolicyChanged(routes.OwnAPIName, change) }
	g.clientCAs.Replaced = g.caChanged
	return storage.Observer{
		Revoked:         g.streams.CredentialChanged,
		UserChanged:     func(name string) { g.streams.SubjectsChanged(policycache.Subject{Name: name}) },
		DenyRule:        func(name string, rule *v1.DenyRule) { g.streams.SubjectsChanged(g.denyRules.Set(name, rule)...) },
		AdmissionPolicy: g.policies.Put,
		Grant:           g.grantChanged,
		Lost:            func() { g.streams.CheckAll(nil) },
	}
}

func (g *gateway) observeCluster(c *cluster.Cluster) {
	c.ClientCAs.Replaced = g.caChanged
	c.Shunned = func(name string) { g.streams.SubjectsChanged(policycache.Subject{Name: name}) }
	c.Authorizer().Policy.OnChange = func(change policycache.Change) { g.streams.PolicyChanged(c.Config.Name, change) }
}

func (g *gateway) caChanged(*pki.Bundle) {
	g.streams.CheckAll(func(c *call.Call) bool { return c.Caller.Credential.Kind == identity.Certificate })
}

// watchStaleness ends the streams whose source has gone stale, of which no event tells.
func (g *gateway) watchStaleness(ctx context.Context) {
	wait.UntilWithContext(ctx, func(context.Context) {
		if g.store.Err() != nil {
			g.streams.CheckAll(nil)
		}
		if g.lifecycle.Err() != nil {
			g.streams.CheckAll(func(c *call.Call) bool { return c.Cluster == routes.OwnAPIName && c.Action().Namespace != "" })
		}
		for _, stale := range g.now().clusters {
			if errors.Is(stale.Err(), policycache.ErrStale) {
				g.streams.CheckAll(func(c *call.Call) bool { return c.Cluster == stale.Config.Name })
			}
			if stale.ProjectsStale() {
				g.endProjectWatches(stale.Config.Name)
			}
		}
	}, 500*time.Millisecond)
}

func (g *gateway) endProjectWatches(cluster string) {
	for _, s := range g.streams.List() {
		if s.Call.Cluster == cluster && s.Call.Decision.Narrowed {
			s.End(call.Unavailable("the gateway cannot read the namespaces of cluster %q", cluster))
		}
	}
}
