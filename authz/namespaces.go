package authz

import (
	"iter"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// AsNamespaces is the decision on a request across all namespaces that is served from some.
func AsNamespaces() Decision { return Decision{Allowed: true, Narrowed: true, cause: asNamespaces} }

// NamespacesFor yields the namespaces in which RBAC and the caller's limits allow a request, perhaps more than once.
// It reads all only for a caller whom RBAC allows it in all.
func (a *Authorizer) NamespacesFor(caller *identity.Caller, request authorizer.AttributesRecord, all iter.Seq[string]) iter.Seq[string] {
	return func(yield func(string) bool) {
		offer := func(namespace string) bool {
			within := request
			within.Namespace = namespace
			decision, _ := a.Authorize(caller, &within)
			return !decision.Allowed || decision.Deferred() || yield(namespace)
		}
		u := a.userInAnyNamespace(caller)
		if identity.Privileged(u) || rbac(a.Policy, u, &request).Allowed {
			all(offer)
			return
		}
		for binding := range a.Policy.RoleBindings(u.Name, u.Groups) {
			if !offer(binding.Namespace) {
				return
			}
		}
	}
}
