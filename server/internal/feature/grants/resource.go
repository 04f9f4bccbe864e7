package grants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
)

// resource is grants. It has no update, and the store is not embedded, so that no method escapes
// the narrowing of a right on grants/self.
type resource struct {
	service *Service
	rest.TableConvertor
}

func (resource) New() runtime.Object     { return &v1.Grant{} }
func (resource) NewList() runtime.Object { return &v1.GrantList{} }
func (resource) Destroy()                {}
func (resource) NamespaceScoped() bool   { return false }
func (resource) GetSingularName() string { return "grant" }

func callerOf(ctx context.Context) (*identity.Caller, error) {
	if caller, ok := identity.FromContext(ctx); ok {
		return caller, nil
	}
	return nil, errors.New("a request about grants has no caller")
}

// present completes a grant for a reader, and reports whether they may see it.
func (s *Service) present(ctx context.Context, caller *identity.Caller, g *v1.Grant) bool {
	if isOverdue(g) {
		g.Status.Phase = v1.GrantExpired
	}
	g.Status.Actions = s.actions(ctx, caller, g)
	if selfservice.OnlyOwn(ctx) {
		g.Status.ApproverGroups = nil
	}
	if selfservice.OnlyOwn(ctx) && g.Status.Phase != v1.GrantActive && !slices.Contains(g.Status.Actions, v1.GrantApprove) {
		g.Status.Rules = nil // Or asking would be a way to read any role.
	}
	// Under --as a name is nobody's own.
	took := caller.Impersonator == nil && slices.ContainsFunc(g.Status.Steps[min(1, len(g.Status.Steps)):], func(step v1.GrantStep) bool {
		return step.By == caller.User.Name && step.By != g.Spec.User
	})
	return !selfservice.OnlyOwn(ctx) || isOwn(caller, g) || took || len(g.Status.Actions) > 0
}

func (r resource) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	caller, err := callerOf(ctx)
	if err != nil {
		return nil, err
	}
	g, err := asGrant(r.service.Store.Get(ctx, name, options))
	if err != nil || r.service.present(ctx, caller, g) {
		return g, err
	}
	if _, why := r.service.couldBind(ctx, caller, g); apierrors.IsServiceUnavailable(why) {
		return nil, why
	}
	return nil, apierrors.NewForbidden(groupResource(), name,
		fmt.Errorf("it is not of user %q, nor open and one whose binding they could create in its cluster", caller.User.Name))
}

func (r resource) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	caller, err := callerOf(ctx)
	if err != nil {
		return nil, err
	}
	for _, g := range r.service.Index.all() {
		if cluster, _ := r.service.clusterOf(g); isOpen(g) && cluster.Policy != nil && cluster.Policy.RBAC.Err() != nil {
			warning.AddWarning(ctx, "",
				fmt.Sprintf("the list lacks what you could decide in cluster %q, which is out of reach", cluster.Name))
		}
	}
	return r.service.Store.ListPredicate(ctx, r.service.visible(ctx, caller, options), options)
}

// visible adds to a list's selectors that the caller may see a grant, and completes each one that they may. So the store
// fills a page with those alone, and a page's continuation names no other.
func (s *Service) visible(ctx context.Context, caller *identity.Caller, options *internalversion.ListOptions) storage.SelectionPredicate {
	const visibleField = "visible"
	asked := storage.SelectionPredicate{
		Label: cmp.Or(options.LabelSelector, labels.Everything()), Field: cmp.Or(options.FieldSelector, fields.Everything()),
	}
	ctx = s.withIssuersOf(ctx, caller)
	selfservice.CheckedByHandler(ctx) // By present, of which an empty store gives no sign.
	return storage.SelectionPredicate{
		Label: asked.Label, Field: fields.AndSelectors(asked.Field, fields.OneTermEqualSelector(visibleField, "true")),
		GetAttrs: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			g, err := asGrant(obj, ctx.Err())
			if err != nil {
				return nil, nil, err
			}
			attributes := fields.Set{"metadata.name": g.Name, "spec.user": g.Spec.User}
			if asked.MatchesObjectAttributes(g.Labels, attributes) && s.present(ctx, caller, g) {
				attributes[visibleField] = "true"
			}
			return g.Labels, attributes, nil
		},
	}
}

func (r resource) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	if err := requireWhole(ctx, "watch"); err != nil {
		return nil, err
	}
	return r.service.Store.Watch(ctx, options)
}

func (r resource) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	if err := requireWhole(ctx, "delete"); err != nil {
		return nil, false, err
	}
	// Grants have no dependents, and a finalizer for them could never be taken off.
	options.PropagationPolicy, options.OrphanDependents = nil, nil //nolint:staticcheck // Clients may still send it.
	return r.service.Store.Delete(ctx, name, func(ctx context.Context, obj runtime.Object) error {
		if g, _ := asGrant(obj, nil); g != nil && isOpen(g) {
			return apierrors.NewConflict(groupResource(), name,
				errors.New("it is still open; `gatehouse grant revoke` ends it, and tells of that"))
		}
		return admit(ctx, obj)
	}, options)
}

func requireWhole(ctx context.Context, verb string) error {
	if selfservice.OnlyOwn(ctx) {
		return apierrors.NewForbidden(groupResource(), "", fmt.Errorf("the verb %q counts on grants, and not on grants/self", verb))
	}
	return nil
}
