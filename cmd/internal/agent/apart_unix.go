//go:build unix

package agent

import "syscall"

// apart starts a process in a session of its own, so that it outlives a signal to this one's group.
func apart() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setsid: true} }
