// Package access decides every request, and every question about one.
//
// It trusts the caller, whom authentication has checked, and each destination's policy. The chain,
// the recheck of streams, can-i, why and who-can all call Policy.Decide, so they cannot disagree,
// and no other package calls the authorizer. The zero Verdict refuses. A policy that cannot be
// used gives an error, never a verdict. What the gateway can refuse by itself is refused without
// waiting for a cluster.
package access

import (
	"cmp"
	"fmt"
	"net/http"
	"net/netip"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Request is all that a decision depends on, besides the policy. It is not changed once it has been decided.
type Request struct {
	Caller *identity.Caller
	// As is set if the caller asks to impersonate someone, whether or not they may.
	As      *Impersonation
	Target  Target
	Action  Action
	Context Context
	Purpose Purpose
}

// impersonated is nil without --as.
func (r *Request) impersonated() *user.DefaultInfo {
	if r.As == nil {
		return nil
	}
	return r.As.User
}

// Impersonation is what `kubectl --as` asks for.
type Impersonation struct {
	User *user.DefaultInfo
	// Needs is what the real caller must be allowed for that.
	Needs []Action
}

// Target names a request's destination. Its zero value is none.
type Target struct {
	// Cluster is the name under which tokens and deny rules know it. For a service that is the own API's name.
	Cluster string
	// Service is set for a service.
	Service string
	// Component, of the cluster ComponentCluster, is set for a service that acts as that component.
	Component, ComponentCluster string
}

// IsOwnAPI is false of a service, although the own API's policy decides for those too.
func (t Target) IsOwnAPI() bool { return t.Cluster == routes.OwnAPIName && t.Service == "" }

// IsURLService reports whether the destination is an HTTP API that is not Kubernetes'.
func (t Target) IsURLService() bool { return t.Service != "" && t.Component == "" }

// UpstreamCluster names the cluster that a request is sent to, also through a component's service.
func (t Target) UpstreamCluster() string { return cmp.Or(t.ComponentCluster, t.Cluster) }

// String names the destination in messages.
func (t Target) String() string {
	switch {
	case t.Service != "":
		return fmt.Sprintf("service %q", t.Service)
	case t.IsOwnAPI():
		return "its own API"
	case t.Cluster == "":
		return "the gateway"
	}
	return fmt.Sprintf("cluster %q", t.Cluster)
}

// Action is what a request asks to do.
type Action struct {
	v1.Action
	APIVersion, FieldSelector string
	// Method and URLPath are the HTTP request's, without the route's prefix. A question may lack them.
	Method, URLPath string
	// Upgrade is the protocol that the client asks to switch to, if any.
	Upgrade string
	// MayCreate marks a PUT or a server-side apply, which creates its object if there is none.
	MayCreate bool
}

// ActionOf is the reverse of Attributes.
func ActionOf(a authorizer.Attributes) Action {
	action := v1.Action{Verb: a.GetVerb(), Path: a.GetPath()}
	if a.IsResourceRequest() {
		action = v1.Action{
			Verb: a.GetVerb(), APIGroup: a.GetAPIGroup(), Resource: a.GetResource(), Subresource: a.GetSubresource(),
			Namespace: a.GetNamespace(), Name: a.GetName(),
		}
	}
	return Action{Action: action, APIVersion: a.GetAPIVersion()}
}

// Attributes returns the action in the form of k8s.io/apiserver, without a user.
func (a *Action) Attributes() *authorizer.AttributesRecord {
	return &authorizer.AttributesRecord{
		Verb: a.Verb, ResourceRequest: a.Path == "", Path: cmp.Or(a.Path, a.URLPath),
		APIGroup: a.APIGroup, APIVersion: a.APIVersion, Resource: a.Resource, Subresource: a.Subresource,
		Namespace: a.Namespace, Name: a.Name,
	}
}

// method returns the HTTP method, and for a question the one that its request would have.
func (a *Action) method() string {
	if a.Method != "" {
		return a.Method
	}
	if a.Path != "" {
		return strings.ToUpper(a.Verb) // A non-resource URL's verb is its method.
	}
	return cmp.Or(map[string]string{
		"create": http.MethodPost, "update": http.MethodPut, "patch": http.MethodPatch,
		"delete": http.MethodDelete, "deletecollection": http.MethodDelete, "*": "*",
	}[a.Verb], http.MethodGet)
}

// IsTwoWay is true of an upgrade over which the client may send anything, such as to a virtual machine's console at an aggregated API.
func (a *Action) IsTwoWay() bool {
	return a.Upgrade != "" && a.Verb != "watch" && (a.APIGroup != "" || a.Subresource != "log")
}

// asPost returns the action that a POST to the same URL would be.
func (a Action) asPost() Action {
	a.Method, a.Verb = http.MethodPost, "create"
	if a.Path != "" {
		a.Verb = "post"
	}
	return a
}

// Context is when a request was made, and from where.
type Context struct {
	Time time.Time
	// Client is the caller's address, as far as trusted proxies tell it.
	Client netip.Addr
}

// Purpose is what a verdict is for. It determines what happens to the checks that a mode leaves to the cluster.
type Purpose int

// The purposes.
const (
	// Answer is for a question such as can-i. The cluster is asked by SubjectAccessReview.
	Answer Purpose = iota
	// Send is for a real request. The cluster is asked only about what it will not check again by itself.
	Send
	// Survey is for one of many questions, such as those of who-can. The cluster is asked as little as for Send.
	Survey
	// Recheck is for an open stream. The cluster is asked, since it decided only when the stream began.
	Recheck
	// RecheckLocally is the part of Recheck that needs no cluster.
	RecheckLocally
)

func (p Purpose) ofOpenStream() bool { return p == Recheck || p == RecheckLocally }

// Effects returns what the request does.
func (r *Request) Effects() effect.Set {
	switch {
	case r.Target.IsURLService():
		// Whatever it is authorized as, the gateway cannot know what an application makes of it.
		return effect.Streams | effect.Proxies
	case r.Target.IsOwnAPI() && r.Action.Path == routes.Backup:
		return effect.Streams
	}
	return effect.Of(r.Action.Attributes())
}

// KubernetesAction describes a request to a Kubernetes API, whose path has lost the route's prefix.
func KubernetesAction(r *http.Request, info *request.RequestInfo) Action {
	action := Action{
		Action:     v1.Action{Verb: info.Verb, Path: info.Path},
		APIVersion: info.APIVersion, FieldSelector: info.FieldSelector, Method: r.Method, URLPath: info.Path,
	}
	if info.IsResourceRequest {
		action.Action = v1.Action{
			Verb: info.Verb, APIGroup: info.APIGroup, Resource: info.Resource, Subresource: info.Subresource,
			Namespace: info.Namespace, Name: info.Name,
		}
		applies := info.Verb == "patch" && strings.Contains(strings.ToLower(strings.Join(r.Header["Content-Type"], ",")), "apply-patch")
		action.MayCreate = info.Subresource == "" && (info.Verb == "update" || applies)
	}
	return action
}
