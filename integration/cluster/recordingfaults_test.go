package cluster

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// openShell has had a line echoed.
func openShell(r trial, env []string, word string) *session {
	shell := r.start(env, "exec", "-i", "p", "--", "cat")
	Contains(r, shell.line(r), ToldOfOutput)
	fmt.Fprintln(shell.in, word)
	Equal(r, shell.line(r), word)
	return shell
}

func TestARecordingOutlivesItsReplicaAndARequiredOneNeedsItsStore(t *testing.T) {
	t.Parallel()
	const rules = "recording: {rules: [{exceptGroups: [lenient]}, {required: false}]}\n"
	namespace, prefix, link := shellNamespace(t), "/"+Unique("recordings"), NewRelay(t, SharedEtcd(t).Addr).Open()
	doomed := StartReplica(t, nil, OnEtcd(t, SharedEtcd(t).Addr, prefix, "")+rules, "--upstream-kubeconfig", Enrolled(t))
	g := StartReplica(t, []*Replica{doomed}, OnEtcd(t, link.Addr, prefix, "maxStaleness: 10m")+rules, "--upstream-kubeconfig", Enrolled(t))

	early := shellUser(t, doomed.Gateway, namespace)
	openShell(early, nil, "last-words")
	name := g.Recordings(t, early.Account.Name)[0].Name
	Eventually(t, func() error { return Containing(g.Cast(t, name)["o"], "last-words") })
	Lacks(t, fmt.Sprint(Dump(t, EtcdClient(t), prefix)), "last-words")
	doomed.Kill()

	r, lenient := shellUser(t, g.Gateway, namespace), shellUser(t, g.Gateway, namespace, "lenient")
	var required []*session
	for _, env := range protocols() {
		required = append(required, openShell(r, env, "before"))
	}
	optional := openShell(lenient, nil, "before")
	link.Isolate()
	var outage sync.WaitGroup
	marker := filepath.Join(t.TempDir(), "ran")
	outage.Go(func() {
		if result := r.exec(protocols()["SPDY"], "touch "+marker); Containing(result.Stderr,
			"must be recorded, and cannot be", "store failed") != nil {
			t.Errorf("a session without a store gave %+v", result)
		}
	})
	for _, shell := range append(required, optional) {
		fmt.Fprintln(shell.in, "during")
	}
	for _, shell := range required {
		rest, _ := io.ReadAll(shell.out)
		Contains(t, string(rest), "must be recorded, and cannot be", "store failed")
	}
	Equal(t, optional.line(t), "during")
	Eventually(t, func() error {
		if failures := Metric(t, g.Ops, "gatehouse_recording_failures_total"); failures < 4 {
			return fmt.Errorf("%d failures", failures)
		}
		return nil
	})
	fmt.Fprintln(optional.in, "after")
	Equal(t, optional.line(t), "after")
	outage.Wait()
	if _, err := os.Stat(marker); err == nil {
		t.Fatal("the command ran")
	}
	link.Heal()
	Eventually(t, func() error { return g.As(t, g.Admin()).Get(RecordingsPath).Expect(200) })
	for _, user := range []trial{early, r, lenient} {
		Equal(t, g.LastRecording(t, user.Account.Name).Status.Incomplete != "", true)
	}
	played := g.Admin().CLI(t, "session", "play", name)
	Equal(t, OK(t, played), "last-words\n")
	Contains(t, played.Stderr, "incomplete", "the gateway stopped")
	doomed.StartAgain(t)
}

func TestRecordingsSurviveAShutdownAndARestoreAndThenExpire(t *testing.T) {
	t.Parallel()
	namespace, prefix := shellNamespace(t), "/"+Unique("recordings")
	g := StartGateway(t, "recording: {rules: [{}]}", "--upstream-kubeconfig", Enrolled(t))
	r := shellUser(t, g, namespace)
	openShell(r, nil, "kept")
	Check(t, g.Stop())
	at, backup := Site{Dir: g.Dir}, filepath.Join(t.TempDir(), "backup")
	OK(t, at.Run(t, "backup", backup))
	Check(t, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"),
		[]byte(OnEtcd(t, SharedEtcd(t).Addr, prefix, "")+"recording: {retention: 1s, rules: [{}]}"), 0o600))
	OK(t, at.Run(t, "restore", backup))
	g.StartAgain(t)

	kept := g.LastRecording(t, r.Account.Name)
	Equal(t, []string{kept.Status.Incomplete, g.Cast(t, kept.Name)["o"]}, []string{"", "kept\n"})
	etcd := EtcdClient(t)
	before := Dump(t, etcd, prefix+"/recordings")
	g.As(t, r.Account).AwaitRight(namespace)
	shell := openShell(r, nil, "brief")
	Equal(t, len(g.Recordings(t, r.Account.Name)), 2)
	shell.in.Close()
	// Each keeps the retention that it was made with.
	Eventually(t, func() error {
		if after := Dump(t, etcd, prefix+"/recordings"); !maps.Equal(after, before) {
			return fmt.Errorf("the store has %s", strings.Join(slices.Sorted(maps.Keys(after)), " "))
		}
		return nil
	})
}
