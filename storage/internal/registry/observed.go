package registry

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
)

// observedStorage tells of each write that has succeeded, the gateway's own included. A dry run never reaches it.
type observedStorage[T object] struct {
	storage.Interface
	changed func(ctx context.Context, obj, old T)
}

func (s observedStorage[T]) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	var none T
	err := s.Interface.Create(ctx, key, obj, out, ttl)
	if err == nil {
		s.changed(ctx, as[T](obj), none)
	}
	return err
}

func (s observedStorage[T]) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, options storage.DeleteOptions,
) error {
	var none T
	err := s.Interface.Delete(ctx, key, out, preconditions, validate, cached, options)
	if err == nil {
		s.changed(ctx, none, as[T](out))
	}
	return err
}

func (s observedStorage[T]) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	var old runtime.Object
	err := s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions,
		func(present runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
			old = present.DeepCopyObject()
			return update(present, meta)
		}, cached)
	if err == nil {
		s.changed(ctx, as[T](out), as[T](old))
	}
	return err
}
