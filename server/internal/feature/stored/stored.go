// Package stored is a feature's way to a kind of the store, and the part of its resource that reads.
//
// It trusts the feature to say which objects a caller may see. A caller whose right holds only on
// RESOURCE/self gets no others, in no list and no page's continuation.
package stored

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Store is where the objects of one kind are kept.
type Store interface {
	rest.StandardStorage
	// Check gives a new object its defaults and validates it, and stores nothing.
	Check(context.Context, runtime.Object) error
	ListPredicate(context.Context, storage.SelectionPredicate, *internalversion.ListOptions) (runtime.Object, error)
}

// Vault keeps secrets, sealed, for a time.
type Vault interface {
	Keep(ctx context.Context, name string, secret []byte, life time.Duration) error
	// Recall returns nil if there is none.
	Recall(ctx context.Context, name string) ([]byte, error)
}

// Object is a pointer to an API type.
type Object interface {
	runtime.Object
	metav1.Object
}

// Kind reads and writes objects of one type, with no regard to who is calling.
type Kind[T Object] struct{ Store Store }

// As narrows what the store returns.
func As[T Object](obj runtime.Object, err error) (T, error) {
	typed, ok := obj.(T)
	if err == nil && !ok {
		err = fmt.Errorf("got a %T in place of a %T", obj, typed)
	}
	return typed, err
}

// own returns the context of a write that a client must not interrupt by leaving, whichever API that client called.
func own(ctx context.Context) context.Context {
	return request.WithNamespace(context.WithoutCancel(ctx), "")
}

// Get always asks etcd.
func (k Kind[T]) Get(ctx context.Context, name string) (T, error) {
	return As[T](k.Store.Get(request.WithNamespace(ctx, ""), name, &metav1.GetOptions{}))
}

// Create stores a new object, past admission.
func (k Kind[T]) Create(ctx context.Context, object T, dryRun []string) (T, error) {
	return As[T](k.Store.Create(own(ctx), object, rest.ValidateAllObjectFunc, &metav1.CreateOptions{DryRun: dryRun}))
}

// Change updates the object with a name and a UID atomically. change may be called again after a conflict.
func (k Kind[T]) Change(ctx context.Context, of metav1.Object, dryRun []string, change func(T) error) (T, error) {
	update := func(_ context.Context, _, present runtime.Object) (runtime.Object, error) {
		object, err := As[T](present.DeepCopyObject(), nil)
		if err == nil && object.GetUID() != of.GetUID() {
			err = call.Refusal(http.StatusConflict, metav1.StatusReasonConflict, "%q has just been deleted or replaced", of.GetName())
		}
		if err == nil {
			err = change(object)
		}
		return object, err
	}
	updated, _, err := k.Store.Update(own(ctx), of.GetName(), rest.DefaultUpdatedObjectInfo(nil, update),
		rest.ValidateAllObjectFunc, rest.ValidateAllObjectUpdateFunc, false, &metav1.UpdateOptions{DryRun: dryRun})
	return As[T](updated, err)
}

// Delete removes an object, and no later one of its name.
func (k Kind[T]) Delete(ctx context.Context, object metav1.Object) error {
	_, _, err := k.Store.Delete(request.WithNamespace(ctx, ""), object.GetName(), rest.ValidateAllObjectFunc,
		metav1.NewPreconditionDeleteOptions(string(object.GetUID())))
	return err
}

// Caller returns that of a request to the own API.
func Caller(ctx context.Context) (*identity.Caller, error) {
	if caller, ok := identity.FromContext(ctx); ok {
		return caller, nil
	}
	return nil, errors.New("a request to the own API has no caller")
}
