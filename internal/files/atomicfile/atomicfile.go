// Package atomicfile writes files so that a reader, or a restart after a crash,
// finds the old content or the new and never a part. It trusts the folder: only
// the gateway's operator may write there.
package atomicfile

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
)

// Owner is a user and a group.
type Owner struct{ UID, GID int }

// Write replaces path with data, and keeps its owner. It leaves a file that is already right alone.
func Write(path string, data []byte, mode fs.FileMode) error {
	if unchanged(path, data, mode) {
		return nil
	}
	var owner *Owner
	// Only root can give a file away, and only root's would lock the owner out.
	if info, err := os.Lstat(path); err == nil && os.Geteuid() == 0 {
		owner = OwnerOf(info)
	}
	return WriteFor(owner, path, data, mode)
}

// Target returns the file that a symbolic link leads to, and any other path as it is.
func Target(path string) string {
	if target, err := filepath.EvalSymlinks(path); err == nil {
		return target
	}
	return path
}

// WriteFor replaces path with a file of an owner, or with nil of this process. The file has
// its owner and its mode before it has its name.
func WriteFor(owner *Owner, path string, data []byte, mode fs.FileMode) error {
	return publish(path, func(tmp *os.File) error {
		_, err := tmp.Write(data)
		if err == nil && owner != nil {
			err = tmp.Chown(owner.UID, owner.GID)
		}
		return errors.Join(err, tmp.Chmod(mode))
	}, os.Rename)
}

func unchanged(path string, data []byte, mode fs.FileMode) bool {
	info, err := os.Stat(path)
	if err != nil || info.Mode().Perm() != mode {
		return false
	}
	old, err := os.ReadFile(path)
	return err == nil && bytes.Equal(old, data)
}
