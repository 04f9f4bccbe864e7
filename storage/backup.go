package storage

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/storage/internal/backup"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// Backup returns the store at its present revision, which is read as the records are. LookOnly suffices for it.
func (s *Store) Backup(ctx context.Context) (*backupfile.Backup, error) {
	return backup.Take(ctx, s.client)
}

// RestoreOptions says how to restore.
type RestoreOptions = backup.Options

// Restore makes a store that no gateway runs on what a backup holds, but for what that store has
// revoked. It sets a damaged embedded one aside. options.Log hears what it has done.
func Restore(ctx context.Context, options Options, from *backupfile.Backup, how RestoreOptions) error {
	if from.Format > etcd.Format {
		return fmt.Errorf("the backup's store has format %d and this version reads format %d; run the newer version that wrote it",
			from.Format, etcd.Format)
	}
	client, err := openToRewrite(ctx, options)
	if errors.Is(err, etcd.ErrDamaged) {
		aside := options.Dir + ".damaged-" + time.Now().UTC().Format("20060102T150405Z")
		if err := os.Rename(options.Dir, aside); err != nil {
			return fmt.Errorf("the store is damaged, and cannot be set aside: %w; move what is in it away, and restore again", err)
		}
		options.Log.Warn("The store is damaged, so its revocations cannot be read. It is now " + aside)
		client, err = openToRewrite(ctx, options)
	}
	if err != nil {
		return err
	}
	defer client.Close()
	return backup.Restore(ctx, client, from, how, options.Log)
}

// Upgrade advances a store to this version's format, which nothing else does. It returns the
// format that the store had, and that it has now.
func Upgrade(ctx context.Context, options Options) (from, to int, _ error) {
	client, err := openToRewrite(ctx, options)
	if err != nil {
		return 0, 0, err
	}
	defer client.Close()
	// Each format after the first adds its conversion here.
	conversions := [etcd.Format - 1]etcd.Conversion{
		func(context.Context, *etcd.Rewrite) error { return nil }, // All that format 1 holds is valid in 2.
	}
	return client.Upgrade(ctx, conversions[:]...)
}

func openToRewrite(ctx context.Context, options Options) (*etcd.Client, error) {
	return etcd.Open(ctx, etcd.Options{
		Endpoints: options.Endpoints,
		TLS:       options.TLS,
		Dir:       options.Dir,
		History:   history,
		Quota:     options.QuotaBytes,
		Prefix:    options.Prefix,
		Rewrite:   true,
		Log:       options.Log,
	})
}
