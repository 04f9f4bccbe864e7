package service

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
)

// throughComponent is a cluster whose requests go with a component's credential.
type throughComponent struct {
	base
	cluster   *cluster.Cluster
	component component.Component
}

func (s *throughComponent) Receive(c *call.Call) {
	s.receive(c, s)
	c.Component, c.ComponentCluster = s.component.Name, s.cluster.Config.Name
}

func (s *throughComponent) Catalog() *catalog.Catalog { return s.cluster.Catalog() }

func (s *throughComponent) Serve(c *call.Call) error { return s.cluster.Serve(c) }

// Decide allows what the gateway's own policy, the cluster's deny rules and the component's
// rules all allow.
func (s *throughComponent) Decide(_ context.Context, caller *identity.Caller, q *call.Question) (authz.Decision, error) {
	decision, err := s.decideOne(caller, q)
	if err != nil || !decision.Allowed || q.Verb == "create" || !q.OpensStream() {
		return decision, err
	}
	q.Verb, q.Method = "create", http.MethodPost
	second, err := s.decideOne(caller, q)
	return second.WithNotices(decision), err
}

func (s *throughComponent) decideOne(caller *identity.Caller, q *call.Question) (authz.Decision, error) {
	decision, err := s.decide(caller, q)
	if err != nil || !decision.Allowed {
		return decision, err
	}
	denial, denied := s.cluster.Authorizer().Denies(caller, &q.AttributesRecord)
	switch {
	case denied:
		return denial, nil
	case staysHere(q):
		return decision.WithNotices(denial), nil
	case !authz.IsDiscovery(&q.AttributesRecord) && !s.component.Allows(&q.AttributesRecord):
		return authz.Refused(fmt.Sprintf("it is outside the rules of the component %q", s.component.Name)), nil
	case q.APIGroup != rbacv1.GroupName && q.APIGroup != v1.GroupName:
		return decision.WithNotices(denial), nil
	}
	// A right on these was meant for the own API, which has them too.
	path, ok := s.byPath(q)
	if !ok {
		path = &authorizer.AttributesRecord{Verb: methodOf(q.Verb), Path: s.prefix + "/apis/" + q.APIGroup + "/"}
	}
	if also, err := s.policy.Decide(caller, path); err != nil || !also.Allowed {
		return authz.Refused(fmt.Sprintf("the gateway's own API has this resource too, so here it also takes the verb %q on the URL %s/*", path.Verb, s.prefix)), err
	}
	return decision.WithNotices(denial), nil
}

// staysHere is true of what the gateway settles by itself: --as, and can-i.
func staysHere(q *call.Question) bool {
	return q.Verb == "impersonate" || q.Verb == "create" && q.APIGroup == authorizationv1.GroupName && strings.HasPrefix(q.Resource, "selfsubject")
}

func methodOf(verb string) string {
	if method, ok := map[string]string{"create": "post", "update": "put", "patch": "patch", "delete": "delete", "deletecollection": "delete"}[verb]; ok {
		return method
	}
	return "get"
}
