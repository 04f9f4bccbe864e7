package call

import (
	"net/http"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Proxied reports whether the rest of the path belongs to a pod, service or node,
// or to an API that is not Kubernetes'. Any such request may be a stream.
func (c *Call) Proxied() bool { return c.Info.Subresource == "proxy" || c.Describe != nil }

// LongRunning reports whether the call may last for as long as its client likes.
func (c *Call) LongRunning() bool { return c.Upgrade != "" || c.IsStream() }

// IsStream is LongRunning by the path alone, which no header of a client's changes.
func (c *Call) IsStream() bool {
	switch c.Info.Subresource {
	case "attach", "exec", "log", "portforward":
		return true
	}
	if c.Route == routes.OwnAPI && (c.Info.Path == routes.Backup || c.Info.Subresource == "cast") {
		return true
	}
	return c.Proxied() || c.Info.IsResourceRequest && (c.Info.Verb == "watch" || c.Info.Verb == "proxy")
}

// Question is a request to be decided.
type Question struct {
	authorizer.AttributesRecord
	// Upgrade is set if the request would switch protocols.
	Upgrade bool
	// Final is set if no cluster will decide it again.
	Final bool
	// Method and FullPath, which has the route's prefix, are set only of a real request to a service.
	Method, FullPath string
}

// OpensStream reports the requests that need "create" whatever their method. A
// websocket begins with GET, so a read-only role could otherwise open a shell.
func (q *Question) OpensStream() bool {
	return authz.IsShell(q.APIGroup, q.Subresource) || q.Subresource == "proxy" && q.Upgrade
}

// Action is what the call asks for.
func (c *Call) Action() v1.Action {
	if c.AuthorizedAs != nil {
		return *c.AuthorizedAs
	}
	i := c.Info
	if !i.IsResourceRequest {
		return v1.Action{Verb: i.Verb, Path: i.Path}
	}
	return v1.Action{Verb: i.Verb, APIGroup: i.APIGroup, Resource: i.Resource, Subresource: i.Subresource, Namespace: i.Namespace, Name: i.Name}
}

// Question is the call as a question; it has no user until the call has a caller.
func (c *Call) Question() Question {
	q := Ask(nil, c.Action())
	q.APIVersion, q.Upgrade, q.Final = c.Info.APIVersion, c.Upgrade != "", false
	if c.Service != "" {
		q.Method, q.FullPath = c.Request.Method, c.Prefix+c.Request.URL.Path
		if c.AuthorizedAs != nil && c.AuthorizedAs.Verb == "get" {
			q.Method = http.MethodGet // What passes as a read is denied as one.
		}
	}
	if q.Select(c.Info.FieldSelector); c.Caller != nil {
		q.User = c.Caller.User
	}
	return q
}

// Ask returns the final question whether a user may do something.
func Ask(u user.Info, a v1.Action) Question {
	return Question{Final: true, AttributesRecord: authorizer.AttributesRecord{
		User: u, Verb: a.Verb, ResourceRequest: a.Path == "", Path: a.Path,
		APIGroup: a.APIGroup, Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace, Name: a.Name,
	}}
}

// Select narrows a question by a field selector, unless that cannot be read.
func (q *Question) Select(selector string) {
	if selector == "" {
		return
	}
	if parsed, err := fields.ParseSelector(selector); err == nil {
		q.FieldSelectorRequirements = parsed.Requirements()
	}
}

// RuleFor returns the RBAC rule that allows just an action, with some verbs.
func RuleFor(a v1.Action, verbs ...string) rbacv1.PolicyRule {
	if a.Path != "" {
		return rbacv1.PolicyRule{Verbs: verbs, NonResourceURLs: []string{a.Path}}
	}
	rule := rbacv1.PolicyRule{Verbs: verbs, APIGroups: []string{a.APIGroup}, Resources: []string{strings.TrimSuffix(a.Resource+"/"+a.Subresource, "/")}}
	if a.Name != "" {
		rule.ResourceNames = []string{a.Name}
	}
	return rule
}

// Record returns a library's question as a plain struct.
func Record(a authorizer.Attributes) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: a.GetUser(), Verb: a.GetVerb(), ResourceRequest: a.IsResourceRequest(), Path: a.GetPath(),
		APIGroup: a.GetAPIGroup(), APIVersion: a.GetAPIVersion(), Resource: a.GetResource(), Subresource: a.GetSubresource(),
		Namespace: a.GetNamespace(), Name: a.GetName(),
	}
}
