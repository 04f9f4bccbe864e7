package cluster

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestEnrollmentsAtOnceAllEndUpInTheFile(t *testing.T) {
	t.Parallel()
	e := newEnrollment(t, "")
	atOnce := func(args ...[]string) {
		var wg sync.WaitGroup
		results := make([]lab.Result, len(args))
		for i := range args {
			wg.Go(func() { results[i] = e.run(args[i]...) })
		}
		wg.Wait()
		for _, result := range results {
			OK(t, result)
			Contains(t, result.Stderr, "Using the cluster at https://")
		}
	}
	cluster := func(i int, more ...string) []string {
		return append([]string{"--cluster", fmt.Sprint("c", i), "-n", fmt.Sprint(e.namespace, "-", i)}, more...)
	}
	atOnce(cluster(0), cluster(1), cluster(2), cluster(3))
	Equal(t, strings.Count(ReadFile(t, e.config()), ".components.kubeconfig"), 4)
	Equal(t, len(Must(os.ReadDir(e.dir))(t)), 5)

	// Undoing takes its turn too, and so does a run that reaches the file through a link.
	link := filepath.Join(e.dir, "link.yaml")
	Check(t, os.Symlink(e.config(), link))
	atOnce(cluster(4), cluster(5, "--config", link))
	atOnce(cluster(4, "--undo"), cluster(5, "--undo"), cluster(6))
	Contains(t, ReadFile(t, e.config()), "c0.", "c1.", "c2.", "c3.", "c6.")
	Lacks(t, ReadFile(t, e.config()), "c4", "c5")
	OK(t, Account{}.CLI(t, "config", "check", e.config()))
}
