package registry

import (
	"cmp"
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
	held, err := s.registry.options.Policy.Rules(caller.User, request.NamespaceValue(ctx))
	if err != nil {
		return apierrors.NewServiceUnavailable(err.Error())
	}
	scopes := caller.Credential.Scopes
	for _, check := range []struct {
		what  string
		first func() (*rbacv1.PolicyRule, error)
	}{
		{"not currently held", func() (*rbacv1.PolicyRule, error) { return escalation.Uncovered(held, rules) }},
		{
			fmt.Sprintf("outside the token's scopes %q", scopes.Texts()),
			func() (*rbacv1.PolicyRule, error) { return s.beyondScopes(ctx, scopes, rules) },
		},
		{"that a deny rule keeps from them", func() (*rbacv1.PolicyRule, error) { return s.firstDenied(ctx, rules) }},
	} {
		switch permission, err := check.first(); {
		case errors.Is(err, escalation.ErrTooComplex):
			return apierrors.NewForbidden(resource, name, fmt.Errorf(
				"the role spells out more than %d permissions, too many to compare with those of user %q; it needs the verb %q",
				escalation.MaxPermissions, caller.User.Name, verb))
		case err != nil:
			return err
		case permission != nil:
			return apierrors.NewForbidden(resource, name, fmt.Errorf(
				"user %q lacks the verb %q and is attempting to grant RBAC permissions %s, such as %s",
				caller.User.Name, verb, check.what, describePermission(permission)))
		}
	}
	return nil
}

func (s *rbacStores) beyondScopes(ctx context.Context, scopes scope.Set, rules []rbacv1.PolicyRule) (*rbacv1.PolicyRule, error) {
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
	return escalation.BeyondScopes(scopes, clusterRoles, namespace, rules)
}

// firstDenied returns a permission that the caller is refused, among rules that their roles and scopes cover.
// Only the decision knows what a deny rule binds, so it is asked about each.
func (s *rbacStores) firstDenied(ctx context.Context, rules []rbacv1.PolicyRule) (*rbacv1.PolicyRule, error) {
	if escalation.CountPermissions(rules) > escalation.MaxPermissions {
		return nil, escalation.ErrTooComplex
	}
	errDenied := errors.New("denied")
	for _, rule := range rules {
		for _, permission := range validation.BreakdownRule(rule) {
			asked := escalation.RequestFor(permission, request.NamespaceValue(ctx))
			switch err := cmp.Or(ctx.Err(), s.registry.allowedOr(ctx, asked, func() error { return errDenied })); {
			case errors.Is(err, errDenied):
				return &permission, nil
			case err != nil:
				return nil, err
			}
		}
	}
	return nil, nil
}

func describePermission(r *rbacv1.PolicyRule) string {
	switch {
	case len(r.NonResourceURLs) > 0:
		return fmt.Sprintf("%q on URL %q", r.Verbs, r.NonResourceURLs)
	case len(r.ResourceNames) > 0:
		return fmt.Sprintf("%q on %q named %q in group %q", r.Verbs, r.Resources, r.ResourceNames, r.APIGroups)
	}
	return fmt.Sprintf("%q on %q in group %q", r.Verbs, r.Resources, r.APIGroups)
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
