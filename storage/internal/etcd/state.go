package etcd

import (
	"context"
	"encoding/json"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
)

// replicasFolder has a leased key for each running gateway.
const replicasFolder = LiveFolder + "replicas/"

// State is what a store says of itself at one revision.
type State struct {
	backupfile.Origin
	// Format is zero for a store that is empty.
	Format int
	// Err is why no gateway would serve it.
	Err error

	work           string
	formatRevision int64
	replicas       int64
}

// State reads the store's state.
func (c *Client) State(ctx context.Context) (state State, _ error) {
	err := withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		reply, err := c.Txn(ctx).Then(clientv3.OpGet(c.FormatKey()), clientv3.OpGet(c.Prefix+LineageName),
			clientv3.OpGet(c.Prefix+replicasFolder, clientv3.WithPrefix(), clientv3.WithCountOnly())).Commit()
		if err != nil {
			return err
		}
		state.Revision, state.replicas = reply.Header.GetRevision(), reply.Responses[2].GetResponseRange().GetCount()
		for _, kv := range reply.Responses[0].GetResponseRange().GetKvs() {
			if err := checkFormat(c.Prefix, kv.Value, true); err != nil {
				return err
			}
			state.Format, state.work = splitFormat(kv.Value)
			state.formatRevision, state.Err = kv.ModRevision, checkFormat(c.Prefix, kv.Value, false)
		}
		for _, kv := range reply.Responses[1].GetResponseRange().GetKvs() {
			if json.Unmarshal(kv.Value, &state.Lineage) != nil {
				state.Lineage = backupfile.Lineage{} // As if it had none, which proves nothing.
			}
		}
		return nil
	})
	return state, err
}
