//go:build unix

package server

import "syscall"

// openFileLimit is the process's, which Go has raised as far as it may.
func openFileLimit() int64 {
	limit := syscall.Rlimit{Cur: 1024}
	_ = syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) // It fails only for an unknown resource.
	return int64(min(limit.Cur, 1<<20))                  //nolint:gosec // At most that.
}
