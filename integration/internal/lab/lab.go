// Package lab runs real programs on loopback for the tests and the demo: etcd,
// kube-apiserver, kube-controller-manager, kubectl and the built gateway.
//
// It trusts those programs. Everything listens on 127.0.0.1 behind TLS with
// throw-away CAs, and Close ends exactly the processes that the lab started.
package lab

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

// Lab is a scratch folder and the processes that use it.
type Lab struct {
	Dir string
	// Root is the checkout.
	Root string
	// Programs maps names to paths; "gatehouse" is built from the checkout.
	Programs map[string]string
	// plainGatehouse is built without the race detector. A lab around another build has none.
	plainGatehouse string

	mu        sync.Mutex
	processes []*Process
	nextPort  int
}

// New gets the programs and builds the gateway, with the race detector if the
// running program has it.
func New(ctx context.Context, needed ...string) (*Lab, error) {
	finder, err := programs.NewFinder(ctx)
	if err != nil {
		return nil, err
	}
	l := &Lab{Root: finder.Root, Programs: map[string]string{"sh": "/bin/sh", "cat": "/bin/cat"}, nextPort: firstPort + rand.IntN(ports)} //nolint:gosec // Not a secret.
	for _, name := range needed {
		if l.Programs[name], err = finder.Find(ctx, name); err != nil {
			return nil, err
		}
	}
	if l.plainGatehouse, err = finder.Build(ctx, "gatehouse", "./cmd/gatehouse"); err != nil {
		return nil, err
	}
	l.Programs["gatehouse"] = l.plainGatehouse
	if info, ok := debug.ReadBuildInfo(); ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		if l.Programs["gatehouse"], err = finder.Build(ctx, "gatehouse-race", "-race", "./cmd/gatehouse"); err != nil {
			return nil, err
		}
	}
	l.Dir, err = os.MkdirTemp("", "gatehouse-lab-")
	return l, err
}

// Close stops every process, the last started first, and removes the folder.
func (l *Lab) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range slices.Backward(l.processes) {
		p.Kill()
	}
	return os.RemoveAll(l.Dir)
}

// NewDir makes a folder in the lab.
func (l *Lab) NewDir(name string) (string, error) { return os.MkdirTemp(l.Dir, name+"-") }

// Ports come from below the range that the kernel hands out, so that nothing takes
// one between its choice and its use, or during a restart.
const firstPort, ports = 20000, 12000

// FreeAddr returns a loopback address that nothing listens on.
func (l *Lab) FreeAddr() (string, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for range ports {
		l.nextPort = firstPort + (l.nextPort+1-firstPort)%ports
		addr := fmt.Sprintf("127.0.0.1:%d", l.nextPort)
		if listener, err := net.Listen("tcp", addr); err == nil { //nolint:noctx // Binding does not block.
			return addr, listener.Close()
		}
	}
	return "", errors.New("no loopback port is free")
}

// Eventually calls check until it succeeds, and otherwise returns its last error.
func Eventually(ctx context.Context, limit time.Duration, check func() error) error {
	deadline := time.Now().Add(limit)
	for pause := 5 * time.Millisecond; ; pause = min(2*pause, 200*time.Millisecond) {
		err := check()
		if err == nil || errors.Is(err, errExited) || ctx.Err() != nil {
			return err
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("after %s: %w", limit, err)
		}
		time.Sleep(pause)
	}
}

// files writes into one folder and remembers the first error.
type files struct {
	dir string
	err error
}

func (f *files) write(name string, data []byte) string {
	path := filepath.Join(f.dir, name)
	f.keep(os.WriteFile(path, data, 0o600))
	return path
}

func (f *files) keep(err error) {
	if f.err == nil {
		f.err = err
	}
}
