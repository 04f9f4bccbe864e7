// Package backup takes a store's backup, and restores one over whatever the store holds.
//
// It trusts the store and the backup. A restore takes back no revocation that the store can
// prove, no gateway serves a store while it is half restored, and a restore that was interrupted
// can be repeated. Neither holds more than a page of keys and the recently revoked tokens' hashes
// in memory, and neither touches what running replicas tell each other.
package backup

import (
	"context"
	"fmt"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

type records = iter.Seq2[backupfile.Record, error]

// leftOut is the folders that no backup has. Copies are made anew, so that they cannot disagree with their objects.
func leftOut() []string { return append(registry.CopyFolders(), etcd.LiveFolder) }

// restorable drops the keys that a restore must not take from a backup, or judge by one.
func restorable(all records) records {
	folders := leftOut()
	return func(yield func(backupfile.Record, error) bool) {
		for record, err := range all {
			skip := record.Key == etcd.FormatName || record.Key == etcd.LineageName ||
				slices.ContainsFunc(folders, func(folder string) bool { return strings.HasPrefix(record.Key, folder) })
			if (err != nil || !skip) && !yield(record, err) {
				return
			}
		}
	}
}

// Take returns the store as it is now. Its records are read as they are asked for.
func Take(ctx context.Context, client *etcd.Client) (*backupfile.Backup, error) {
	state, err := client.State(ctx)
	switch {
	case err != nil:
		return nil, err
	case state.Format == 0:
		return nil, fmt.Errorf("there is no store under %s; check storage.prefix", client.Prefix)
	case state.Err != nil:
		return nil, state.Err
	}
	all := etcd.Range{Except: leftOut(), Revision: state.Revision}
	keys, err := client.Count(ctx, all)
	return &backupfile.Backup{
		Header:  backupfile.Header{Format: state.Format, Time: time.Now().UTC().Truncate(time.Second), Origin: state.Origin, Keys: keys},
		Records: restorable(client.Scan(ctx, all)),
	}, err
}
