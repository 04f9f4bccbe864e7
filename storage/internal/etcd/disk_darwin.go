package etcd

import (
	"errors"
	"syscall"
)

func freeBytes(dir string) int64 {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil || fs.Blocks == 0 || float64(fs.Bavail)*float64(fs.Bsize) > 1<<62 {
		return unknownFree
	}
	return int64(fs.Bavail) * int64(fs.Bsize)
}

// allocate would be of no use: APFS writes each change to new blocks.
func allocate(string, int64) error { return errors.ErrUnsupported }
