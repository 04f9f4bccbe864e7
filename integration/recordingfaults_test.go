package integration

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
)

// openShell has had a line echoed.
func openShell(r trial, env []string, word string) *session {
	shell := r.start(env, "exec", "-i", "p", "--", "cat")
	contains(r, shell.line(r), toldOfOutput)
	fmt.Fprintln(shell.in, word)
	equal(r, shell.line(r), word)
	return shell
}

func TestARecordingOutlivesItsReplicaAndARequiredOneNeedsItsStore(t *testing.T) {
	t.Parallel()
	const rules = "recording: {rules: [{exceptGroups: [lenient]}, {required: false}]}\n"
	namespace, prefix, link := shellNamespace(t), "/"+unique("recordings"), newRelay(t, theEtcd.Addr).open()
	doomed := startReplica(t, nil, onEtcd(theEtcd.Addr, prefix, "")+rules, "--upstream-kubeconfig", enrolled)
	g := startReplica(t, []*replica{doomed}, onEtcd(link.addr, prefix, "maxStaleness: 10m")+rules, "--upstream-kubeconfig", enrolled)

	early := shellUser(t, doomed.gateway, namespace)
	openShell(early, nil, "last-words")
	name := g.recordings(t, early.account.name)[0].Name
	eventually(t, func() error { return containing(g.cast(t, name)["o"], "last-words") })
	lacks(t, fmt.Sprint(dump(t, etcdClient(t), prefix)), "last-words")
	doomed.Kill()

	r, lenient := shellUser(t, g.gateway, namespace), shellUser(t, g.gateway, namespace, "lenient")
	var required []*session
	for _, env := range protocols() {
		required = append(required, openShell(r, env, "before"))
	}
	optional := openShell(lenient, nil, "before")
	link.isolate()
	var outage sync.WaitGroup
	marker := filepath.Join(t.TempDir(), "ran")
	outage.Go(func() {
		if result := r.exec(protocols()["SPDY"], "touch "+marker); containing(result.Stderr, "must be recorded, and cannot be", "store failed") != nil {
			t.Errorf("a session without a store gave %+v", result)
		}
	})
	for _, shell := range append(required, optional) {
		fmt.Fprintln(shell.in, "during")
	}
	for _, shell := range required {
		rest, _ := io.ReadAll(shell.out)
		contains(t, string(rest), "must be recorded, and cannot be", "store failed")
	}
	equal(t, optional.line(t), "during")
	eventually(t, func() error {
		if failures := metric(t, g.ops, "gatehouse_recording_failures_total"); failures < 4 {
			return fmt.Errorf("%d failures", failures)
		}
		return nil
	})
	fmt.Fprintln(optional.in, "after")
	equal(t, optional.line(t), "after")
	outage.Wait()
	if _, err := os.Stat(marker); err == nil {
		t.Fatal("the command ran")
	}
	link.heal()
	eventually(t, func() error { return g.as(t, g.admin()).get(recordingsPath).expect(200) })
	for _, user := range []trial{early, r, lenient} {
		equal(t, g.lastRecording(t, user.account.name).Status.Incomplete != "", true)
	}
	played := g.admin().cli(t, "session", "play", name)
	equal(t, ok(t, played), "last-words\n")
	contains(t, played.Stderr, "incomplete", "the gateway stopped")
	doomed.startAgain(t)
}

func TestRecordingsSurviveAShutdownAndARestoreAndThenExpire(t *testing.T) {
	t.Parallel()
	namespace, prefix := shellNamespace(t), "/"+unique("recordings")
	g := startGateway(t, "recording: {rules: [{}]}", "--upstream-kubeconfig", enrolled)
	r := shellUser(t, g, namespace)
	openShell(r, nil, "kept")
	check(t, g.Stop())
	at, backup := site{dir: g.Dir}, filepath.Join(t.TempDir(), "backup")
	ok(t, at.run(t, "backup", backup))
	check(t, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"), []byte(onEtcd(theEtcd.Addr, prefix, "")+"recording: {retention: 1s, rules: [{}]}"), 0o600))
	ok(t, at.run(t, "restore", backup))
	g.startAgain(t)

	kept := g.lastRecording(t, r.account.name)
	equal(t, []string{kept.Status.Incomplete, g.cast(t, kept.Name)["o"]}, []string{"", "kept\n"})
	etcd := etcdClient(t)
	before := dump(t, etcd, prefix+"/recordings")
	g.as(t, r.account).awaitRight(namespace)
	shell := openShell(r, nil, "brief")
	equal(t, len(g.recordings(t, r.account.name)), 2)
	shell.in.Close()
	// Each keeps the retention that it was made with.
	eventually(t, func() error {
		if after := dump(t, etcd, prefix+"/recordings"); !maps.Equal(after, before) {
			return fmt.Errorf("the store has %s", strings.Join(slices.Sorted(maps.Keys(after)), " "))
		}
		return nil
	})
}
