package etcd

import (
	"errors"
	"os"
	"syscall"
)

// allocate gives a file blocks up to a size, and changes neither its length nor its content.
func allocate(path string, size int64) error {
	const keepSize = 1
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	return errors.Join(syscall.Fallocate(int(file.Fd()), keepSize, 0, size), file.Close())
}
