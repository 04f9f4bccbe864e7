package diskspace

import "syscall"

// Free returns the bytes that this user can still write to a folder's disk.
func Free(dir string) int64 {
	var fs syscall.Statfs_t
	// Some file systems report no size at all, or an endless one.
	if syscall.Statfs(dir, &fs) != nil || fs.Blocks == 0 || float64(fs.Bavail)*float64(fs.Frsize) > 1<<62 {
		return unknown
	}
	return int64(fs.Bavail) * int64(fs.Frsize) //nolint:gosec,unconvert // No disk is that large, and the types vary by processor.
}
