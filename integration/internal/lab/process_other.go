//go:build !linux

package lab

import "syscall"

// childAttributes leaves the child in the lab's process group, so that Ctrl-C ends
// it even if the lab cannot.
func childAttributes() *syscall.SysProcAttr { return nil }
