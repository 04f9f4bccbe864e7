// Package datadir looks after the gateway's data folder: its lock, its CA and
// serving certificate, and the administrator's kubeconfig.
//
// It trusts whoever can read the folder as an administrator. Every write is
// atomic, each step can be repeated after a crash, and the CA's key is never
// replaced.
package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"

	"github.com/gatehouse/gatehouse/internal/files/folderlock"
)

// Dir is the path of a data folder.
type Dir string

// The modes of files that anyone may read, and of secrets.
const (
	public fs.FileMode = 0o644
	secret fs.FileMode = 0o600
)

func (d Dir) path(elements ...string) string {
	return filepath.Join(string(d), filepath.Join(elements...))
}

// Etcd is where the embedded etcd keeps its data.
func (d Dir) Etcd() string { return d.path("etcd") }

// History is the SQLite database of the history.
func (d Dir) History() string { return d.path("history", "history.db") }

// ErrInUse is why Lock fails while a gateway runs.
var ErrInUse = errors.New("is in use by another gateway")

// Lock creates the folder if need be, and claims it until unlock is called or the
// process ends.
func (d Dir) Lock() (unlock func(), err error) {
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return nil, fmt.Errorf("dataDir: %w; choose a folder that this user can write to with --data-dir", err)
	}
	lock := flock.New(d.path("lock"))
	switch locked, err := lock.TryLock(); {
	case err != nil:
		return nil, fmt.Errorf("dataDir: cannot lock %s: %w; choose a folder that this user can write to with --data-dir", d, err)
	case !locked:
		return nil, fmt.Errorf("dataDir: %s %w; stop that one, or choose another folder with --data-dir", d, ErrInUse)
	}
	// A restore that was killed leaves the part of a backup that it had written, with the CA's key.
	files, _ := os.ReadDir(string(d))
	for _, file := range files {
		if strings.HasPrefix(file.Name(), "."+BeforeRestore) {
			_ = os.Remove(d.path(file.Name())) // The next to hold the lock tries again.
		}
	}
	return func() { _ = lock.Unlock() }, nil
}

// BeforeRestore begins the names of what a restore has replaced.
const BeforeRestore = "before-restore-"

// lockPKI is held briefly, around what reads several of the CA's files or writes one, and around the
// administrator's kubeconfig. Lock does not keep out `pki apply`, `admin kubeconfig` or a replica that shares pki.
func (d Dir) lockPKI() (unlock func(), _ error) {
	return folderlock.Lock(context.Background(), time.Minute, d.PKI())
}

// Absent is false for a file that cannot be examined, which must not be overwritten.
func Absent(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
