//go:build !linux && !darwin

package diskspace

// Free cannot ask the disk here.
func Free(string) int64 { return unknown }
