// Package maintenance backs up, restores and upgrades a gateway's store together with its CA.
//
// It trusts the data folder and whoever runs it. It reads a backup to its checksum before it
// changes anything, replaces another CA only when told to, and first writes a backup of
// whatever it replaces.
package maintenance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
	"github.com/gatehouse/gatehouse/storage"
)

// Site is where a gateway keeps things. Store.Log hears of progress.
type Site struct {
	Dir   datadir.Dir
	Store storage.Options
}

func (s Site) log() *slog.Logger { return s.Store.Log }

func (s Site) embedded() bool { return len(s.Store.Endpoints) == 0 }

func (s Site) String() string {
	if s.embedded() {
		return "the embedded store in " + s.Store.Dir
	}
	return fmt.Sprintf("the store under %s at %v", s.Store.Prefix, s.Store.Endpoints)
}

// mustExist keeps a mistaken command from making a store.
func (s Site) mustExist() error {
	if _, err := os.Stat(s.Store.Dir); s.embedded() && errors.Is(err, os.ErrNotExist) {
		return fmt.Errorf("there is no store in %s; give --config and --data-dir as `gatehouse serve` gets them", s.Dir)
	}
	return nil
}

// lock claims the data folder in order to write to it.
func (s Site) lock() (unlock func(), _ error) {
	if err := s.Dir.CheckOwner(); err != nil {
		return nil, err
	}
	unlock, err := s.Dir.Lock()
	if errors.Is(err, datadir.ErrInUse) {
		return nil, fmt.Errorf("a gateway or another command runs on %s; stop it first", s.Dir)
	}
	return unlock, err
}

// follow has a backup's records report their progress and end with the context. It returns their count so far.
func (s Site) follow(ctx context.Context, doing string, backup *backupfile.Backup) *int64 {
	var done int64
	records, now := backup.Records, rate.Sometimes{Interval: 2 * time.Second}
	backup.Records = func(yield func(backupfile.Record, error) bool) {
		for record, err := range records {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			now.Do(func() { s.log().Info(fmt.Sprintf("%s: %d%%", doing, 100*done/max(backup.Keys, done, 1))) })
			done++
			if !yield(record, err) || err != nil {
				return
			}
		}
	}
	return &done
}

// Upgrade advances the store's format.
func (s Site) Upgrade(ctx context.Context) error {
	if err := s.mustExist(); err != nil {
		return err
	}
	if s.embedded() {
		unlock, err := s.lock()
		if err != nil {
			return err
		}
		defer unlock()
	}
	from, to, err := storage.Upgrade(ctx, s.Store)
	if err == nil && from == to {
		s.log().Info(fmt.Sprintf("The store has format %d, the newest that this version knows. Nothing was changed", to))
	} else if err == nil {
		s.log().Info(fmt.Sprintf("The store has gone from format %d to %d. Versions that do not know that now refuse it", from, to))
	}
	return err
}
