package standalone

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestABadConfigurationKeepsTheOldOne(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	m.Answer(HoldOpen)
	good := "OPS\ndefaultCluster: a\nclusters:\n- {name: a, kubeconfig: " + m.Kubeconfig + "}\n"
	g := StartReplica(t, nil, strings.TrimPrefix(good, "OPS\n"))
	c, open := g.As(t, g.NewAccount(t, "alice", "all")), LiveStreams{}
	open.Follow("watch", c.Stream("/api/v1/pods?watch=1").Body)
	late := filepath.Join(t.TempDir(), "late.kubeconfig")
	for _, bad := range []struct{ config, cause string }{
		{good + "clustres: []", "clustres"},
		{"# clusters\n", "is empty"},
		{strings.Replace(good, "name: a", "name: b", 1), "defaultCluster"},
		{good + "- {name: b, kubeconfig: " + late + "}", "late.kubeconfig"},
	} {
		g.Rewrite(t, bad.config, RefusedConfig)
		Contains(t, g.Log()[strings.LastIndex(g.Log(), RefusedConfig):], bad.cause)
		Check(t, g.Reports("gatehouse_config_valid 0", "gatehouse_ready 1"))
		c.Get("/clusters/a/api/v1/pods").Is(t, 200)
		c.Get("/clusters/b/api/v1/pods").Is(t, 404)
	}
	Contains(t, g.Admin().CLI(t, "doctor").Stdout, "the changed file is not in use")
	// A file that arrives after the configuration that names it.
	Check(t, os.Rename(KubeconfigFor(t, m.URL, m.CA), late))
	Eventually(t, func() error { return c.Get("/clusters/b/api/v1/pods").Expect(200) })

	g.Rewrite(t, good+"requestTimeout: 1s", `take a restart" keys=requestTimeout`)
	Check(t, g.Reports("gatehouse_config_valid 1", "gatehouse_config_restart_required 1"))
	c.Get("/clusters/b/api/v1/pods").Is(t, 404)
	before := strings.Count(g.Log(), Reloaded)
	g.Signal(syscall.SIGHUP)
	Eventually(t, func() error {
		if strings.Count(g.Log(), Reloaded) == before {
			return errors.New("SIGHUP has reloaded nothing")
		}
		return nil
	})
	open.AllOpen(t)
}
