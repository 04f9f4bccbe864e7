package manifest

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// readOwnKind reads what is, or was meant to be, of the gateway's own API group. A misspelt deny
// rule must not be skipped: nothing would be refused, and --prune would delete the stored one.
func (s *Set) readOwnKind(place string, value []byte, h header) {
	kinds := namesIn(v1.GroupName)
	switch group, _, _ := strings.Cut(h.APIVersion, "/"); {
	case slices.Contains(kinds, h.Kind) && h.APIVersion == v1.GroupVersion().String():
		s.readObject(place, value, KindOf(h.Kind))
	case isOneOf(kinds, h.Kind) && h.APIVersion != v1.GroupVersion().String():
		if !strings.HasPrefix(strings.ToLower(group), "gatehouse") && group != "v1" && group != rbacv1.GroupName {
			s.skipInDoubt(place, h) // Other projects have kinds of these names.
			return
		}
		s.fault(place, "apiVersion: is %q; it must be %s", h.APIVersion, v1.GroupVersion())
	case isNoPolicy(h.Kind):
		s.Skipped[h.Kind]++
		s.warn(place, "this %s is skipped, since it is no part of the policy", h.Kind)
	default:
		s.fault(place, "kind: is %q; of %s this version loads %s", h.Kind, v1.GroupVersion(), strings.Join(kinds, ", "))
	}
}

// isNoPolicy is true of the gateway's other kinds, such as User, and of its files' kinds.
func isNoPolicy(kind string) bool {
	scheme := runtime.NewScheme()
	_ = v1.AddToScheme(scheme) // It cannot fail.
	return kind == "GatewayConfiguration" || kind == "PKI" || scheme.Recognizes(v1.GroupVersion().WithKind(kind))
}

// resemblesOwnKind is true of what may be a deny rule or a policy with both its kind and its group misspelt.
func resemblesOwnKind(h header) bool {
	kind := strings.ToLower(h.Kind)
	return strings.HasPrefix(strings.ToLower(h.APIVersion), "gatehouse") ||
		strings.HasPrefix(kind, "denyrule") || strings.HasPrefix(kind, "admissionpolic") || strings.HasPrefix(kind, "grantpolic")
}

func isOneOf(kinds []string, name string) bool {
	return slices.ContainsFunc(kinds, func(kind string) bool { return strings.EqualFold(kind, name) })
}

func (s *Set) skipInDoubt(place string, h header) {
	s.Skipped[h.Kind]++
	s.doubt(place, "this %s is skipped, since it is of %s", h.Kind, h.APIVersion)
}
