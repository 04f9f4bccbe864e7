package lab

import "syscall"

// childAttributes keeps Ctrl-C from the child, so that the lab stops things in
// order, and ends the child if the lab itself is killed.
func childAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
}
