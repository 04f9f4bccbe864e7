//go:build release

package integration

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
)

func TestReleaseDemoTellsItsStoryAndLeavesNothing(t *testing.T) {
	demo := exec.CommandContext(t.Context(), "make", "demo")
	// A group of its own, to be interrupted as from a terminal.
	demo.Dir, demo.SysProcAttr = freshClone(t), &syscall.SysProcAttr{Setpgid: true}
	demo.Cancel = func() error { return syscall.Kill(-demo.Process.Pid, syscall.SIGINT) }
	output := must(demo.StdoutPipe())(t)
	demo.Stderr = demo.Stdout
	check(t, demo.Start())
	var told string
	for lines := bufio.NewScanner(output); !strings.Contains(told, "Ctrl-C stops") && lines.Scan(); {
		told += lines.Text() + "\n"
	}
	contains(t, told, "Forbidden", "Open that link", "Ctrl-C stops")
	folder := regexp.MustCompile(`cd '(.*)'`).FindStringSubmatch(told)[1]
	contains(t, runScript(t, folder, "./kubectl --kubeconfig data/admin.kubeconfig --context gatehouse get users"), "alice")

	check(t, demo.Cancel())
	lacks(t, string(must(io.ReadAll(output))(t)), "demo: ")
	demo.Wait() // make passes the interrupt on as its own end.
	if _, err := os.Stat(folder); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("%s is left: %v", folder, err)
	}
}
