package replicas

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// stayKnown keeps a key that outlasts membership by as long as this one may serve without etcd.
func (g *Group) stayKnown(ctx context.Context, name string) {
	var lease clientv3.LeaseID
	for ctx.Err() == nil {
		lease = g.renewKnown(ctx, lease, name)
		select {
		case <-ctx.Done():
		case <-time.After(leaseLife / 5):
		}
	}
	g.leave(ctx, lease)
}

// renewKnown keeps the old lease after a failure, which takePart reports.
func (g *Group) renewKnown(ctx context.Context, lease clientv3.LeaseID, name string) clientv3.LeaseID {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if lease != clientv3.NoLease {
		if _, err := g.client.KeepAliveOnce(ctx, lease); err == nil {
			return lease
		}
	}
	granted, err := g.client.Grant(ctx, int64((g.linger+leaseLife)/time.Second))
	if err == nil {
		_, err = g.client.Put(ctx, g.prefix+"known/"+g.id, name, clientv3.WithLease(granted.ID))
	}
	if err != nil {
		return lease
	}
	return granted.ID
}

// Lapsed names the replicas that are not among the members, and did not say that they were leaving.
func (g *Group) Lapsed(ctx context.Context, members []Replica) (names []string, _ error) {
	if g.client == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	folder := g.prefix + "known/"
	found, err := g.client.Get(ctx, folder, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("reading the replicas from etcd: %w", err)
	}
	for _, kv := range found.Kvs {
		if id := strings.TrimPrefix(string(kv.Key), folder); id != g.id && !slices.ContainsFunc(members, func(r Replica) bool { return r.ID == id }) {
			names = append(names, string(kv.Value))
		}
	}
	return names, nil
}
