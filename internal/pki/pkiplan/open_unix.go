//go:build unix

package pkiplan

import "syscall"

// carefully keeps an open from following a link, and from waiting on a pipe.
const carefully = syscall.O_NOFOLLOW | syscall.O_NONBLOCK
