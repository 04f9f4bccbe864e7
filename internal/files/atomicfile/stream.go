package atomicfile

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
)

// Stream makes a file of mode 0600 from what write writes, unless that fails. Without replace
// it fails with fs.ErrExist if the name is taken.
func Stream(path string, replace bool, write func(io.Writer) error) error {
	taken := func() error {
		if _, err := os.Lstat(path); err == nil && !replace {
			return &fs.PathError{Op: "create", Path: path, Err: fs.ErrExist}
		}
		return nil
	}
	if err := taken(); err != nil {
		return err
	}
	return publish(path, func(tmp *os.File) error { return write(tmp) }, func(tmp, path string) error {
		// A link, unlike a rename, leaves a file alone that has come meanwhile. Not every file system has links.
		if !replace && os.Link(tmp, path) == nil {
			return os.Remove(tmp)
		}
		if err := taken(); err != nil {
			return err
		}
		return os.Rename(tmp, path)
	})
}

// publish fills a file beside path, and then has name give it that name.
func publish(path string, fill func(*os.File) error, name func(tmp, path string) error) error {
	dir := filepath.Dir(path)
	tmp, err := os.CreateTemp(dir, "."+filepath.Base(path)+".*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(tmp.Name()) }()
	if err = errors.Join(fill(tmp), tmp.Sync(), tmp.Close()); err != nil {
		return err
	}
	if err := name(tmp.Name(), path); err != nil {
		return err
	}
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a folder.
	}
	// The name is durable only once the folder is.
	folder, err := os.Open(dir)
	if err != nil {
		return err
	}
	return errors.Join(folder.Sync(), folder.Close())
}
