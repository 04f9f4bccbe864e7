package registry

import (
	"context"
	"errors"
	"fmt"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/component-helpers/auth/rbac/validation"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/escalation"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

const (
	// maxExpansion bounds the work of validation.Covers, which multiplies each
	// rule out into single permissions.
	maxExpansion = 50_000
	maxShown     = 5
)

func everyRule() []rbacv1.PolicyRule {
	all := []string{"*"}
	return []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}}
}

// authorizeRole lets a caller write a role with "escalate", or by holding its rules.
func (s *rbacStores) authorizeRole(ctx context.Context, resource, name string, rules []rbacv1.PolicyRule) error {
	// The URL's name, which a POST lacks: as in Kubernetes, "escalate" on a named
	// role does not allow creating it that way.
	escalate := right{verb: "escalate", resource: rbacv1.Resource(resource), namespace: request.NamespaceValue(ctx)}
	if info, ok := request.RequestInfoFrom(ctx); ok {
		escalate.name = info.Name
	}
	return s.registry.holdsOr(ctx, escalate, func() error {
		return s.requireRules(ctx, rbacv1.Resource(resource), name, rules, escalate.verb)
	})
}

// authorizeBinding lets a caller bind a role with "bind", or by holding its rules.
func (s *rbacStores) authorizeBinding(ctx context.Context, resource, name string, role rbacv1.RoleRef) error {
	bind := right{
		verb: "bind", resource: rbacv1.Resource(strings.ToLower(role.Kind) + "s"),
		namespace: request.NamespaceValue(ctx), name: role.Name,
	}
	return s.registry.holdsOr(ctx, bind, func() error {
		rules, err := s.rulesOf(ctx, role)
		if apierrors.IsNotFound(err) {
			return apierrors.NewNotFound(bind.resource, role.Name)
		} else if err != nil {
			return err
		}
		return s.requireRules(ctx, rbacv1.Resource(resource), name, rules, bind.verb)
	})
}

// rulesOf reads from etcd, since a role and its binding often arrive together.
func (s *rbacStores) rulesOf(ctx context.Context, ref rbacv1.RoleRef) ([]rbacv1.PolicyRule, error) {
	if ref.Kind == "Role" {
		role, err := s.roles.Get(ctx, ref.Name, &metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		return as[*rbacv1.Role](role).Rules, nil
	}
	role, err := s.clusterRoles.Get(ctx, ref.Name, &metav1.GetOptions{})
	if err != nil {
		return nil, err
	}
	return as[*rbacv1.ClusterRole](role).Rules, nil
}

func (s *rbacStores) requireRules(
	ctx context.Context, resource schema.GroupResource, name string, rules []rbacv1.PolicyRule, verb string,
) error {
	caller, err := callerOf(ctx)
	if err != nil {
		return err
	}
	if expansion(rules) > maxExpansion {
		return apierrors.NewForbidden(resource, name, fmt.Errorf(
			"the role spells out more than %d permissions, too many to compare with those of user %q; it needs the verb %q",
			maxExpansion, caller.User.Name, verb))
	}
	held, err := s.registry.options.Policy.Rules(caller.User, request.NamespaceValue(ctx))
	if err != nil {
		return apierrors.NewServiceUnavailable(err.Error())
	}
	refuse := func(what string, permissions []rbacv1.PolicyRule) error {
		return apierrors.NewForbidden(resource, name, fmt.Errorf(
			"user %q lacks the verb %q and is attempting to grant RBAC permissions %s: %s",
			caller.User.Name, verb, what, describeRules(permissions)))
	}
	if covered, missing := validation.Covers(held, rules); !covered {
		return refuse("not currently held", missing)
	}
	switch beyond, err := s.beyondScopes(ctx, caller.Credential.Scopes, rules); {
	case err != nil:
		return err
	case len(beyond) > 0:
		return refuse(fmt.Sprintf("outside the token's scopes %q", caller.Credential.Scopes.Texts()), beyond)
	}
	denied, err := s.denied(ctx, rules)
	if len(denied) > 0 {
		return refuse("that a deny rule keeps from them", denied)
	}
	return err
}

func (s *rbacStores) beyondScopes(ctx context.Context, scopes scope.Set, rules []rbacv1.PolicyRule) ([]rbacv1.PolicyRule, error) {
	namespace, clusterRoles := request.NamespaceValue(ctx), map[string][]rbacv1.PolicyRule{}
	for _, one := range scopes {
		if !one.Covers(namespace) {
			continue
		}
		ofRole, err := s.rulesOf(ctx, rbacv1.RoleRef{Kind: "ClusterRole", Name: one.Role})
		if err != nil && !apierrors.IsNotFound(err) {
			return nil, err
		}
		clusterRoles[one.Role] = ofRole
	}
	return escalation.BeyondScopes(scopes, clusterRoles, namespace, rules), nil
}

// denied returns the permissions that the caller is refused, among rules that their roles and scopes cover.
func (s *rbacStores) denied(ctx context.Context, rules []rbacv1.PolicyRule) (denied []rbacv1.PolicyRule, _ error) {
	errDenied := errors.New("denied")
	for _, rule := range rules {
		for _, permission := range validation.BreakdownRule(rule) {
			asked := escalation.RequestFor(permission, request.NamespaceValue(ctx))
			switch err := s.registry.allowedOr(ctx, asked, func() error { return errDenied }); {
			case errors.Is(err, errDenied):
				denied = append(denied, permission)
			case err != nil:
				return nil, err
			}
		}
	}
	return denied, nil
}

// expansion is in floating point so that it cannot overflow.
func expansion(rules []rbacv1.PolicyRule) float64 {
	var total float64
	for _, r := range rules {
		resources := float64(len(r.APIGroups)) * float64(len(r.Resources)) * float64(max(1, len(r.ResourceNames)))
		total += float64(len(r.Verbs)) * (resources + float64(len(r.NonResourceURLs)))
	}
	return total
}

func describeRules(rules []rbacv1.PolicyRule) string {
	var shown []string
	for _, r := range rules[:min(len(rules), maxShown)] {
		switch {
		case len(r.NonResourceURLs) > 0:
			shown = append(shown, fmt.Sprintf("%q on URL %q", r.Verbs, r.NonResourceURLs))
		case len(r.ResourceNames) > 0:
			shown = append(shown, fmt.Sprintf("%q on %q named %q in group %q", r.Verbs, r.Resources, r.ResourceNames, r.APIGroups))
		default:
			shown = append(shown, fmt.Sprintf("%q on %q in group %q", r.Verbs, r.Resources, r.APIGroups))
		}
	}
	if more := len(rules) - maxShown; more > 0 {
		shown = append(shown, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(shown, "; ")
}

// onlyOwnershipChanged reports an update that grants nothing, which Kubernetes
// exempts so that finalizers can be taken off.
func onlyOwnershipChanged[T object](obj, old T) bool {
	rest := as[T](obj.DeepCopyObject())
	rest.SetOwnerReferences(old.GetOwnerReferences())
	rest.SetFinalizers(old.GetFinalizers())
	rest.SetManagedFields(old.GetManagedFields())
	if old.GetAnnotations()[v1.NamespaceUIDAnnotation] == "" {
		// Tying an object to its namespace for the first time only narrows it.
		annotations := rest.GetAnnotations()
		for _, key := range []string{v1.ClusterAnnotation, v1.ClusterUIDAnnotation, v1.NamespaceUIDAnnotation} {
			delete(annotations, key)
		}
	}
	rest.GetObjectKind().SetGroupVersionKind(old.GetObjectKind().GroupVersionKind())
	return equality.Semantic.DeepEqual(rest, old)
}
