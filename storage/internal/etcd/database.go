package etcd

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"runtime/debug"
	"syscall"
	"time"

	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"go.etcd.io/etcd/server/v3/storage/datadir"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"google.golang.org/protobuf/proto"
)

// ErrDamaged is why an embedded store's database cannot be read.
var ErrDamaged = errors.New("it is damaged")

// checkDatabase finds the damage at which etcd would panic, and a format that must be refused.
// It only reads, whereas a start of etcd writes to the log and may convert or shrink the database.
func checkDatabase(options Options) error {
	path, prefix := datadir.ToBackendFileName(options.Dir), options.Prefix+"/"
	if info, err := os.Stat(path); err != nil || info.Size() == 0 {
		return nil //nolint:nilerr // etcd makes it, or says why it cannot.
	}
	format, err := readDatabaseKey(path, []byte(prefix+FormatName))
	switch {
	case errors.As(err, new(*fs.PathError)), errors.As(err, new(syscall.Errno)), errors.Is(err, bolterrors.ErrTimeout):
		return fmt.Errorf("%s cannot be opened: %w", path, err)
	case err != nil:
		return fmt.Errorf("%s cannot be opened: %w (%w); run `gatehouse restore`, or restore the data folder from a backup",
			path, ErrDamaged, err)
	case format == nil:
		return nil
	}
	// After a crash the log may hold the end of a restore or an upgrade, so those are judged once etcd runs.
	return checkFormat(prefix, format, true)
}

// readDatabaseKey returns a key's last value in a database, or nil.
func readDatabaseKey(path string, key []byte) (value []byte, err error) {
	// bbolt panics at a bad page, and reads a file that was cut short past its end.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if fault := recover(); fault != nil {
			err = fmt.Errorf("%v", fault)
		}
	}()
	db, err := bbolt.Open(path, 0o600, &bbolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return nil, err
	}
	defer func() { _ = db.Close() }()
	err = db.View(func(tx *bbolt.Tx) error {
		revisions := tx.Bucket(schema.Key.Name())
		if revisions == nil {
			return nil
		}
		return revisions.ForEach(func(revision, encoded []byte) error {
			var kv mvccpb.KeyValue
			if !bytes.Contains(encoded, key) {
				return nil
			} else if err := proto.Unmarshal(encoded, &kv); err != nil || !bytes.Equal(kv.Key, key) {
				return err
			}
			value = bytes.Clone(kv.Value)
			if mvcc.IsTombstone(revision) {
				value = nil
			}
			return nil
		})
	})
	return value, err
}
