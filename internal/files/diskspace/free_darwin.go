package diskspace

import "syscall"

// Free returns the bytes that this user can still write to a folder's disk.
func Free(dir string) int64 {
	var fs syscall.Statfs_t
	if syscall.Statfs(dir, &fs) != nil || fs.Blocks == 0 || float64(fs.Bavail)*float64(fs.Bsize) > 1<<62 {
		return unknown
	}
	return int64(fs.Bavail) * int64(fs.Bsize)
}
