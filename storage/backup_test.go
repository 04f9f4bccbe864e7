package storage

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
)

func refused(t *testing.T, err error, why string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), why) {
		t.Fatalf("got %v, want %q", err, why)
	}
}

// describe has each file's name, size and time, and the database's content.
func describe(t *testing.T, dir string) string {
	var all strings.Builder
	err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil {
			fmt.Fprintln(&all, path, info.Size(), info.ModTime())
		}
		return err
	})
	database, readErr := os.ReadFile(filepath.Join(dir, "member", "snap", "db"))
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	return fmt.Sprintf("%s%x", &all, sha256.Sum256(database))
}

func TestAnEmbeddedStoreThatCannotBeUsedIsRefusedUntouchedOrSetAside(t *testing.T) {
	var log strings.Builder
	ctx, options := t.Context(), Options{Dir: filepath.Join(t.TempDir(), "etcd"), Prefix: "/p", Log: slog.New(slog.DiscardHandler)}
	restore := func(format int, begun error) error {
		return Restore(ctx, options, &backupfile.Backup{
			Header:  backupfile.Header{Format: format},
			Records: func(func(backupfile.Record, error) bool) {},
		},
			RestoreOptions{
				SealKey:  make([]byte, 32),
				Preserve: func(*backupfile.Backup) error { return nil },
				Begun:    func() error { return begun },
			})
	}
	open := func() error { _, err := Open(ctx, options); return err }

	refused(t, restore(3, nil), "the backup's store has format 3")
	if _, err := os.Stat(options.Dir); !errors.Is(err, fs.ErrNotExist) {
		t.Fatalf("a refused backup made a store (%v)", err)
	}
	refused(t, restore(1, errors.New("cut off")), "half restored")
	refused(t, open(), "run `gatehouse restore` again")

	client, err := openToRewrite(ctx, options)
	if err != nil {
		t.Fatal(err)
	}
	_, err = client.Put(ctx, client.FormatKey(), "3")
	client.Close()
	if err != nil {
		t.Fatal(err)
	}
	before := describe(t, options.Dir)
	_, _, upgradeErr := Upgrade(ctx, options)
	for _, err := range []error{open(), restore(1, nil), upgradeErr} {
		refused(t, err, `has format "3"`)
	}
	if after := describe(t, options.Dir); after != before {
		t.Fatalf("it was:\n%s\nand is:\n%s", before, after)
	}

	// The two first pages are whole, so only reading finds this.
	if err := os.Truncate(filepath.Join(options.Dir, "member", "snap", "db"), int64(2*os.Getpagesize())); err != nil {
		t.Fatal(err)
	}
	refused(t, open(), "it is damaged")
	options.Log = slog.New(slog.NewTextHandler(&log, nil))
	if err := restore(1, nil); err != nil || !strings.Contains(log.String(), "revocations cannot be read") {
		t.Fatal(err, log.String())
	}
	if aside, _ := filepath.Glob(options.Dir + ".damaged-*/member/wal/*.wal"); len(aside) == 0 {
		t.Error("the damaged store was not kept")
	}
}
