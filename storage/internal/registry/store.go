package registry

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/generic"
	genericregistry "k8s.io/apiserver/pkg/registry/generic/registry"
	"k8s.io/apiserver/pkg/storage"
	storageerrors "k8s.io/apiserver/pkg/storage/errors"
	"k8s.io/apiserver/pkg/storage/names"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// object is a pointer to an API type. Its zero value stands for "no old object".
type object interface {
	comparable
	runtime.Object
	metav1.Object
}

// kind describes one stored resource. Each function's old object is nil in a create.
type kind[T object] struct {
	name       schema.GroupKind
	resource   string
	namespaced bool
	newObject  func() T
	newList    func() runtime.Object
	table      table[T]

	// prepare, if set, resets what a client may not change.
	prepare  func(obj, old T)
	validate func(obj, old T) field.ErrorList
	// newGeneration, if set, reports whether an update counts metadata.generation up.
	newGeneration func(obj, old T) bool
	// authorize, if set, makes the checks that depend on the object. It sees only
	// valid objects.
	authorize func(ctx context.Context, obj, old T) error
	// revokes, if set, reports whether storing an object takes access away.
	revokes func(obj T) bool
	// changed, if set, is told of each write that has succeeded. old is nil for a new object, and obj for a deleted one.
	changed func(ctx context.Context, obj, old T)
	// attributes, if set, adds fields to select by.
	attributes storage.AttrFunc

	// groupedIn, if set, is a folder to read instead of the resource's own. Its
	// first level is chosen by the namespace in the context.
	groupedIn string
	// These are etcd.Resource.Copy and UniqueCopy.
	copyKey    func(value []byte) (string, error)
	uniqueCopy bool
}

func (k kind[T]) groupResource() schema.GroupResource {
	return schema.GroupResource{Group: k.name.Group, Resource: k.resource}
}

// revokesAccess counts a deletion that a finalizer holds up, too.
func (k kind[T]) revokesAccess(value []byte) bool {
	obj := k.newObject()
	return json.Unmarshal(value, obj) == nil && (obj.GetDeletionTimestamp() != nil || k.revokes != nil && k.revokes(obj))
}

// store is the generic registry for one kind.
type store[T object] struct {
	*genericregistry.Store
	kind     schema.GroupKind
	strategy strategy[T]
	scheme   *runtime.Scheme
}

func newStore[T object](r *Registry, k kind[T]) (*store[T], error) {
	version := schema.GroupVersion{Group: k.name.Group, Version: "v1"}
	resource := etcd.Resource{
		Name: k.groupResource(), Folder: k.resource,
		Codec: serializer.NewCodecFactory(r.Scheme).LegacyCodec(version),
		New:   func() runtime.Object { return k.newObject() }, NewList: k.newList,
		Copy: k.copyKey, UniqueCopy: k.uniqueCopy, Revokes: k.revokesAccess, Written: r.options.Written,
	}
	s := strategy[T]{ObjectTyper: r.Scheme, NameGenerator: names.SimpleNameGenerator, kind: k}
	registry := &genericregistry.Store{
		NewFunc: resource.New, NewListFunc: k.newList,
		DefaultQualifiedResource:  k.groupResource(),
		SingularQualifiedResource: schema.GroupResource{Group: k.name.Group, Resource: strings.ToLower(k.name.Kind)},
		CreateStrategy:            s, UpdateStrategy: s, DeleteStrategy: s,
		BeginCreate: s.beginCreate, BeginUpdate: s.beginUpdate,
		TableConvertor:   k.table,
		StorageVersioner: version,
	}
	if k.groupedIn != "" {
		resource.Folder = k.groupedIn
		registry.KeyRootFunc = func(ctx context.Context) string {
			return genericregistry.NamespaceKeyRootFunc(ctx, "/"+k.groupedIn)
		}
		registry.KeyFunc = func(ctx context.Context, name string) (string, error) {
			return genericregistry.NamespaceKeyFunc(ctx, "/"+k.groupedIn, name)
		}
	}
	backend, err := r.options.Client.Storage(resource)
	if err != nil {
		return nil, err
	}
	if k.changed != nil {
		backend = observedStorage[T]{backend, k.changed}
	}
	registry.Storage = genericregistry.DryRunnableStorage{Storage: backend, Codec: resource.Codec}
	err = registry.CompleteWithOptions(&generic.StoreOptions{
		RESTOptions: generic.RESTOptions{ResourcePrefix: resource.Folder, DeleteCollectionWorkers: 1},
		AttrFunc:    k.attributes,
	})
	return &store[T]{registry, k.name, s, r.Scheme}, err
}

// live reads an object; it returns nil if there is none or it is being deleted.
func (s *store[T]) live(ctx context.Context, name string) (T, error) {
	var none T
	if name == "" || len(content.IsPathSegmentName(name)) > 0 {
		return none, nil
	}
	found, err := s.Get(ctx, name, &metav1.GetOptions{})
	if apierrors.IsNotFound(err) {
		return none, nil
	}
	if err != nil || as[T](found).GetDeletionTimestamp() != nil {
		return none, err
	}
	return as[T](found), nil
}

// Check gives a new object its defaults and validates it, whoever asks. It stores nothing.
func (s *store[T]) Check(ctx context.Context, obj runtime.Object) error {
	var none T
	s.scheme.Default(obj)
	unauthorized := s.strategy
	unauthorized.kind.authorize = nil
	return unauthorized.begin(ctx, as[T](obj), none)
}

// checkRoom refuses a new object if the store has the most of its kind; what is their plural.
func (s *store[T]) checkRoom(ctx context.Context, name string, most int64, what string) error {
	first, err := s.List(ctx, &internalversion.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	if more := as[listObject](first).GetRemainingItemCount(); more != nil && *more+1 >= most {
		return invalid(s.kind, name, field.ErrorList{field.Forbidden(
			field.NewPath("metadata", "name"), fmt.Sprintf("the gateway has %d %s, which is the most", most, what))})
	}
	return nil
}

type listObject interface {
	runtime.Object
	metav1.ListInterface
}

// Change is the gateway's own update of an object, past validation and admission. change may be called again after a conflict.
func (s *store[T]) Change(ctx context.Context, name string, change func(T) error) error {
	key, err := s.KeyFunc(request.WithNamespace(ctx, ""), name)
	if err != nil {
		return err
	}
	err = s.Storage.Storage.GuaranteedUpdate(ctx, key, s.New(), false, nil,
		storage.SimpleUpdate(func(obj runtime.Object) (runtime.Object, error) { return obj, change(as[T](obj)) }), nil)
	return storageerrors.InterpretUpdateError(err, s.DefaultQualifiedResource, name)
}

// strategy adapts a kind to the library's interfaces.
type strategy[T object] struct {
	runtime.ObjectTyper
	names.NameGenerator
	kind kind[T]
}

func (s strategy[T]) NamespaceScoped() bool                       { return s.kind.namespaced }
func (strategy[T]) AllowCreateOnUpdate(context.Context) bool      { return true }
func (strategy[T]) AllowUnconditionalUpdate(context.Context) bool { return true }
func (strategy[T]) Canonicalize(runtime.Object)                   {}

// Preparing, validating and authorizing happen together in begin, the one hook
// that can refuse with 403, so that authorize sees what will be stored.

func (strategy[T]) PrepareForCreate(context.Context, runtime.Object)          {}
func (strategy[T]) Validate(context.Context, runtime.Object) field.ErrorList  { return nil }
func (strategy[T]) WarningsOnCreate(context.Context, runtime.Object) []string { return nil }

func (strategy[T]) ValidateUpdate(context.Context, runtime.Object, runtime.Object) field.ErrorList {
	return nil
}

func (strategy[T]) WarningsOnUpdate(context.Context, runtime.Object, runtime.Object) []string {
	return nil
}

// PrepareForUpdate comes after begin, once the library has reset the generation.
func (s strategy[T]) PrepareForUpdate(_ context.Context, obj, old runtime.Object) {
	if s.kind.newGeneration != nil && s.kind.newGeneration(as[T](obj), as[T](old)) {
		as[T](obj).SetGeneration(as[T](old).GetGeneration() + 1)
	}
}

func (s strategy[T]) beginCreate(ctx context.Context, obj runtime.Object, _ *metav1.CreateOptions) (genericregistry.FinishFunc, error) {
	var none T
	return func(context.Context, bool) {}, s.begin(ctx, as[T](obj), none)
}

func (s strategy[T]) beginUpdate(
	ctx context.Context, obj, old runtime.Object, _ *metav1.UpdateOptions,
) (genericregistry.FinishFunc, error) {
	return func(context.Context, bool) {}, s.begin(ctx, as[T](obj), as[T](old))
}

func (s strategy[T]) begin(ctx context.Context, obj, old T) error {
	if s.kind.prepare != nil {
		s.kind.prepare(obj, old)
	}
	if errs := append(s.kind.validate(obj, old), holdsNoToken(obj)...); len(errs) > 0 {
		return invalid(s.kind.name, obj.GetName(), errs)
	}
	// The library checks these next, and would name every one.
	anyName := func(string, bool) []string { return nil }
	if errs := validation.ValidateObjectMetaAccessor(obj, s.kind.namespaced, anyName, field.NewPath("metadata")); len(errs) > maxErrors {
		return invalid(s.kind.name, obj.GetName(), errs)
	}
	if s.kind.authorize == nil {
		return nil
	}
	return s.kind.authorize(ctx, obj, old)
}

// holdsNoToken keeps secrets out of etcd. kubectl apply, for one, copies its whole
// input into an annotation.
func holdsNoToken(obj runtime.Object) field.ErrorList {
	encoded, err := json.Marshal(obj)
	if err != nil {
		return field.ErrorList{field.InternalError(field.NewPath("metadata"), err)}
	}
	if text := string(encoded); identity.Redact(text) != text {
		return field.ErrorList{field.Forbidden(field.NewPath("metadata"),
			"the object holds a gateway token, which is never stored; take it out")}
	}
	return nil
}
