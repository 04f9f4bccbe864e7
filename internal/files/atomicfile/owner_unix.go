//go:build unix

package atomicfile

import (
	"io/fs"
	"syscall"
)

// OwnerOf returns a file's owner, or nil where files have none.
func OwnerOf(info fs.FileInfo) *Owner {
	if stat, ok := info.Sys().(*syscall.Stat_t); ok {
		return &Owner{UID: int(stat.Uid), GID: int(stat.Gid)}
	}
	return nil
}
