package replicas

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

// stayKnown keeps a key that outlasts membership by as long as this one may serve without etcd.
func (g *Group) stayKnown(ctx context.Context, name string) {
	<-g.tried // Or it would be known, for a moment, without being a member.
	var lease clientv3.LeaseID
	for ctx.Err() == nil {
		lease = g.renewKnown(ctx, lease, name)
		sleep.For(ctx, leaseLife/5)
	}
	g.leave(ctx, lease)
}

// renewKnown says nothing of a failure, which runMember reports.
func (g *Group) renewKnown(ctx context.Context, lease clientv3.LeaseID, name string) clientv3.LeaseID {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	if lease != clientv3.NoLease {
		if _, err := g.client.KeepAliveOnce(ctx, lease); err == nil {
			return lease
		}
	}
	granted, err := g.client.Grant(ctx, int64((g.linger+leaseLife)/time.Second))
	if err != nil {
		return lease
	}
	if _, err = g.client.Put(ctx, g.prefix+"known/"+g.id, name, clientv3.WithLease(granted.ID)); err != nil {
		return clientv3.NoLease // The key may be on either lease now.
	}
	return granted.ID
}

// Lapsed names the replicas that are no longer members, and did not say that they were leaving.
func (g *Group) Lapsed(ctx context.Context) (names []string, _ error) {
	if g.client == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	known, members := g.prefix+"known/", g.prefix+"replicas/"
	both, err := g.client.Txn(ctx).Then(
		clientv3.OpGet(known, clientv3.WithPrefix()),
		clientv3.OpGet(members, clientv3.WithPrefix(), clientv3.WithKeysOnly()),
	).Commit()
	if err != nil {
		return nil, fmt.Errorf("reading the replicas from etcd: %w", err)
	}
	for _, kv := range both.Responses[0].GetResponseRange().GetKvs() {
		id := strings.TrimPrefix(string(kv.Key), known)
		isMember := func(m *mvccpb.KeyValue) bool { return string(m.Key) == members+id }
		if id != g.id && !slices.ContainsFunc(both.Responses[1].GetResponseRange().GetKvs(), isMember) {
			names = append(names, string(kv.Value))
		}
	}
	return names, nil
}
