package harness

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
)

// Replica is a gateway whose metrics can be read.
type Replica struct {
	*Gateway
	Ops string
}

// StartReplica shares the pki folder of the first of the others, if there is one.
func StartReplica(t testing.TB, others []*Replica, config string, args ...string) *Replica {
	t.Helper()
	dir, ops := Must(Lab(t).NewDir("gateway"))(t), Must(Lab(t).FreeAddr())(t)
	if len(others) > 0 {
		Check(t, os.Mkdir(filepath.Join(dir, "data"), 0o700))
		Check(t, os.Symlink(others[0].Data("pki"), filepath.Join(dir, "data", "pki")))
	}
	return &Replica{StartGatewayIn(t, dir, "opsListen: "+ops+"\n"+config, args...), ops}
}

// StartLimited starts a gateway with a limit on open files and a GOMEMLIMIT.
func StartLimited(t testing.TB, descriptors int, memory, config string, args ...string) *Replica {
	t.Helper()
	command := fmt.Sprintf("ulimit -n %d && GOMEMLIMIT=%s exec %q", descriptors, memory, Program(t, "gatehouse"))
	return StartByShell(t, command, config, args...)
}

// StartByShell starts a gateway with a shell command that ends with "exec PROGRAM", at the log level of production.
func StartByShell(t testing.TB, command, config string, args ...string) *Replica {
	t.Helper()
	dir, ops := Must(Lab(t).NewDir("gateway"))(t), Must(Lab(t).FreeAddr())(t)
	script := filepath.Join(dir, "start")
	Check(t, os.WriteFile(script, fmt.Appendf(nil, "#!/bin/sh\n%s \"$@\"\n", command), 0o700))
	replaced := Lab(t).Replacing(dir, "gatehouse", script)
	return &Replica{startIn(t, replaced, dir, "opsListen: "+ops+"\n"+config, append(args, "--log-level", "info")...), ops}
}

func StartPair(t testing.TB) (one, other *Replica, prefix string) {
	t.Helper()
	prefix = "/" + Unique("replicas")
	config := OnEtcd(t, SharedEtcd(t).Addr, prefix, "")
	one = StartReplica(t, nil, config, "--upstream-kubeconfig", Enrolled(t))
	return one, StartReplica(t, []*Replica{one}, config, "--upstream-kubeconfig", Enrolled(t)), prefix
}

// Rewrite changes the running gateway's configuration, and waits for a further line in its log.
func (g *Replica) Rewrite(t testing.TB, config, logged string) {
	t.Helper()
	g.rewrite(t, config, logged, func() {})
}

func (g *Replica) rewrite(t testing.TB, config, logged string, written func()) {
	t.Helper()
	before := strings.Count(g.Log(), logged)
	Check(t, atomicfile.Write(filepath.Join(g.Dir, "gatehouse.yaml"),
		[]byte(strings.Replace(config, "OPS", "opsListen: "+g.Ops, 1)), 0o600))
	written()
	Eventually(t, func() error {
		if strings.Count(g.Log(), logged) == before {
			return fmt.Errorf("the gateway has not logged %q", logged)
		}
		return nil
	})
}

// What a gateway logs after its configuration has changed.
const (
	Reloaded      = "reloaded the configuration"
	RefusedConfig = "the changed configuration is refused"
)

// Reload is Rewrite by SIGHUP, which spares the wait for the file to settle.
func (g *Replica) Reload(t testing.TB, config string) {
	t.Helper()
	g.rewrite(t, config, Reloaded, func() { g.Signal(syscall.SIGHUP) })
}
