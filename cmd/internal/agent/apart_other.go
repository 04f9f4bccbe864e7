//go:build !unix

package agent

import "syscall"

func apart() *syscall.SysProcAttr { return nil }
