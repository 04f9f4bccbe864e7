package etcd

import (
	"errors"
	"os"
	"syscall"
)

func freeBytes(dir string) int64 {
	var fs syscall.Statfs_t
	// Some file systems report no size at all, or an endless one.
	if syscall.Statfs(dir, &fs) != nil || fs.Blocks == 0 || float64(fs.Bavail)*float64(fs.Frsize) > 1<<62 {
		return unknownFree
	}
	return int64(fs.Bavail) * int64(fs.Frsize) //nolint:gosec,unconvert // No disk is that large, and the types vary by processor.
}

// allocate gives a file blocks up to a size, and changes neither its length nor its content.
func allocate(path string, size int64) error {
	const keepSize = 1
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(syscall.Fallocate(int(file.Fd()), keepSize, 0, size), file.Close())
}
