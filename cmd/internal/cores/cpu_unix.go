//go:build unix

package cores

import (
	"syscall"
	"time"
)

// cpuTime is all that the process has used. The runtime's own figures move only with a collection.
func cpuTime() (used time.Duration, known bool) {
	var usage syscall.Rusage
	err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage)
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano()), err == nil
}
