package server

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"

	"github.com/gatehouse/gatehouse/server/internal/host/maintenance"
)

// Backup writes one revision of the store of a gateway with these options, with its CA's key and
// its seal key, whether or not it runs. options.Logger hears of progress. After an error, what has
// been written is no backup that Restore takes.
func Backup(ctx context.Context, options Options, to io.Writer) error {
	site, err := siteOf(options)
	if err != nil {
		return err
	}
	return site.Backup(ctx, to)
}

// RestoreOptions says how to restore. The zero value takes back no revocation that the store
// knows of, and refuses a backup of another CA than the data folder's.
type RestoreOptions struct {
	// DropTokens restores no token.
	DropTokens bool
	// Undelete brings back the users and SSH keys that the store has deleted, with their credentials.
	Undelete bool
	// ReplaceCA takes the backup's CA and seal key, and KeepCA the data folder's.
	ReplaceCA, KeepCA bool
}

// Restore puts a backup into the store and the data folder of a gateway with these options, which
// must not run. options.Logger hears of progress, and is warned if revocations may be undone.
func Restore(ctx context.Context, options Options, backup io.ReadSeeker, how RestoreOptions) error {
	if how.ReplaceCA && how.KeepCA {
		return errors.New("the CA cannot be both replaced and kept")
	}
	site, err := siteOf(options)
	if err != nil {
		return err
	}
	return site.Restore(ctx, backup, maintenance.Choices(how))
}

// UpgradeStore advances the store of a gateway with these options to this version's format, after
// which versions that do not know that format refuse it.
func UpgradeStore(ctx context.Context, options Options) error {
	site, err := siteOf(options)
	if err != nil {
		return err
	}
	return site.Upgrade(ctx)
}

func siteOf(options Options) (maintenance.Site, error) {
	options.Logger = cmp.Or(options.Logger, slog.Default())
	in, _, err := load(options, nil)
	if err != nil {
		return maintenance.Site{}, err
	}
	return maintenance.Site{Dir: in.dir(), Store: in.storeOptions()}, nil
}
