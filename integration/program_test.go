package integration

import (
	"debug/buildinfo"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestVersionIsTheBuilds(t *testing.T) {
	t.Parallel()
	info := must(buildinfo.ReadFile(theLab.Programs["gatehouse"]))(t)
	equal(t, ok(t, account{}.cli(t, "version")), "gatehouse "+info.Main.Version+" ("+info.GoVersion+", "+runtime.GOOS+"/"+runtime.GOARCH+")\n")
	equal(t, decode[map[string]string](t, ok(t, account{}.cli(t, "version", "-o", "json")))["version"], info.Main.Version)
}

func TestShellsCompleteCommandsAndChoices(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		contains(t, ok(t, account{}.cli(t, "completion", shell)), "__complete")
	}
	fails(t, account{}.cli(t, "completion", "tcsh"), "tcsh")
	contains(t, ok(t, account{}.cli(t, "__complete", "token", "re")), "revoke")
	contains(t, ok(t, account{}.cli(t, "__complete", "token", "create", "-o", "")), "token\nkubeconfig\n")
}

func TestTheBinaryIsAKubectlPlugin(t *testing.T) {
	t.Parallel()
	dir, name := t.TempDir(), theGateway.addUser(t, unique("plugin"))
	for _, link := range []string{"kubectl-gatehouse", "kubectl_complete-gatehouse"} {
		check(t, os.Symlink(theLab.Programs["gatehouse"], filepath.Join(dir, link)))
	}
	kubectl := func(args ...string) lab.Result {
		return theLab.Run(t.Context(), lab.Command{Name: "kubectl", Args: args, Env: []string{"PATH=" + dir, "KUBECONFIG=" + theGateway.AdminKubeconfig()}})
	}
	contains(t, ok(t, kubectl("gatehouse", "user", "list")), name)
	fails(t, kubectl("gatehouse", "user", "add"), "usage: kubectl gatehouse user add NAME")
	contains(t, ok(t, kubectl("__complete", "gatehouse", "token", "re")), "revoke")
}
