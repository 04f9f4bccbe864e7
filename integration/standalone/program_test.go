package standalone

import (
	"debug/buildinfo"
	"runtime"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestVersionIsTheBuilds(t *testing.T) {
	t.Parallel()
	info := Must(buildinfo.ReadFile(Program(t, "gatehouse")))(t)
	Equal(t, OK(t, Account{}.CLI(t, "version")),
		"gatehouse "+info.Main.Version+" ("+info.GoVersion+", "+runtime.GOOS+"/"+runtime.GOARCH+")\n")
	Equal(t, Decode[map[string]string](t, OK(t, Account{}.CLI(t, "version", "-o", "json")))["version"], info.Main.Version)
}

func TestShellsCompleteCommandsAndChoices(t *testing.T) {
	t.Parallel()
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		Contains(t, OK(t, Account{}.CLI(t, "completion", shell)), "__complete")
	}
	Fails(t, Account{}.CLI(t, "completion", "tcsh"), "tcsh")
	Contains(t, OK(t, Account{}.CLI(t, "__complete", "token", "re")), "revoke")
	Contains(t, OK(t, Account{}.CLI(t, "__complete", "token", "create", "-o", "")), "token\nkubeconfig\n")
}
