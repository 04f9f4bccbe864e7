package etcd

import (
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/kubernetes"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

// writer replaces the two calls through which k8s.io/apiserver writes, to serve
// Resource.Copy, Revokes and Written, and to write to no store of another format.
type writer struct {
	kubernetes.Interface
	client   *Client
	resource Resource
}

func (w *writer) OptimisticPut(ctx context.Context, key string, value []byte, revision int64,
	opts kubernetes.PutOptions,
) (kubernetes.PutResponse, error) {
	ops := []clientv3.Op{clientv3.OpPut(key, string(value), clientv3.WithLease(opts.LeaseID))}
	var further []clientv3.Cmp
	if w.resource.Copy != nil {
		copyKey, err := w.resource.Copy(value)
		if err != nil {
			return kubernetes.PutResponse{}, err
		}
		ops = append(ops, clientv3.OpPut(w.client.Prefix+copyKey, string(value), clientv3.WithLease(opts.LeaseID)))
		if w.resource.UniqueCopy && revision == 0 {
			further = append(further, clientv3.Compare(clientv3.CreateRevision(w.client.Prefix+copyKey), "=", 0))
		}
	}
	if w.resource.Revokes != nil && w.resource.Revokes(value) {
		ctx = urgent(ctx)
	}
	result, err := w.commit(ctx, key, revision, ops, further...)
	return kubernetes.PutResponse{Succeeded: result.succeeded, Revision: result.revision, KV: result.current}, err
}

func (w *writer) OptimisticDelete(ctx context.Context, key string, revision int64,
	_ kubernetes.DeleteOptions,
) (kubernetes.DeleteResponse, error) {
	ops := []clientv3.Op{clientv3.OpDelete(key)}
	if w.resource.Copy != nil {
		// If this reads another revision than the expected one, the commit fails.
		found, err := w.Get(ctx, key, kubernetes.GetOptions{})
		if err != nil {
			return kubernetes.DeleteResponse{}, err
		}
		if found.KV != nil {
			copyKey, err := w.resource.Copy(found.KV.Value)
			if err != nil {
				return kubernetes.DeleteResponse{}, err
			}
			ops = append(ops, clientv3.OpDelete(w.client.Prefix+copyKey))
		}
	}
	result, err := w.commit(ctx, key, revision, ops)
	return kubernetes.DeleteResponse{Succeeded: result.succeeded, Revision: result.revision, KV: result.current}, err
}

type committed struct {
	succeeded bool
	revision  int64
	// current is the key's state if it was not at the expected revision.
	current *mvccpb.KeyValue
}

func (w *writer) commit(ctx context.Context, key string, revision int64, ops []clientv3.Op, further ...clientv3.Cmp) (committed, error) {
	write := Write{Key: key, Deletes: ops[0].IsDelete()}
	if w.resource.Written != nil {
		defer func() { w.resource.Written(write) }()
	}
	reply, err := w.client.Txn(ctx).
		If(append(further, w.client.formatUnchanged(), clientv3.Compare(clientv3.ModRevision(key), "=", revision))...).
		Then(ops...).
		Else(clientv3.OpGet(key), clientv3.OpGet(w.client.FormatKey())).
		Commit()
	if err != nil {
		return committed{}, err
	}
	result := committed{succeeded: reply.Succeeded, revision: reply.Header.GetRevision()}
	if reply.Succeeded {
		write.Revision = result.revision
		return result, nil
	}
	var format []byte
	for _, kv := range reply.Responses[1].GetResponseRange().GetKvs() {
		format = kv.Value
	}
	if err := w.client.CheckFormat(format); err != nil {
		return committed{}, apierrors.NewServiceUnavailable(err.Error())
	}
	if found := reply.Responses[0].GetResponseRange().GetKvs(); len(found) > 0 {
		result.current = found[0]
	}
	return result, nil
}
