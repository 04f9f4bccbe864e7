package admit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Interest is what a hook makes of a request.
type Interest int

// The interests, in ascending order.
const (
	None Interest = iota
	// Trial only warns or audits, so nothing may fail for its sake.
	Trial
	Enforce
)

// Request is what is known of a write before its body is read.
type Request struct {
	// Cluster is a cluster's name, or that of the own API.
	Cluster   string
	Caller    *identity.Caller
	Operation admission.Operation

	Group, Resource, Subresource string
	// Namespace is, for a namespace, its own name; and empty while that is in the body.
	Namespace string
	// NamespaceLabels is set for a namespace once it has been read: its labels before the write, and after it.
	NamespaceLabels []map[string]string
}

// RequestFor describes an allowed request as one operation.
func RequestFor(v *access.Verdict, operation admission.Operation) Request {
	a := &v.Request.Action
	return Request{
		Cluster: v.Request.Target.UpstreamCluster(), Caller: v.RunAs.Caller, Operation: operation,
		Group: a.APIGroup, Resource: a.Resource, Subresource: a.Subresource, Namespace: a.Namespace,
	}
}

// OperationOf returns the operation of a request with some effects, or none for a read.
func OperationOf(effects effect.Set) admission.Operation {
	switch {
	case effects.Has(effect.Connects):
		return admission.Connect
	case effects.Has(effect.Creates):
		return admission.Create
	case effects.Has(effect.Updates):
		return admission.Update
	case effects.Has(effect.Deletes):
		return admission.Delete
	}
	return ""
}

// SideEffects returns the other writes and connections that an allowed request amounts to.
func SideEffects(v *access.Verdict) (all []Request) {
	for _, same := range effect.Equivalents(v.Request.Action.Attributes()) {
		also := RequestFor(v, OperationOf(effect.Of(&same)))
		also.Group, also.Resource, also.Subresource, also.Namespace = same.APIGroup, same.Resource, same.Subresource, same.Namespace
		if also.Operation != "" {
			all = append(all, also)
		}
	}
	return all
}

// RequestOf describes what a hook has been given.
func RequestOf(ctx context.Context, a admission.Attributes) (Request, error) {
	caller, ok := identity.FromContext(ctx)
	if !ok {
		return Request{}, errors.New("a write reached admission without a caller")
	}
	r := Request{
		Cluster: ClusterFrom(ctx), Caller: caller, Operation: a.GetOperation(),
		Group: a.GetResource().Group, Resource: a.GetResource().Resource, Subresource: a.GetSubresource(), Namespace: a.GetNamespace(),
	}
	if r.IsNamespace() {
		r.Namespace = NameOf(a)
		for _, version := range []runtime.Object{a.GetOldObject(), a.GetObject()} {
			if namespace, err := meta.Accessor(version); err == nil {
				r.NamespaceLabels = append(r.NamespaceLabels, namespace.GetLabels())
			}
		}
	}
	return r, nil
}

// IsNamespace reports whether the object is itself a namespace.
func (r Request) IsNamespace() bool { return r.Group == "" && r.Resource == "namespaces" }

// isReview is true of the questions that are POSTed and never stored. Some hold a token.
func (r Request) isReview() bool {
	return effect.Of(&authorizer.AttributesRecord{ResourceRequest: true, APIGroup: r.Group, Resource: r.Resource}).Has(effect.Review)
}

// Alias returns the same write in the other API group that serves its object, if there is one.
func (r Request) Alias() (alias Request, found bool) {
	r.Group, found = effect.AliasGroup(r.Group, r.Resource)
	return r, found
}

// CoveredBy reports whether any rule selects the request.
func (r Request) CoveredBy(rules []v1.AdmissionRule) bool {
	// A loop, since slices.ContainsFunc would allocate here for each policy of each write.
	for i := range rules {
		if rule := &rules[i]; listed(rule.Operations, string(r.Operation)) &&
			listed(rule.APIGroups, r.Group) && slices.ContainsFunc(rule.Resources, r.isOf) {
			return true
		}
	}
	return false
}

func listed(entries []string, value string) bool {
	return slices.Contains(entries, value) || slices.Contains(entries, "*")
}

func (r Request) isOf(entry string) bool {
	resource, subresource, named := strings.Cut(entry, "/")
	switch {
	case resource != "*" && resource != r.Resource:
		return false
	case named:
		return subresource == "*" || subresource == r.Subresource
	}
	// Status and its like update the object itself. A scale is another kind, and is judged
	// a second time as the update of its parent.
	return r.Subresource == "" || r.Operation == admission.Update && r.Subresource != "scale"
}

type clusterKey struct{}

// WithCluster says which cluster a write goes to.
func WithCluster(ctx context.Context, name string) context.Context {
	return context.WithValue(ctx, clusterKey{}, name)
}

// ClusterFrom returns the name that WithCluster gave, and otherwise that of the own API.
func ClusterFrom(ctx context.Context) string {
	if name, ok := ctx.Value(clusterKey{}).(string); ok {
		return name
	}
	return routes.OwnAPIName
}

// MayQuoteObject is false during a write that changes an object which its caller may not read.
// A webhook or a program's hook sees that object, so what it says must not reach the caller.
func MayQuoteObject(ctx context.Context) bool {
	c := call.From(ctx)
	return c == nil || !c.Verdict.WithholdsContent() || !effect.ChangesStored(c.Access.Action.Attributes())
}

// WithheldWords stands in for the reason that a webhook or a program's hook has given.
const WithheldWords = "its reason is withheld, since it may quote an object that the user may not read"

// Where words a request's destination.
func (r Request) Where() string { return access.Target{Cluster: r.Cluster}.String() }

// Refuse words a refusal with who, what, where and why.
func Refuse(r Request, a admission.Attributes, why string) error {
	what := strings.ToLower(string(r.Operation)) + " it"
	if r.Operation == admission.Connect {
		what = "connect to its " + r.Subresource
	} else if r.Subresource != "" {
		what = strings.ToLower(string(r.Operation)) + " its " + r.Subresource
	}
	if r.Namespace != "" && !r.IsNamespace() {
		what += fmt.Sprintf(" in the namespace %q", r.Namespace)
	}
	//nolint:staticcheck // As Kubernetes words it.
	return admission.NewForbidden(a, fmt.Errorf("User %q cannot %s: refused by Gatehouse for %s: %s",
		r.Caller.User.Name, what, r.Where(), why))
}

// Unjudged is for a selected write that cannot be judged. It returns the refusal, unless
// all that selects it is on trial.
func Unjudged(ctx context.Context, r Request, interest Interest, why string) error {
	if interest == Enforce {
		return call.Forbidden("%s is forbidden: User %q cannot %s it: refused by Gatehouse for %s: %s",
			r.Resource, r.Caller.User.Name, strings.ToLower(string(r.Operation)), r.Where(), why)
	}
	auditnote.Add(ctx, UnjudgedNote, why)
	return nil
}

// CheckCollection refuses a deletecollection that a hook selects: its objects could only be
// judged, and would be deleted, one by one, so a refusal would come with half of them gone.
func (c *Chain) CheckCollection(ctx context.Context, r Request) error {
	if interest := c.Selects(r); interest != None {
		return Unjudged(ctx, r, interest,
			"admission judges each deletion here, so a collection cannot be deleted at once; delete the objects by name")
	}
	return nil
}

// The annotations of audit events.
const (
	// RefusedNote names the policy that refused, and WouldRefuseNote those on trial that would.
	RefusedNote     = "gatehouse.auth/admission-refused"
	WouldRefuseNote = "gatehouse.auth/admission-would-refuse"
	MutatedNote     = "gatehouse.auth/admission-mutated"
	// UnjudgedNote says why a selected write went through without a verdict.
	UnjudgedNote = "gatehouse.auth/admission-unjudged"
)

// NameOf returns a write's name, which in a create may be only in the object.
func NameOf(a admission.Attributes) string {
	if object, err := meta.Accessor(a.GetObject()); a.GetName() == "" && err == nil {
		return object.GetName()
	}
	return a.GetName()
}
