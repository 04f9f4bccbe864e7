package stored

import (
	"cmp"
	"context"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
)

// Reader is a resource with the verbs get, list and watch. A feature embeds it, and adds its writes.
// It does not embed the store, so that no method escapes the narrowing of a right on RESOURCE/self.
type Reader[T Object] struct {
	Store Store
	// Singular is the resource's name without its final s.
	Singular string
	// UserOf returns the field spec.user.
	UserOf func(T) string
	// Present completes an object for a reader, and reports whether they may see it.
	Present func(context.Context, *identity.Caller, T) bool
}

// New returns an empty object.
func (r Reader[T]) New() runtime.Object { return r.Store.New() }

// NewList returns an empty list.
func (r Reader[T]) NewList() runtime.Object { return r.Store.NewList() }

// Destroy does nothing.
func (Reader[T]) Destroy() {}

// NamespaceScoped is false.
func (Reader[T]) NamespaceScoped() bool { return false }

// GetSingularName is for discovery.
func (r Reader[T]) GetSingularName() string { return r.Singular }

// ConvertToTable has the store's columns.
func (r Reader[T]) ConvertToTable(ctx context.Context, object, options runtime.Object) (*metav1.Table, error) {
	return r.Store.ConvertToTable(ctx, object, options)
}

func (r Reader[T]) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: v1.GroupName, Resource: r.Singular + "s"}
}

// Get takes an object that the caller may not see for absent.
func (r Reader[T]) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	caller, err := Caller(ctx)
	if err != nil {
		return nil, err
	}
	object, err := As[T](r.Store.Get(ctx, name, options))
	if err == nil && !r.Present(ctx, caller, object) {
		return nil, apierrors.NewNotFound(r.groupResource(), name)
	}
	return object, err
}

// List adds to the selectors that the caller may see an object. So the store fills a page with those alone.
func (r Reader[T]) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	const visibleField = "visible"
	caller, err := Caller(ctx)
	if err != nil {
		return nil, err
	}
	asked := storage.SelectionPredicate{
		Label: cmp.Or(options.LabelSelector, labels.Everything()), Field: cmp.Or(options.FieldSelector, fields.Everything()),
	}
	selfservice.CheckedByHandler(ctx) // By Present, of which an empty store gives no sign.
	return r.Store.ListPredicate(ctx, storage.SelectionPredicate{
		Label: asked.Label, Field: fields.AndSelectors(asked.Field, fields.OneTermEqualSelector(visibleField, "true")),
		GetAttrs: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			object, err := As[T](obj, ctx.Err())
			if err != nil {
				return nil, nil, err
			}
			attributes := fields.Set{"metadata.name": object.GetName(), "spec.user": r.UserOf(object)}
			if asked.MatchesObjectAttributes(object.GetLabels(), attributes) && r.Present(ctx, caller, object) {
				attributes[visibleField] = "true"
			}
			return object.GetLabels(), attributes, nil
		},
	}, options)
}

// Watch is only for those who may see everyone's objects.
func (r Reader[T]) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	if err := r.RequireWhole(ctx, "watch"); err != nil {
		return nil, err
	}
	return r.Store.Watch(ctx, options)
}

// RequireWhole refuses a request that only a right on RESOURCE/self has let in.
func (r Reader[T]) RequireWhole(ctx context.Context, verb string) error {
	if resource := r.groupResource(); selfservice.OnlyOwn(ctx) {
		return apierrors.NewForbidden(resource, "", fmt.Errorf("the verb %q counts on %s, and not on %[2]s/self", verb, resource.Resource))
	}
	return nil
}

// WithoutDependents returns a deletion's options without what would add a finalizer, which nothing could take off again.
func WithoutDependents(options *metav1.DeleteOptions) *metav1.DeleteOptions {
	options.PropagationPolicy, options.OrphanDependents = nil, nil //nolint:staticcheck // Clients may still send it.
	return options
}
