package cluster

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestARecordingPlaysInATerminalAndLeavesItAsItWas(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "recording: {rules: [{}]}", "--upstream-kubeconfig", Enrolled(t))
	r := adminTrial(t, g.Admin(), "")
	OK(t, r.exec(nil, `printf '\033]0;title\007\033[6n\033[31mred'`))
	name := g.LastRecording(t, r.Account.Name).Name

	screen := Must(os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0))(t)
	defer screen.Close()
	Check(t, unix.IoctlSetPointerInt(int(screen.Fd()), unix.TIOCSPTLCK, 0))
	terminal := Must(os.OpenFile(fmt.Sprint("/dev/pts/", Must(unix.IoctlGetUint32(int(screen.Fd()), unix.TIOCGPTN))(t)),
		os.O_RDWR|unix.O_NOCTTY, 0))(t)
	cmd := Lab(t).Cmd(t.Context(), lab.Command{
		Name: "gatehouse", Args: []string{"session", "play", name, "--speed", "10"}, Env: []string{"KUBECONFIG=" + r.Kubeconfig},
	})
	cmd.Stdout = terminal
	Check(t, cmd.Run())
	terminal.Close()
	shown, _ := io.ReadAll(screen) // It ends with an error once the terminal is closed.
	if !strings.HasPrefix(string(shown), "\x1b[31mred") || !strings.Contains(string(shown), "\x1b[0m") {
		t.Fatalf("the terminal got %q", shown)
	}
}
