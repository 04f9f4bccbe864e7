package grants

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// resource is grants. It has no update.
type resource struct {
	stored.Reader[*v1.Grant]
	service *Service
}

// present completes a grant for a reader, and reports whether they may see it.
func (s *Service) present(ctx context.Context, caller *identity.Caller, g *v1.Grant) bool {
	if isOverdue(g) {
		g.Status.Phase = v1.GrantExpired
	}
	counted, within := s.describeQuorum(ctx, g)
	g.Status.Actions = s.actions(ctx, caller, g)
	if quorum.HasVoted(counted, caller.User.Name) && len(g.Status.Needed) > 0 {
		g.Status.Actions = slices.DeleteFunc(g.Status.Actions, func(a v1.GrantAction) bool { return a == v1.GrantApprove })
	}
	g.Status.PasskeyRequired = within > 0 && slices.Contains(g.Status.Actions, v1.GrantApprove) && !s.isTouched(caller, within)
	if selfservice.OnlyOwn(ctx) {
		hideGroups(g)
	}
	if selfservice.OnlyOwn(ctx) && g.Status.Phase != v1.GrantActive && !slices.Contains(g.Status.Actions, v1.GrantApprove) &&
		!quorum.HasVoted(counted, caller.User.Name) {
		g.Status.Rules = nil // Or asking would be a way to read any role.
	}
	// Under --as a name is nobody's own.
	took := caller.Impersonator == nil && slices.ContainsFunc(g.Status.Steps[min(1, len(g.Status.Steps)):], func(step v1.GrantStep) bool {
		return step.By == caller.User.Name && step.By != g.Spec.User
	})
	took = took || caller.Impersonator == nil && quorum.HasVoted(g.Status.Votes, caller.User.Name)
	return !selfservice.OnlyOwn(ctx) || isOwn(caller, g) || took || len(g.Status.Actions) > 0
}

func (r resource) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	caller, err := stored.Caller(ctx)
	if err != nil {
		return nil, err
	}
	g, err := stored.As[*v1.Grant](r.service.Store.Get(ctx, name, options))
	if err != nil || r.service.present(ctx, caller, g) {
		return g, err
	}
	if terms, _ := r.service.termsOf(ctx, g); terms != nil {
		return nil, apierrors.NewForbidden(groupResource(), name,
			fmt.Errorf("user %q has not asked for it, and no grant policy lets them decide it", caller.User.Name))
	}
	if _, why := r.service.couldBind(ctx, caller, g); apierrors.IsServiceUnavailable(why) {
		return nil, why
	}
	return nil, apierrors.NewForbidden(groupResource(), name,
		fmt.Errorf("user %q cannot see or decide it: it is not theirs, and it has ended or they may not create its role binding",
			caller.User.Name))
}

func (r resource) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	caller, err := stored.Caller(ctx)
	if err != nil {
		return nil, err
	}
	for _, g := range r.service.Index.all() {
		if cluster, _ := r.service.clusterOf(g); isOpen(g) && cluster.Policy != nil && cluster.Policy.RBAC.Err() != nil {
			warning.AddWarning(ctx, "",
				fmt.Sprintf("the list lacks what you could decide in cluster %q, which is out of reach", cluster.Name))
		}
	}
	return r.Reader.List(r.service.withIssuersOf(ctx, caller), options)
}

func (r resource) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	if err := r.RequireWhole(ctx, "delete"); err != nil {
		return nil, false, err
	}
	return r.service.Store.Delete(ctx, name, func(ctx context.Context, obj runtime.Object) error {
		if g, _ := stored.As[*v1.Grant](obj, nil); g != nil && isOpen(g) {
			return apierrors.NewConflict(groupResource(), name,
				errors.New("it is still open; `gatehouse grant revoke` ends it, and tells of that"))
		}
		return admit(ctx, obj)
	}, stored.WithoutDependents(options))
}
