package etcd

import (
	"cmp"
	"context"
	"errors"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/storage/value"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/shape"
)

// countingTransformer sees each object of a list before it is decoded, and counts it for the request that reads it.
type countingTransformer struct{ value.Transformer }

const (
	// pageMemory is where a list that is read in pages gets a shorter page than it asked for.
	pageMemory = 32 << 20
	// A list that has read longList bytes is counted for readAhead more, which etcd sends before they are decoded.
	longList, readAhead = 256 << 10, 6 << 20
)

var errPageFull = errors.New("the page is full")

// listCount is in the context of a list.
type listCount struct {
	paged bool
	// objects is how many are in the list so far, memory what they are counted for, and last what the latest is.
	objects, memory, last int
	// read is the bytes so far, whether their objects are in the list or not.
	read    int
	refusal error
	pause   pause
}

type listCountKey struct{}

func (t countingTransformer) TransformFromStorage(ctx context.Context, data []byte, about value.Context) ([]byte, bool, error) {
	// As stored, decoded, and encoded for the client.
	const perByte, perNode = 4, 64
	if count, ok := ctx.Value(listCountKey{}).(*listCount); ok {
		count.last = len(data)*perByte + shape.OfJSON(data).Nodes*perNode
		count.objects, count.memory = count.objects+1, count.memory+count.last
		if count.paged && count.objects > 1 && count.memory > pageMemory {
			count.refusal = errPageFull
		} else {
			count.refusal = count.take(ctx, len(data))
		}
		if count.refusal != nil {
			return nil, false, count.refusal
		}
	}
	return t.Transformer.TransformFromStorage(ctx, data, about)
}

func (c *listCount) take(ctx context.Context, read int) error {
	defer c.pause()() // Waiting for a turn is not etcd's time.
	memory := c.last
	if c.read < longList && c.read+read >= longList {
		memory += readAhead
	}
	c.read += read
	return budget.Take(ctx, memory)
}

// GetList counts the objects that it returns, until the request's end.
func (s timeoutStorage) GetList(ctx context.Context, key string, opts storage.ListOptions, out runtime.Object) error {
	giveBack, count := budget.Scope(ctx), &listCount{paged: opts.Predicate.Limit > 0}
	err := s.countList(ctx, key, opts, out, count)
	if errors.Is(err, errPageFull) {
		giveBack()
		opts.Predicate.Limit = int64(count.objects - 1)
		if err = meta.SetList(out, nil); err == nil {
			err = s.countList(ctx, key, opts, out, &listCount{})
		}
	}
	return err
}

func (s timeoutStorage) countList(ctx context.Context, key string, opts storage.ListOptions, out runtime.Object, count *listCount) error {
	if _, _, counted := budget.Spender(ctx); counted {
		selection := opts.Predicate
		ctx = context.WithValue(ctx, listCountKey{}, count)
		opts.Predicate.GetAttrs = func(object runtime.Object) (labels.Set, fields.Set, error) {
			l, f, err := selection.GetAttrs(object)
			if !selection.MatchesObjectAttributes(l, f) {
				budget.Give(ctx, count.last)
				count.objects, count.memory = count.objects-1, count.memory-count.last
			}
			return l, f, err
		}
	}
	returned, hasReturned := context.WithCancel(context.Background())
	defer hasReturned()
	ctx = context.WithValue(ctx, listReturnedKey{}, returned)
	err := withPausableTimeout(ctx, listTimeout, func(ctx context.Context, pause pause) error {
		count.pause = pause
		return s.Interface.GetList(ctx, key, opts, out)
	})
	if count.read >= longList && err == nil {
		budget.Give(ctx, readAhead)
	}
	return cmp.Or(count.refusal, err) // The library makes an internal error of the first.
}

// drainingKV reads to its end the stream of a list that has returned. k8s.io/apiserver abandons that of a list that fails, and
// etcd's client would then keep a goroutine for good, with the keys that it has received.
type drainingKV struct{ clientv3.KV }

type listReturnedKey struct{}

func (kv drainingKV) GetStream(ctx context.Context, key string, options ...clientv3.OpOption) (clientv3.GetStreamChan, error) {
	chunks, err := kv.KV.GetStream(ctx, key, options...)
	// Not when the list's own context ends: a reader that lost the error would take the list for complete.
	if returned, ok := ctx.Value(listReturnedKey{}).(context.Context); ok && err == nil {
		context.AfterFunc(returned, func() {
			for range chunks { //nolint:revive // They are dropped.
			}
		})
	}
	return chunks, err
}
