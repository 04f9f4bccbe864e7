package cluster

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheBinaryIsAKubectlPlugin(t *testing.T) {
	t.Parallel()
	dir, name := t.TempDir(), SharedGateway(t).AddUser(t, Unique("plugin"))
	for _, link := range []string{"kubectl-gatehouse", "kubectl_complete-gatehouse"} {
		Check(t, os.Symlink(Program(t, "gatehouse"), filepath.Join(dir, link)))
	}
	kubectl := func(args ...string) lab.Result {
		return Lab(t).Run(t.Context(), lab.Command{
			Name: "kubectl", Args: args, Env: []string{"PATH=" + dir, "KUBECONFIG=" + SharedGateway(t).AdminKubeconfig()},
		})
	}
	Contains(t, OK(t, kubectl("gatehouse", "user", "list")), name)
	Fails(t, kubectl("gatehouse", "user", "add"), "usage: kubectl gatehouse user add NAME")
	Contains(t, OK(t, kubectl("__complete", "gatehouse", "token", "re")), "revoke")
}
