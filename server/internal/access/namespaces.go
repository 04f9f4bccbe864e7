package access

import (
	"cmp"
	"iter"
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// This file is a list or a watch across all namespaces by someone who may have it only in some.

// mayBeNamespaces is false for controllers and nodes, which would take what is left out for absent.
func (p *Policy) mayBeNamespaces(caller *identity.Caller, a *Action) bool {
	return p.AllNamespaces != nil && a.Namespace == "" && a.Subresource == "" && (a.Verb == "list" || a.Verb == "watch") &&
		!identity.IsSystem(caller.User.Name) && (!identity.IsSystem(caller.Real().Name) || caller.Credential.BreakGlass) &&
		p.Catalog.Namespaced(a.APIGroup, a.Resource)
}

// fallBackToNamespaces turns a refusal of the request itself into the view Namespaces, if there is any such namespace.
func (p *Policy) fallBackToNamespaces(v *Verdict) {
	r, caller := v.Request, v.RunAs.Caller
	if len(v.Checks) != r.impersonationChecks()+1 || r.As != nil && caller == r.Caller || !p.mayBeNamespaces(caller, &r.Action) {
		return
	}
	for namespace := range p.listedNamespaces(v) {
		if r.Action.Verb == "list" || p.mayWatch(v, namespace) {
			v.Deciding().Decision = authz.AsNamespaces()
			return
		}
	}
}

// listedNamespaces yields where a verdict's caller may list. A watch needs that too, for its first events.
func (p *Policy) listedNamespaces(v *Verdict) iter.Seq[string] {
	list := v.Request.Action
	list.Verb = "list"
	return p.authorizer.NamespacesFor(v.RunAs.Caller, *list.Attributes(), p.AllNamespaces())
}

func (p *Policy) mayWatch(v *Verdict, namespace string) bool {
	watch := v.Request.Action
	watch.Verb, watch.Namespace = "watch", namespace
	decision, _ := p.authorizer.Authorize(v.RunAs.Caller, watch.Attributes())
	return decision.Allowed && !decision.Deferred()
}

// Part is one namespace of the view Namespaces.
type Part struct {
	Namespace string
	// Watched is false if the caller may only list there. Redacted is about a watch.
	Watched, Redacted bool
}

// Parts returns the namespaces of a verdict's request that its caller may see now. They are in the order of
// a cluster's keys, in which team-a comes before team.
func (p *Policy) Parts(v *Verdict) (parts []Part) {
	watch := v.Request.Action
	watch.Verb = "watch"
	for _, watch.Namespace = range slices.Compact(slices.SortedFunc(p.listedNamespaces(v), func(a, b string) int {
		return strings.Compare(a+"/", b+"/")
	})) {
		_, redacted := p.redaction(v.RunAs.Caller, &watch)
		parts = append(parts, Part{watch.Namespace, p.mayWatch(v, watch.Namespace), redacted})
	}
	return parts
}

// Within decides the list or the watch of one namespace, for a request whose view is Namespaces. The impersonation stands.
func (p *Policy) Within(outer *Verdict, namespace, verb string) (*Verdict, error) {
	r := *outer.Request
	r.Action.Namespace, r.Action.Verb, r.Action.Upgrade, r.Action.Name = namespace, verb, "", ""
	r.Action.URLPath, r.Action.Name = r.Action.RESTPath(), outer.Request.Action.Name
	v := &Verdict{Request: &r, Effects: r.Effects(), RunAs: RunAs{Caller: outer.RunAs.Caller}}
	v.Checks = slices.Clone(outer.Checks[:r.impersonationChecks()])
	err := p.checkEach(v, r.Action)
	if err == nil && v.Deciding().Allowed {
		err = p.allow(v)
	}
	if err == nil && v.Waits() {
		err = v.Overrule(v.WhyWaiting(), "", "")
	}
	return v, cmp.Or(err, v.Err())
}
