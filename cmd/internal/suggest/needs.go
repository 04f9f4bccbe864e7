package suggest

import (
	"cmp"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/defaultroles"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/routes"
)

func isService(destination string) bool { return strings.HasPrefix(destination, routes.Services+"/") }

// policyOf names the cluster whose RBAC decides on a destination. That of a service is the gateway's own.
func policyOf(destination string) string {
	if isService(destination) {
		return routes.OwnAPIName
	}
	return strings.TrimPrefix(strings.TrimPrefix(destination, routes.Clusters), "/")
}

// needs returns the rights that a request took, beyond those that everyone has.
func needs(e *auditv1.Event, destination string) []v1.Action {
	var path string // Below the destination, and empty if the log does not tell.
	if target, err := url.ParseRequestURI(e.RequestURI); err == nil {
		path = cmp.Or(strings.TrimPrefix(target.Path, destination), "/")
	}
	switch {
	case e.ObjectRef != nil:
		actions := needsOfResource(e)
		// The own API has these groups too, so a component service asks for its URL as well.
		if group := e.ObjectRef.APIGroup; isService(destination) && path != "" && (group == rbacv1.GroupName || group == v1.GroupName) {
			actions = append(actions, v1.Action{Verb: methodOf(e.Verb), Path: destination + path})
		}
		return actions
	case path == "":
		return nil
	case isService(destination) && e.Annotations["gatehouse.auth/component"] == "":
		return needsOfURLService(e, destination+path)
	case everyoneMay(e.Verb, path, policyOf(destination)):
		return nil
	}
	return []v1.Action{{Verb: e.Verb, Path: path}}
}

// needsOfURLService leaves no path out: below a service, /api or /healthz means what the service says.
func needsOfURLService(e *auditv1.Event, path string) []v1.Action {
	action, writeVerb := v1.Action{Verb: e.Verb, Path: path}, "post"
	if resource, found := e.Annotations[auditnote.AuthorizedAs]; found {
		action, writeVerb = v1.Action{}, "create"
		if json.Unmarshal([]byte(resource), &action) != nil || action.Resource == "" || action.Path != "" {
			return nil
		}
	}
	if e.ResponseStatus.Code != http.StatusSwitchingProtocols {
		return []v1.Action{action}
	}
	upgrade := action
	upgrade.Verb = writeVerb
	return []v1.Action{action, upgrade}
}

// methodOf returns the HTTP method of a verb on a resource, in lower case.
func methodOf(verb string) string {
	methods := map[string]string{"list": "get", "watch": "get", "create": "post", "update": "put", "deletecollection": "delete"}
	return cmp.Or(methods[verb], verb)
}

// everyoneMay reports whether a policy's default roles give a path to all who have a credential.
func everyoneMay(verb, path, policy string) bool {
	rules := []rbacv1.PolicyRule{{
		Verbs:           []string{"get"},
		NonResourceURLs: strings.Fields("/api /api/* /apis /apis/* /openapi /openapi/* /version /version/ /healthz /livez /readyz"),
	}}
	if policy == routes.OwnAPIName {
		rules = nil
		for _, role := range defaultroles.All() {
			if role.Group == user.AllAuthenticated {
				rules = append(rules, role.Rules...)
			}
		}
	}
	return component.Component{Rules: rules}.Allows(&authorizer.AttributesRecord{Verb: verb, Path: path})
}

func needsOfResource(e *auditv1.Event) []v1.Action {
	ref := e.ObjectRef
	if strings.HasPrefix(ref.Resource, "selfsubject") || ref.Resource == "" {
		return nil
	}
	action := v1.Action{
		Verb:        e.Verb,
		APIGroup:    ref.APIGroup,
		Resource:    ref.Resource,
		Subresource: ref.Subresource,
		Namespace:   ref.Namespace,
		Name:        ref.Name,
	}
	if action.Verb == "create" && action.Subresource == "" {
		// The log has the name from the body, where no authorizer sees it.
		action.Name = ""
		if action.Resource == "namespaces" {
			action.Namespace = ""
		}
	}
	// A stream, and a PUT or an apply that made the object, took "create" too.
	if code := e.ResponseStatus.Code; code == http.StatusCreated && action.Subresource == "" ||
		code == http.StatusSwitchingProtocols && effect.OfCoreSubresource(action.Subresource).Has(effect.Connects) {
		create := action
		create.Verb = "create"
		return []v1.Action{action, create}
	}
	return []v1.Action{action}
}

func impersonation(target *authenticationv1.UserInfo) []v1.Action {
	const verb = "impersonate"
	actions, implied := []v1.Action{{Verb: verb, Resource: "users", Name: target.Username}}, []string{"system:authenticated"}
	if namespace, name, err := serviceaccount.SplitUsername(target.Username); err == nil {
		actions = []v1.Action{{Verb: verb, Resource: "serviceaccounts", Namespace: namespace, Name: name}}
		implied = append(implied, serviceaccount.MakeGroupNames(namespace)...)
	}
	for _, group := range target.Groups {
		if !slices.Contains(implied, group) {
			actions = append(actions, v1.Action{Verb: verb, Resource: "groups", Name: group})
		}
	}
	if target.UID != "" {
		actions = append(actions, v1.Action{Verb: verb, APIGroup: authenticationv1.GroupName, Resource: "uids", Name: target.UID})
	}
	for key, values := range target.Extra {
		for _, value := range values {
			if key != identity.OriginalUserExtra {
				actions = append(actions, v1.Action{
					Verb: verb, APIGroup: authenticationv1.GroupName, Resource: "userextras", Subresource: key, Name: value,
				})
			}
		}
	}
	return actions
}
