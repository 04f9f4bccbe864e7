package storage

import (
	"context"
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

// RecordClusterName stores for good that a name has led to a cluster.
func (s *Store) RecordClusterName(ctx context.Context, record clusterid.Record) error {
	value, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return s.client.Set(ctx, registry.ClusterNamesFolder+"/"+record.Name+"/"+string(record.UID), value)
}

// ClusterNames reads every such record from etcd. LookOnly suffices for it.
func (s *Store) ClusterNames(ctx context.Context) ([]*clusterid.Record, error) {
	return readAll[clusterid.Record](ctx, s.client, registry.ClusterNamesFolder)
}

func (s *Store) setClusterName(key string, value []byte) {
	var record clusterid.Record
	switch {
	case value == nil || s.options.Observer.ClusterName == nil:
	case json.Unmarshal(value, &record) != nil:
		// The key tells all but the times, without which rules bind more and not less.
		name, uid, _ := strings.Cut(key, "/")
		s.options.Observer.ClusterName(clusterid.Record{Name: name, UID: types.UID(uid)})
	default:
		s.options.Observer.ClusterName(record)
	}
}
