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
	"os"
	"path/filepath"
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

	finder *programs.Finder
	// plainGatehouse is built without the race detector. A lab around another build has none.
	plainGatehouse string
	// coverDir, if set, is where the gateway leaves its coverage counters.
	coverDir string
	// paths maps a program's name to a func() (string, error) that looks for it once.
	paths sync.Map
	ports portPool

	mu        sync.Mutex
	processes []*Process
	// missing holds why programs could not be had.
	missing []error
}

// New builds the gateway, with the race detector if GATEHOUSE_RACE is set, and with coverage
// if GATEHOUSE_COVERDIR names a folder. It gets the named programs at once, and others on first use.
func New(ctx context.Context, needed ...string) (*Lab, error) {
	finder, err := programs.NewFinder(ctx)
	if err != nil {
		return nil, err
	}
	l := &Lab{Root: finder.Root, finder: finder, coverDir: os.Getenv("GATEHOUSE_COVERDIR")}
	l.setProgram("sh", "/bin/sh")
	l.setProgram("cat", "/bin/cat")
	for _, name := range needed {
		path, err := finder.Find(ctx, name)
		if err != nil {
			return nil, err
		}
		l.setProgram(name, path)
	}
	if err := l.buildGateway(ctx); err != nil {
		return nil, err
	}
	l.Dir, err = os.MkdirTemp("", "gatehouse-lab-")
	return l, err
}

// Replacing returns a further lab, in a folder, in which one program is another file.
func (l *Lab) Replacing(dir, name, path string) *Lab {
	other := &Lab{Dir: dir, Root: l.Root, finder: l.finder, coverDir: l.coverDir}
	for name, find := range l.paths.Range {
		other.paths.Store(name, find)
	}
	other.setProgram(name, path)
	return other
}

// buildGateway gives each kind of build a name of its own, so that none replaces a binary that another lab runs.
func (l *Lab) buildGateway(ctx context.Context) error {
	name, args := "gatehouse", []string{"./cmd/gatehouse"}
	if l.coverDir != "" {
		name, args = "gatehouse-cover", append([]string{"-cover", "-covermode=atomic"}, args...)
	}
	path, err := l.finder.Build(ctx, name, args...)
	if err != nil {
		return err
	}
	l.plainGatehouse = path
	if os.Getenv("GATEHOUSE_RACE") != "" {
		if path, err = l.finder.Build(ctx, name+"-race", append([]string{"-race"}, args...)...); err != nil {
			return err
		}
	}
	l.setProgram("gatehouse", path)
	return nil
}

// Build compiles a package of the checkout, and makes it a program of the lab.
func (l *Lab) Build(ctx context.Context, name string, buildArgs ...string) error {
	path, err := l.finder.Build(ctx, name, buildArgs...)
	if err == nil {
		l.setProgram(name, path)
	}
	return err
}

func (l *Lab) setProgram(name, path string) {
	l.paths.Store(name, func() (string, error) { return path, nil })
}

// Program returns the path of a program, and installs it first if need be. "gatehouse" is built from the checkout.
func (l *Lab) Program(name string) (string, error) {
	find, _ := l.paths.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		// The answer serves every later caller, so the first one's context must not end the search.
		path, err := l.finder.Find(context.Background(), name)
		if err != nil {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.missing = append(l.missing, err)
		}
		return path, err
	}))
	return find.(func() (string, error))()
}

// Close stops every process, the last started first, and removes the folder. It fails if a program
// could not be had, since a test that expects a command to fail might not have noticed.
func (l *Lab) Close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, p := range slices.Backward(l.processes) {
		p.Kill()
	}
	l.ports.release()
	return errors.Join(errors.Join(l.missing...), os.RemoveAll(l.Dir))
}

// NewDir makes a folder in the lab.
func (l *Lab) NewDir(name string) (string, error) { return os.MkdirTemp(l.Dir, name+"-") }

// FreeAddr returns a loopback address that nothing listens on, and that no other lab will choose.
func (l *Lab) FreeAddr() (string, error) { return l.ports.freeAddr() }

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
