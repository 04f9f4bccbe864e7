//go:build unix

package pkiplan

import "syscall"

// noFollowFlags keeps an open from following a link, and from waiting on a pipe.
const noFollowFlags = syscall.O_NOFOLLOW | syscall.O_NONBLOCK
