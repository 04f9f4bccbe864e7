package etcd

import (
	"context"
	"errors"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"go.etcd.io/etcd/client/v3/kubernetes"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/etcd3"
	"k8s.io/apiserver/pkg/storage/value/encrypt/identity"
)

const listTimeout = 2 * CallTimeout

// Resource describes one folder of objects.
type Resource struct {
	Name schema.GroupResource
	// Folder follows the prefix in each object's key.
	Folder       string
	Codec        runtime.Codec
	New, NewList func() runtime.Object

	// Copy, if set, returns a second key, relative to the prefix, under which the
	// same transaction keeps a copy of the object. It must not change while the
	// object lives.
	Copy func(value []byte) (string, error)
	// UniqueCopy refuses a new object whose second key another has.
	UniqueCopy bool
	// Revokes, if set, reports whether storing a value takes access away, which a full disk must not stop.
	Revokes func(value []byte) bool
	// Written, if set, is called before a write returns, after a failure too: a write
	// that timed out may have been applied.
	Written func(Write)
}

// Write is an attempt to change a key.
type Write struct {
	Key     string
	Deletes bool
	// Revision is zero unless it is known to have succeeded.
	Revision int64
}

// Storage returns k8s.io/apiserver's storage for a resource, with no watch cache.
// It lasts until the client is closed.
func (c *Client) Storage(resource Resource) (storage.Interface, error) {
	client := &kubernetes.Client{Client: c.Client}
	client.Kubernetes = &writer{Interface: client, client: c, resource: resource}
	versioner := storage.APIObjectVersioner{}
	store, err := etcd3.New(client, nil, resource.Codec, resource.New, resource.NewList,
		c.Prefix, "/"+resource.Folder, resource.Name, countingTransformer{identity.NewEncryptCheckTransformer()},
		etcd3.NewDefaultLeaseManagerConfig(), etcd3.NewDefaultDecoder(resource.Codec, versioner), versioner)
	if err != nil {
		return nil, err
	}
	c.Feed.keep(c.Prefix+resource.Folder+"/", resource.Codec)
	return timeoutStorage{store, c, resource}, nil
}

// timeoutStorage gives each call a deadline, and turns an outage into 503.
type timeoutStorage struct {
	storage.Interface
	client   *Client
	resource Resource
}

func withTimeout(ctx context.Context, timeout time.Duration, call func(context.Context) error) error {
	return withPausableTimeout(ctx, timeout, func(ctx context.Context, _ pause) error { return call(ctx) })
}

// pause stops a call's clock until resume. Admission runs inside updates and deletions,
// and a webhook's time is not etcd's.
type pause func() (resume func())

func withPausableTimeout(ctx context.Context, timeout time.Duration, call func(context.Context, pause) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	clock := time.AfterFunc(timeout, cancel)
	defer clock.Stop()
	err := call(ctx, func() func() {
		clock.Stop()
		return func() { clock.Reset(timeout) }
	})
	return toAPIError(err)
}

// toAPIError turns etcd's refusals into the gateway's.
func toAPIError(err error) error {
	var etcdErr rpctypes.EtcdError
	switch code := status.Code(err); {
	case errors.Is(err, rpctypes.ErrRequestTooLarge), code == codes.ResourceExhausted:
		return apierrors.NewRequestEntityTooLargeError("the object is too large for the gateway's store")
	case errors.Is(err, rpctypes.ErrNoSpace):
		return apierrors.NewServiceUnavailable("the gateway's store has reached its etcd quota and takes only deletions. " +
			"An embedded one recovers by itself once its objects fit; on an external one, run `etcdctl compact REVISION`, " +
			"`etcdctl defrag --cluster` and `etcdctl alarm disarm`, and if that frees too little raise --quota-backend-bytes")
	case errors.Is(err, context.DeadlineExceeded), errors.Is(err, context.Canceled),
		code == codes.Unavailable, code == codes.DeadlineExceeded, code == codes.Canceled,
		errors.As(err, &etcdErr) && etcdErr.Code() == codes.Unavailable:
		return apierrors.NewServiceUnavailable("the gateway's store did not answer; a write may or may not have been applied")
	}
	return err
}

func (s timeoutStorage) Create(ctx context.Context, key string, obj, out runtime.Object, ttl uint64) error {
	return withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		return s.Interface.Create(ctx, key, obj, out, ttl)
	})
}

func (s timeoutStorage) Get(ctx context.Context, key string, opts storage.GetOptions, out runtime.Object) error {
	return withTimeout(ctx, CallTimeout, func(ctx context.Context) error { return s.Interface.Get(ctx, key, opts, out) })
}

func (s timeoutStorage) Delete(ctx context.Context, key string, out runtime.Object, preconditions *storage.Preconditions,
	validate storage.ValidateObjectFunc, cached runtime.Object, opts storage.DeleteOptions,
) error {
	return withPausableTimeout(ctx, CallTimeout, func(ctx context.Context, pause pause) error {
		return s.Interface.Delete(ctx, key, out, preconditions, func(ctx context.Context, obj runtime.Object) error {
			defer pause()()
			return validate(ctx, obj)
		}, cached, opts)
	})
}

func (s timeoutStorage) GuaranteedUpdate(ctx context.Context, key string, out runtime.Object, ignoreNotFound bool,
	preconditions *storage.Preconditions, update storage.UpdateFunc, cached runtime.Object,
) error {
	return withPausableTimeout(ctx, CallTimeout, func(ctx context.Context, pause pause) error {
		return s.Interface.GuaranteedUpdate(ctx, key, out, ignoreNotFound, preconditions,
			func(old runtime.Object, meta storage.ResponseMeta) (runtime.Object, *uint64, error) {
				defer pause()()
				return update(old, meta)
			}, cached)
	})
}
