//go:build release

package release

import (
	"bufio"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestReleaseDemoTellsItsStoryAndLeavesNothing(t *testing.T) {
	demo := exec.CommandContext(t.Context(), "make", "demo")
	// A group of its own, to be interrupted as from a terminal.
	demo.Dir, demo.SysProcAttr = freshClone(t), &syscall.SysProcAttr{Setpgid: true}
	demo.Cancel = func() error { return syscall.Kill(-demo.Process.Pid, syscall.SIGINT) }
	output := Must(demo.StdoutPipe())(t)
	demo.Stderr = demo.Stdout
	Check(t, demo.Start())
	var told string
	for lines := bufio.NewScanner(output); !strings.Contains(told, "Ctrl-C stops") && lines.Scan(); {
		told += lines.Text() + "\n"
	}
	Contains(t, told, "Forbidden", "2/2", "waits for approval", "Open that link", "Ctrl-C stops")
	folder := regexp.MustCompile(`cd '(.*)'`).FindStringSubmatch(told)[1]
	Contains(t, runScript(t, folder, "./kubectl --kubeconfig data/admin.kubeconfig --context gatehouse get users"), "alice")

	Check(t, demo.Cancel())
	Lacks(t, string(Must(io.ReadAll(output))(t)), "demo: ")
	demo.Wait() // make passes the interrupt on as its own end.
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left: %v", folder, err)
	}
}
