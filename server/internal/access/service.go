package access

import (
	"cmp"
	"fmt"
	"net/http"
	"path"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// ForURLService returns the policy of a service at a URL. The receiver is the own API's policy.
func (p *Policy) ForURLService(settings config.Service) *Policy {
	service := *p
	service.Target.Service, service.application, service.check = settings.Name, &settings, service.checkService
	return &service
}

// ForComponentService returns the policy of a service that acts as a component of a cluster.
// The receiver is the own API's policy.
func (p *Policy) ForComponentService(name string, cluster *Policy, as component.Component) *Policy {
	service := *p
	service.Target = Target{Cluster: p.Target.Cluster, Service: name, Component: as.Name, ComponentCluster: cluster.Target.Cluster}
	service.Catalog, service.behind, service.component = cluster.Catalog, cluster, as
	service.check = func(caller *identity.Caller, action *Action) (authz.Decision, error) {
		return service.checkComponentService(caller, action, cluster, as)
	}
	return &service
}

// ApplicationAction returns what a request to a URL service is authorized as. The path has no prefix.
func (p *Policy) ApplicationAction(method, urlPath string) Action {
	action := Action{Method: method, URLPath: urlPath}
	action.Action = p.byPath(&action).Action
	if as := p.application.ResourceAttributes; as != nil {
		verb := cmp.Or(map[string]string{
			http.MethodPost: "create", http.MethodPut: "update", http.MethodPatch: "patch", http.MethodDelete: "delete", "*": "*",
		}[method], "get")
		action.Action = v1.Action{
			Verb: verb, APIGroup: as.APIGroup, Resource: as.Resource, Subresource: as.Subresource, Namespace: as.Namespace, Name: as.Name,
		}
	}
	return action
}

// Route returns the policy that decides the request which a question is about, and the action that
// this request would be. A URL service has no API to ask at, so people ask the own API about its paths.
func (p *Policy) Route(question Action) (*Policy, Action) {
	if rest, found := strings.CutPrefix(question.Path, routes.Services+"/"); found && p.Target.IsOwnAPI() {
		name, urlPath, _ := strings.Cut(rest, "/")
		if service := p.rules.Service(name); service != nil && service.Target.IsURLService() {
			return service, service.ApplicationAction(strings.ToUpper(question.Verb), "/"+urlPath)
		}
	}
	return p, question
}

// byPath returns a request to a service as one for its non-resource URL at the gateway.
func (p *Policy) byPath(a *Action) *Action {
	verb := strings.ToLower(a.method())
	if p.application != nil && p.application.ResourceAttributes != nil && a.Verb == "get" {
		verb = "get" // What passes as a read is denied as one.
	}
	return &Action{Action: v1.Action{Verb: verb, Path: routes.Services + "/" + p.Target.Service + cmp.Or(a.URLPath, a.Path, a.RESTPath())}}
}

// RESTPath is the path of the request that a question about a resource stands for.
func (a *Action) RESTPath() string {
	root, namespace := "/api", ""
	if a.APIGroup != "" {
		root = "/apis/" + a.APIGroup
	}
	if a.Namespace != "" && a.Resource != "namespaces" {
		namespace = "namespaces/" + a.Namespace
	}
	return path.Join(root, cmp.Or(a.APIVersion, "v1"), namespace, a.Resource, a.Name, a.Subresource)
}

// checkService asks the gateway's own policy. A deny rule for the service's path holds whatever
// its requests are authorized as.
func (p *Policy) checkService(caller *identity.Caller, action *Action) (authz.Decision, error) {
	if len(caller.Credential.Clusters) > 0 {
		return authz.LimitedToClusters(&caller.Credential), nil
	}
	if caller.Credential.Agent != "" && p.application != nil {
		return authz.Refused("an agent cannot use a service at a URL, since the gateway cannot tell what a request to one does"), nil
	}
	decision, err := p.byOwnRBAC(caller, action.Attributes())
	// Impersonating is no request, and so has no path.
	if err != nil || decision.Limited() || action.Verb == "impersonate" {
		return decision, err
	}
	denial, denied := p.authorizer.Denies(caller, p.byPath(action).Attributes())
	if denied {
		return denial, nil
	}
	return decision.WithNotices(denial), nil
}

// checkComponentService allows what the gateway's own policy, the cluster's deny rules and the
// component's rules all allow.
func (p *Policy) checkComponentService(
	caller *identity.Caller, action *Action, cluster *Policy, as component.Component,
) (authz.Decision, error) {
	decision, err := p.checkService(caller, action)
	if err != nil || decision.Limited() {
		return decision, err
	}
	request := action.Attributes()
	denial, denied := cluster.authorizer.Denies(caller, request)
	decision = decision.WithNotices(denial)
	switch effects := effect.Of(request); {
	case denied:
		return denial, nil
	case !decision.Allowed:
	case action.Verb == "impersonate", effects.Has(effect.AsksCanI) && action.APIGroup != v1.GroupName:
		// The gateway answers these by itself, so the component needs no right.
	case !effects.Has(effect.Discovery) && !as.Allows(request):
		return authz.Refused(fmt.Sprintf("it is outside the rules of the component %q", as.Name)).WithNotices(decision), nil
	case action.APIGroup == rbacv1.GroupName, action.APIGroup == v1.GroupName:
		// A right on these was meant for the own API, which has them too.
		url := p.byPath(action)
		if also, err := p.byOwnRBAC(caller, url.Attributes()); err != nil || !also.Allowed {
			return authz.Refused(
				fmt.Sprintf("the gateway's own API has this resource too, so here you also need the verb %q on the URL %s/%s/*",
					url.Verb, routes.Services, p.Target.Service)), err
		}
	}
	return decision, nil
}
