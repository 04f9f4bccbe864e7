package cluster

import (
	"bufio"
	"context"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

var keepLab = flag.Bool("lab", false, "start what the tutorial needs, and wait for Ctrl-C instead of running it")

func TestTheTutorial(t *testing.T) {
	t.Parallel()
	w := startTutorialLab(t)
	if *keepLab {
		fmt.Printf("The lab is running. In another terminal, run this in Bash, and then follow docs/tutorial.md from step 1:\n\n"+
			"  source %s\n\nCtrl-C here stops the lab, and removes its folder.\n", w.settings)
		interrupted, stop := signal.NotifyContext(t.Context(), os.Interrupt, syscall.SIGTERM)
		defer stop()
		w.playBrowser(t, interrupted.Done())
		return
	}
	page := ReadFile(t, "../../docs/tutorial.md")
	// The lab must set exactly the variables that a reader with clusters of their own is told to.
	for _, variable := range regexp.MustCompile(`(?m)^\w+=`).FindAllString(regexp.MustCompile("(?s)```bash.*?```").FindString(page), -1) {
		Contains(t, ReadFile(t, w.settings), "\n"+variable)
	}
	shell := startShell(t, w)
	blocks := regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:```text\n(.*?)```)?").FindAllStringSubmatch(page, -1)
	Equal(t, len(blocks), strings.Count(page, "```sh"))
	for _, block := range blocks {
		if strings.Contains(block[1], "user offboard") {
			checkTheCompanysPolicy(t, w)
		}
		shell.follow(t, block[1], block[2])
	}
	Lacks(t, ReadFile(t, filepath.Join(w.dir, "gatehouse.log")), "level=ERROR", "DATA RACE")
	for _, cluster := range w.clusters {
		left := Account{Kubeconfig: cluster.AdminKubeconfig}.Kubectl(t, "get", "clusterroles,clusterrolebindings", "-o", "name")
		Lacks(t, OK(t, left), "gatehouse")
	}
}

// tutorialLab is what docs/tutorial.md asks its reader to bring.
type tutorialLab struct {
	// dir is where the reader works, and settings the file that they source.
	dir, settings, gateway string
	clusters               [2]*lab.Cluster
	provider               *SignOnProvider
	// people is by the name of the kubeconfig that each signs in to.
	people map[string]*Person
	// pages is a folder in which the reader's $BROWSER leaves each address to open, under the kubeconfig's name.
	pages string
}

func startTutorialLab(t *testing.T) *tutorialLab {
	root := Must(Lab(t).NewDir("tutorial"))(t)
	w := &tutorialLab{
		dir: root + "/work", settings: root + "/lab.sh", pages: root + "/pages", provider: StartSignOnProvider(t),
		gateway: Must(Lab(t).FreeAddr())(t),
	}
	for _, dir := range []string{w.dir, w.pages, root + "/bin"} {
		Check(t, os.Mkdir(dir, 0o700))
	}
	for i := range w.clusters {
		w.clusters[i] = Must(Lab(t).StartCluster(t.Context(), SharedEtcd(t)))(t)
		t.Cleanup(w.clusters[i].Stop)
	}
	w.people = map[string]*Person{
		"developer.kubeconfig": w.provider.AddPerson("developer", "developers"), "lead.kubeconfig": w.provider.AddPerson("lead", "leads"),
	}
	for _, name := range []string{"gatehouse", "kubectl"} {
		Check(t, os.Symlink(Program(t, name), filepath.Join(root, "bin", name)))
	}
	browser := WriteFile(t, "browser", fmt.Appendf(nil, `echo "$1" > '%[1]s.part' && mv '%[1]s.part' '%[1]s'/"${KUBECONFIG##*/}"`, w.pages))
	_, port, _ := net.SplitHostPort(w.gateway)
	_, consolePort, _ := net.SplitHostPort(Must(Lab(t).FreeAddr())(t))
	Check(t, os.WriteFile(w.settings, fmt.Appendf(nil, `cd '%s'
export PATH='%s/bin':"$PATH" BROWSER='sh %s' SSL_CERT_FILE='%s' XDG_CACHE_HOME='%[2]s/cache' KUBECACHEDIR='%[2]s/cache/kubectl'
export GIT_AUTHOR_NAME=lab GIT_AUTHOR_EMAIL=lab@example.com GIT_COMMITTER_NAME=lab GIT_COMMITTER_EMAIL=lab@example.com
STAGING='%[5]s'
PRODUCTION='%s'
ISSUER='%s'
CLIENT_ID=gatehouse
CLIENT_SECRET_FILE='%s'
EXAMPLES='%s/deploy/examples'
PORT=%s
CONSOLE_PORT=%s
`, w.dir, root, browser, w.provider.CAFile, w.clusters[0].AdminKubeconfig, w.clusters[1].AdminKubeconfig,
		w.provider.URL, w.provider.SecretFile, Lab(t).Root, port, consolePort), 0o600))
	return w
}

// playBrowser signs in at the provider for each login, until done. An unknown kubeconfig gets the developer's account.
func (w *tutorialLab) playBrowser(t *testing.T, done <-chan struct{}) {
	for {
		select {
		case <-done:
			return
		case <-time.After(20 * time.Millisecond):
		}
		for _, entry := range Must(os.ReadDir(w.pages))(t) {
			file := filepath.Join(w.pages, entry.Name())
			page, who := strings.TrimSpace(ReadFile(t, file)), w.people[entry.Name()]
			Check(t, os.Remove(file))
			if who == nil {
				who = w.people["developer.kubeconfig"]
			}
			if strings.HasPrefix(page, w.provider.URL) {
				back := w.provider.FillIn(t, page, who.Subject, EveryonesPassword)
				ReadReply(w.provider.Client.Do(Must(http.NewRequestWithContext(t.Context(), "GET", back.String(), nil))(t)))
			}
		}
	}
}

// readersShell is one Bash, which keeps its variables and its jobs from one block of commands to the next.
type readersShell struct {
	lab      *tutorialLab
	commands io.Writer
	results  *bufio.Reader
	// kill ends the shell with all that it has started.
	kill func()
}

func startShell(t *testing.T, w *tutorialLab) *readersShell {
	bash := exec.CommandContext(context.WithoutCancel(t.Context()), "bash", "--norc")
	bash.Env = []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir(), "GORACE=atexit_sleep_ms=0"}
	bash.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	s := &readersShell{lab: w, commands: Must(bash.StdinPipe())(t), results: bufio.NewReader(Must(bash.StdoutPipe())(t))}
	Check(t, bash.Start())
	s.kill = func() { syscall.Kill(-bash.Process.Pid, syscall.SIGKILL) }
	t.Cleanup(func() {
		s.kill()
		bash.Wait()
		os.RemoveAll(filepath.Join(w.dir, "data"))
	})
	fmt.Fprintf(s.commands, "source '%s'; set -o pipefail; trap 'failed=true' ERR\n", w.settings)
	return s
}

// run reports whether any of the commands failed, and what they printed.
func (s *readersShell) run(t *testing.T, commands string) (output string, failed bool) {
	outputFile, result, done := filepath.Join(t.TempDir(), "output"), "", make(chan struct{})
	fmt.Fprintf(s.commands, "failed=false; {\n%s} > '%s' 2>&1 < /dev/null; echo $failed\n", commands, outputFile)
	go func() {
		defer close(done)
		result, _ = s.results.ReadString('\n')
	}()
	stuck := time.AfterFunc(2*Patience, s.kill)
	defer stuck.Stop()
	s.lab.playBrowser(t, done)
	return ReadFile(t, outputFile), result != "false\n"
}

// follow runs a block of the page. Like its reader, it repeats one that does not yet print what the page shows.
func (s *readersShell) follow(t *testing.T, commands, shown string) {
	t.Helper()
	attempt := func() error {
		output, failed := s.run(t, commands)
		if failed != strings.HasPrefix(strings.ToLower(shown), "error") {
			return fmt.Errorf("%s\nfailed: %t, and printed:\n%s", commands, failed, output)
		}
		for line := range strings.Lines(shown) {
			pattern := strings.NewReplacer(` \.\.\. `, ".*", ` \.\.\.`, ".*", `\.\.\. `, ".*", `\.\.\.`, ".*").
				Replace(regexp.QuoteMeta(strings.TrimSpace(line)))
			if !regexp.MustCompile("(?m)^" + pattern + "$").MatchString(output) {
				return fmt.Errorf("%s\nprinted no line like %q:\n%s", commands, line, output)
			}
		}
		t.Logf("%s\n%s", commands, output[max(0, len(output)-1500):])
		return nil
	}
	if shown == "" {
		Check(t, attempt())
	} else {
		Eventually(t, attempt)
	}
}
