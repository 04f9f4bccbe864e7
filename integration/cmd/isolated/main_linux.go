// Isolated runs a server in a network namespace of its own, from which nothing can be reached, and passes
// the connections to one loopback address in to it.
//
// It trusts its arguments: ADDRESS PROGRAM [ARGUMENT]... It ends as that program does.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"

	"golang.org/x/sys/unix"
)

// inside is the first argument of this program's second run, within the namespace.
const inside = "--inside"

func main() {
	runtime.LockOSThread() // A child is killed when the thread ends that has started it.
	run := isolate
	if os.Args[1] == inside {
		run = serve
	}
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "isolated:", err)
		os.Exit(1)
	}
}

// isolate listens outside. A socket stays in the namespace in which it was made.
func isolate() error {
	listener, err := new(net.ListenConfig).Listen(context.Background(), "tcp", os.Args[1])
	if err != nil {
		return err
	}
	socket, err := listener.(*net.TCPListener).File()
	if err != nil {
		return err
	}
	//nolint:gosec // Running its arguments is its job.
	self := exec.CommandContext(context.Background(), "/proc/self/exe", append([]string{inside}, os.Args[1:]...)...)
	self.ExtraFiles = []*os.File{socket}
	return follow(self, &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	})
}

func serve() error {
	const firstExtraFile = 3
	listener, err := net.FileListener(os.NewFile(firstExtraFile, "listener"))
	if err = errors.Join(err, raiseLoopback()); err != nil {
		return err
	}
	go func() {
		for outer, err := listener.Accept(); err == nil; outer, err = listener.Accept() {
			go passIn(outer, os.Args[2])
		}
	}()
	//nolint:gosec // The same.
	return follow(exec.CommandContext(context.Background(), os.Args[3], os.Args[4:]...), &syscall.SysProcAttr{})
}

func raiseLoopback() error {
	socket, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	request, err := unix.NewIfreq("lo")
	if err != nil {
		return err
	}
	request.SetUint16(unix.IFF_UP)
	return unix.IoctlIfreq(socket, unix.SIOCSIFFLAGS, request)
}

func passIn(outer net.Conn, address string) {
	defer func() { _ = outer.Close() }()
	inner, err := new(net.Dialer).DialContext(context.Background(), "tcp", address)
	if err != nil {
		return
	}
	go func() {
		_, _ = io.Copy(inner, outer)
		_ = inner.Close()
	}()
	_, _ = io.Copy(outer, inner)
}

// follow runs a child to its end, and passes a SIGTERM on to it.
func follow(child *exec.Cmd, attributes *syscall.SysProcAttr) error {
	attributes.Pdeathsig = syscall.SIGKILL
	child.SysProcAttr, child.Stdout, child.Stderr = attributes, os.Stdout, os.Stderr
	stop := make(chan os.Signal, 1)
	signal.Notify(stop, syscall.SIGTERM)
	if err := child.Start(); err != nil {
		return err
	}
	go func() { _ = child.Process.Signal(<-stop) }()
	return child.Wait()
}
