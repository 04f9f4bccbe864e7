package grants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage/names"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

const (
	// pendingTime is how long a request waits for a decision.
	pendingTime = 24 * time.Hour
	// These keep one user from filling the store, or a chat.
	maxOpen, maxDaily = 10, 50
	maxMetadataBytes  = 4 << 10
	maxRulesBytes     = 256 << 10

	clusterRoleKind, roleKind = "ClusterRole", "Role"
)

func (r resource) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	s := r.service
	caller, err := stored.Caller(ctx)
	g, err := stored.As[*v1.Grant](obj.DeepCopyObject(), err)
	if err != nil {
		return nil, err
	}
	selfservice.CheckedByHandler(ctx)
	self, hasUser := caller.Self()
	if !hasUser || cmp.Or(g.Spec.User, caller.User.Name) != caller.User.Name {
		return nil, apierrors.NewForbidden(groupResource(), g.Name, fmt.Errorf("user %q can ask only for themselves, without --as, "+
			"and with a credential that is bound to a User, such as one from `gatehouse login`", caller.Real().Name))
	}
	cluster, err := s.complete(g, caller)
	if err != nil {
		return nil, err
	}
	if len(s.Policies.all()) > 0 {
		if g.Status.Issuers, err = s.Issuers(ctx, caller.Credential); err != nil {
			return nil, err
		}
	}
	now := time.Now().Truncate(time.Second)
	g.Status.Phase, g.Status.UserUID, g.Status.ExpiresAt = v1.GrantPending, self, metav1.NewTime(now.Add(pendingTime))
	g.Status.Steps = []v1.GrantStep{{Phase: v1.GrantPending, At: metav1.NewTime(now), By: caller.User.Name}}
	if g, err = s.store(ctx, g, admit, options); err != nil {
		return nil, err
	}
	if len(options.DryRun) == 0 && !g.Spec.OnCall {
		s.announce(ctx, g)
		// Never for a dry run, so the daily quota bounds how many names a requester can try.
		if !g.Spec.ClusterWide && cluster.LacksNamespace(g.Spec.Namespace) {
			warning.AddWarning(ctx, "", fmt.Sprintf("cluster %q has no namespace %q, so nobody can approve this request yet; "+
				"if the name is misspelt, withdraw the request and ask again", cluster.Name, g.Spec.Namespace))
		}
	}
	if len(options.DryRun) > 0 || !g.Spec.OnCall {
		s.present(ctx, caller, g)
		return g, nil
	}
	// Only now is there a UID to bind.
	active, err := s.activate(ctx, cluster, g, nil, v1.GrantStep{Phase: v1.GrantActive, By: caller.User.Name}, nil)
	if err != nil {
		s.abandon(context.WithoutCancel(ctx), g)
	}
	return active, err
}

// abandon revokes an on-call grant as it is stored: a write that seemed to fail may have made it active, with no notice.
func (s *Service) abandon(ctx context.Context, g *v1.Grant) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	now, err := s.grants().Get(ctx, g.Name)
	if err == nil && now.UID == g.UID && isOpen(now) {
		_, err = s.advance(ctx, now, v1.GrantStep{Phase: v1.GrantRevoked, Comment: "it could not be activated"}, nil)
	}
	if err != nil {
		s.Log.Warn("an on-call grant's activation failed, and it may be active all the same; look at it, and revoke it",
			"grant", g.Name, "user", g.Spec.User, "error", err)
	}
}

func (s *Service) store(ctx context.Context, g *v1.Grant, admit rest.ValidateObjectFunc, options *metav1.CreateOptions) (*v1.Grant, error) {
	// Admission may wait for a webhook, which must not happen under the lock.
	if _, err := s.Store.Create(ctx, g.DeepCopy(), admit, &metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}}); err != nil {
		return nil, err
	}
	s.counting.Lock()
	defer s.counting.Unlock()
	if err := s.checkQuota(g.Spec.User, g.Status.UserUID); err != nil {
		return nil, err
	}
	return s.grants().Create(ctx, g, options.DryRun)
}

func (s *Service) checkQuota(name string, uid types.UID) error {
	var open, today int
	for _, g := range s.Index.all() {
		if g.Status.UserUID == uid && isOpen(g) && !isOverdue(g) {
			open++
		}
		if g.Status.UserUID == uid && time.Since(g.CreationTimestamp.Time) < 24*time.Hour {
			today++
		}
	}
	switch {
	case open >= maxOpen:
		return apierrors.NewForbidden(groupResource(), "",
			fmt.Errorf("user %q already has %d pending or active grants; revoke some", name, maxOpen))
	case today >= maxDaily:
		return apierrors.NewForbidden(groupResource(), "",
			fmt.Errorf("user %q has asked for %d grants within a day, which is the most", name, maxDaily))
	}
	return nil
}

// complete gives a request its defaults and its role's rules, unless it may not be made.
func (s *Service) complete(g *v1.Grant, caller *identity.Caller) (Cluster, error) {
	spec := &g.Spec
	cluster, _ := s.Cluster(spec.Cluster)
	spec.User, spec.Cluster, spec.RoleKind = caller.User.Name, cluster.Name, cmp.Or(spec.RoleKind, clusterRoleKind)
	if g.Name == "" {
		g.Name = names.SimpleNameGenerator.GenerateName(cmp.Or(g.GenerateName, "grant-"))
	}
	g.GenerateName, g.ManagedFields, g.Status = "", nil, v1.GrantStatus{}
	invalid := func(errs ...*field.Error) error {
		return apierrors.NewInvalid(v1.GroupVersion().WithKind("Grant").GroupKind(), identity.Redact(g.Name), errs)
	}
	if errs := s.validate(g); len(errs) > 0 {
		return Cluster{}, invalid(errs...)
	}
	if err := s.checkRequestable(cluster, spec, caller.User); err != nil {
		return Cluster{}, apierrors.NewForbidden(groupResource(), "",
			fmt.Errorf("user %q cannot ask for %s: %w", spec.User, grant.Describe(spec), err))
	}
	rules, err := rulesOf(cluster, spec)
	switch role := field.NewPath("spec", "role"); {
	case errors.Is(err, errNoRole):
		return cluster, invalid(field.Invalid(role, spec.Role,
			fmt.Sprintf("cluster %q has no such %s, or it has no rules", spec.Cluster, spec.RoleKind)))
	case (&rbacv1.Role{Rules: rules}).Size() > maxRulesBytes:
		return cluster, invalid(field.Invalid(role, spec.Role, "its rules take more than 256 KiB"))
	}
	g.Status.Rules, g.Status.LastingRights = rules, grant.LastingRights(rules...)
	g.Status.ClusterUID = s.Index.Clusters.UIDForPin(spec.Cluster)
	return cluster, err
}

func (s *Service) validate(g *v1.Grant) (errs field.ErrorList) {
	spec, at := &g.Spec, field.NewPath("spec")
	if faults := validation.IsDNS1123Label(g.Name); len(faults) > 0 {
		errs = append(errs, field.Invalid(field.NewPath("metadata", "name"), identity.Redact(g.Name), faults[0]))
	}
	if g.ObjectMeta.Size() > maxMetadataBytes {
		errs = append(errs, field.TooLong(field.NewPath("metadata"), "", maxMetadataBytes))
	}
	if _, ok := s.Cluster(spec.Cluster); !ok {
		errs = append(errs,
			field.Invalid(at.Child("cluster"), spec.Cluster, "must be one of those that take grants; `gatehouse cluster list` shows them"))
	}
	switch {
	case spec.ClusterWide == (spec.Namespace != ""):
		errs = append(errs, field.Invalid(at.Child("namespace"), spec.Namespace, "set either it or clusterWide"))
	case !spec.ClusterWide && len(validation.IsDNS1123Label(spec.Namespace)) > 0:
		errs = append(errs, field.Invalid(at.Child("namespace"), spec.Namespace, "is no namespace's name"))
	}
	if spec.RoleKind != clusterRoleKind && (spec.RoleKind != roleKind || spec.ClusterWide) {
		errs = append(errs, field.Invalid(at.Child("roleKind"), spec.RoleKind, "must be ClusterRole, or in a namespace Role"))
	}
	if err := identity.CheckText(spec.Role); err != nil {
		errs = append(errs, field.Invalid(at.Child("role"), spec.Role, err.Error()))
	}
	if spec.Duration.Duration < time.Second {
		errs = append(errs, field.Invalid(at.Child("duration"), spec.Duration.Duration.String(), "must be at least 1s"))
	}
	return errs
}

func (s *Service) clusterNames() (names []string) {
	clusters := s.Clusters()
	for _, c := range clusters {
		names = append(names, c.Name)
	}
	return names
}

func isAmong(list []string, name string) bool { return list == nil || slices.Contains(list, name) }
