package integration

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/gorilla/websocket"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const (
	recordingsPath = ownPath + "recordings"
	toldOfOutput   = "are recorded: what they print"
)

// recordings returns a user's, the newest first.
func (g *gateway) recordings(t testing.TB, name string) []v1.Recording {
	t.Helper()
	return decode[v1.RecordingList](t, g.as(t, g.admin()).get(recordingsPath+"?fieldSelector=status.session.user%3D"+url.QueryEscape(name)).is(t, 200).body).Items
}

// lastRecording waits for a user's newest one to end.
func (g *gateway) lastRecording(t testing.TB, name string) (last v1.Recording) {
	t.Helper()
	eventually(t, func() error {
		all := g.recordings(t, name)
		if len(all) == 0 || all[0].Status.EndedAt.IsZero() {
			return fmt.Errorf("the last recording has not ended: %+v", all)
		}
		last = all[0]
		return nil
	})
	return last
}

// cast reads a recording strictly, and returns its events' texts by kind, and its command.
func (g *gateway) cast(t testing.TB, name string) map[string]string {
	t.Helper()
	got := g.as(t, g.admin()).get(recordingsPath+"/"+name+"/cast", "Accept: application/x-asciicast").is(t, 200)
	equal(t, got.header.Get("Content-Type"), "application/x-asciicast")
	first, rest, _ := strings.Cut(got.body, "\n")
	header := decode[struct {
		Version, Width, Height, Timestamp int
		Title, Command                    string
		Env                               map[string]string
	}](t, first)
	equal(t, []bool{header.Version == 2, header.Width > 0, header.Height > 0, utf8.ValidString(got.body)}, []bool{true, true, true, true})
	parts, before := map[string][]string{"command": {header.Command}}, 0.0
	for line := range strings.Lines(rest) {
		var at float64
		var kind, text string
		if err := json.Unmarshal([]byte(line), &[]any{&at, &kind, &text}); err != nil || at < before {
			t.Fatalf("%q after %v: %v", line, before, err)
		}
		parts[kind], before = append(parts[kind], text), at
	}
	texts := map[string]string{}
	for kind := range parts {
		texts[kind] = strings.Join(parts[kind], map[string]string{"r": " "}[kind])
	}
	return texts
}

// shellUser is a new user who may exec in a namespace that has the pod "p", by way of the group "shells".
func shellUser(t *testing.T, g *gateway, namespace string, groups ...string) trial {
	a := g.newAccount(t, "user", append(groups, "shells")...)
	g.as(t, a).awaitRight(namespace)
	return trial{T: t, account: a, namespace: namespace}
}

func shellNamespace(t *testing.T) string {
	namespace := newNamespace(t)
	addPod(t, namespace, "echo first; exec sleep 100")
	bind(t, namespace, "edit", group("shells"))
	return namespace
}

func TestSessionsAreRecorded(t *testing.T) {
	t.Parallel()
	namespace := shellNamespace(t)
	g := startGateway(t, fmt.Sprintf(`
audit: {path: audit.log, policyFile: %s}
services: [{name: builds, component: builder}]
clusters:
- kubeconfig: %s
  components: [{name: builder, rules: [{apiGroups: [""], resources: [pods, pods/exec], verbs: [get, create]}]}]
recording:
  maxSessionMiB: 1
  maxUserMiB: 2
  rules:
  - {clusters: [default], namespaces: [%s], groups: [shells], exceptGroups: [unwatched, lenient]}
  - {groups: [typists], input: true}
  - {groups: [lenient], required: false}
`, writeFile(t, "policy.yaml", []byte(auditEverything)), theCluster.AdminKubeconfig, namespace))
	for name, run := range map[string]func(*testing.T, *gateway, string){
		"and are read by their users and auditors alone": recordingsAreRead,
		"on every subprotocol":                           everySubprotocolIsRecorded,
		"with resizes and input if asked":                terminalsAreRecorded,
		"or refused on every route":                      noRouteEscapesRecording,
		"within a user's share":                          aFloodFillsOnlyItsUsersShare,
	} {
		t.Run(name, func(t *testing.T) { run(t, g, namespace) })
	}
	for protocol, env := range protocols() {
		t.Run("with kubectl over "+protocol, func(t *testing.T) { kubectlIsRecorded(shellUser(t, g, namespace), g, protocol, env) })
		t.Run("up to their size over "+protocol, func(t *testing.T) { aFloodEscapesNoRecording(t, g, namespace, env) })
	}
}

func kubectlIsRecorded(r trial, g *gateway, protocol string, env []string) {
	warning := fmt.Sprintf("Warning: your exec and attach sessions in namespace %q %s\n", r.namespace, toldOfOutput)
	equal(r, r.run("kubectl", nil, env, "exec", "p", "--", "sh", "-c", `printf '\342\202'; sleep 0.2; printf err >&2; sleep 0.2; printf '\254\377'; exit 7`),
		"€\xff"+warning+"errcommand terminated with exit code 7\nexit 7\n")
	r.used("exec", protocol)
	// It is whole as soon as kubectl has exited.
	cast := g.cast(r, g.recordings(r, r.account.name)[0].Name)
	equal(r, strings.Replace(cast["o"], "err", "", 1), "€\ufffd")
	contains(r, cast["o"]+cast["command"], "err", `sh -c 'printf '\''\342\202'\''; sleep`)
	last := g.lastRecording(r, r.account.name)
	equal(r, []string{last.Status.Incomplete, last.Status.Container, last.Status.Session.Cluster, last.Status.Session.Action.Name}, []string{"", "c", "default", "p"})
	equal(r, findEvent(r, func() string { return g.auditLog(r) }, last.Name, "ResponseComplete", "/exec").Annotations["gatehouse.auth/recording"], last.Name)

	hash := sum(r, noise(64<<20))
	contains(r, r.run("kubectl", noise(64<<20), env, "exec", "-i", "p", "--", "sh", "-c", "sha256sum 2>/dev/null || shasum -a 256"), hash, "exit 0")
	cast = g.cast(r, g.lastRecording(r, r.account.name).Name)
	equal(r, []string{cast["o"], cast["i"]}, []string{hash + "  -\n", ""})

	equal(r, r.run("kubectl", strings.NewReader("shout"), env, "attach", "-qi", "p"), "SHOUT"+warning+"exit 0\n")
	equal(r, g.cast(r, g.lastRecording(r, r.account.name).Name), map[string]string{"command": "", "o": "SHOUT"})

	data, inPod, back := must(io.ReadAll(noise(200<<10)))(r), unique("copy"), filepath.Join(r.TempDir(), "back")
	equal(r, r.run("kubectl", nil, env, "cp", writeFile(r, "file", data), "p:"+inPod)+r.run("kubectl", nil, env, "cp", "p:"+inPod, back), strings.Repeat(warning+"exit 0\n", 2))
	equal(r, readFile(r, back) == string(data), true)
	equal(r, strings.Contains(g.cast(r, g.lastRecording(r, r.account.name).Name)["o"], string(bytes.Runes(data))), true)
	lacks(r, r.script("get pod p"), "Warning")
}

func recordingsAreRead(t *testing.T, g *gateway, namespace string) {
	r, other, admin := shellUser(t, g, namespace), shellUser(t, g, namespace, "unwatched"), g.as(t, g.admin())
	equal(t, other.script("exec p -- echo private"), "private\nexit 0\n")
	contains(t, r.script("exec absent -- true"), "not found")
	g.as(t, r.account).raw("GET /api/v1/namespaces/"+namespace+"/pods/absent/exec?stdout=1&command=true", upgrade()...).is(t, 404)
	equal(t, len(g.recordings(t, other.account.name))+len(g.recordings(t, r.account.name)), 0)

	shell := r.start(nil, "exec", "-i", "p", "--", "cat")
	contains(t, shell.line(t), toldOfOutput)
	fmt.Fprint(shell.in, "\x1b]52;c;Y2xpcA==\a\x1b[31mhunter2\rhidden\n")
	shell.line(t)
	name := g.sessions(t, r.account.name)[0].Name
	eventually(t, func() error { return containing(g.cast(t, name)["o"], "hunter2") })
	contains(t, ok(t, r.own(t, "get", "recordings")), "NAME", "STATE", name, namespace+"/p", "open")
	admin.send("DELETE", recordingsPath+"/"+name, "").is(t, 409, "session kill")
	ok(t, g.admin().cli(t, "session", "kill", name))
	equal(t, g.lastRecording(t, r.account.name).Status.Incomplete, "")

	played := r.cli(t, "session", "play", name)
	equal(t, ok(t, played), "hunter2\nhidden\n")
	contains(t, played.Stderr, r.account.name+": exec in default/"+namespace+"/p", "Command: cat")
	fails(t, r.cli(t, "session", "play", name, "--input"), "was not recorded")
	fails(t, r.cli(t, "session", "play", name, "--speed", "0"), "--speed must be")
	contains(t, ok(t, r.cli(t, "session", "recordings")), name, "complete")
	file := filepath.Join(t.TempDir(), "saved.cast")
	ok(t, r.cli(t, "session", "save", name, file))
	equal(t, readFile(t, file), ok(t, r.cli(t, "session", "save", name, "-")))
	equal(t, []int64{int64(must(os.Stat(file))(t).Mode()), int64(len(readFile(t, file)))}, []int64{0o600, g.lastRecording(t, r.account.name).Status.Bytes})
	fails(t, r.cli(t, "session", "save", name, file), "exists")

	scoped := g.as(t, g.tokenFor(t, r.account.name, "--scope", "role:gatehouse:admin:*"))
	contains(t, scoped.get(recordingsPath).is(t, 200).body, name)
	scoped.get(recordingsPath+"/"+name+"/cast").is(t, 403, "scopes")
	g.as(t, g.tokenFor(t, r.account.name, "--scope", "role:gatehouse:admin:*:!")).get(recordingsPath+"/"+name+"/cast").is(t, 200, "hunter2")

	stranger := g.as(t, other.account)
	stranger.get(recordingsPath+"/"+name).is(t, 404)
	stranger.get(recordingsPath+"/"+name+"/cast").is(t, 404)
	lacks(t, stranger.get(recordingsPath+"?fieldSelector=status.session.user%3D"+r.account.name).is(t, 200).body, name)
	g.as(t, r.account).send("DELETE", recordingsPath+"/"+name, "").is(t, 403)
	// One who gets the name later gets nothing of its past.
	ok(t, g.admin().cli(t, "user", "delete", r.account.name))
	heir := g.tokenFor(t, g.addUser(t, r.account.name))
	fails(t, heir.cli(t, "session", "play", name), "not found")
	lacks(t, g.as(t, heir).get(recordingsPath).is(t, 200).body, name)
	g.allowOwn(t, other.account, `{apiGroups: [gatehouse.auth], resources: [recordings], verbs: [get]}`)
	stranger.get(recordingsPath+"/"+name).is(t, 200)
	stranger.get(recordingsPath+"/"+name+"/cast").is(t, 404)

	g.allowOwn(t, other.account, `{apiGroups: [gatehouse.auth], resources: [recordings/cast], verbs: [get]}`)
	stranger.get(recordingsPath+"/"+name+"/cast").is(t, 200, "hunter2")

	ok(t, g.admin().own(t, "delete", "recording", name, "--dry-run=server"))
	ok(t, g.admin().own(t, "delete", "recording", name))
	admin.get(recordingsPath+"/"+name+"/cast").is(t, 404)
	findEvent(t, func() string { return g.auditLog(t) }, name+"/cast", `"code":404`, "system:admin")
	lacks(t, g.auditLog(t)+g.Log(), "hunter2")
}

func everySubprotocolIsRecorded(t *testing.T, g *gateway, namespace string) {
	r := shellUser(t, g, namespace, "typists")
	config := r.config(t, "")
	for _, version := range []string{"", "channel.k8s.io", "base64.channel.k8s.io", "v4.channel.k8s.io", "v4.base64.channel.k8s.io", "v5.channel.k8s.io"} {
		dialer := websocket.Dialer{TLSClientConfig: must(rest.TLSConfigFor(config))(t), Subprotocols: strings.Fields(version), EnableCompression: true}
		conn, res, err := dialer.DialContext(t.Context(), "wss://"+g.Addr+"/api/v1/namespaces/"+namespace+"/pods/p/exec?command=head&command=-n1&stdin=1&stdout=1&tty=1",
			http.Header{"Authorization": {"Bearer " + r.token}, "Origin": {g.URL()}})
		check(t, err)
		contains(t, res.Header.Get("Warning"), toldOfOutput, "what you type")
		for _, message := range []string{"\x04" + `{"Width":101,"Height":31}`, "\x00né\n"} {
			if strings.Contains(version, "base64") {
				message = string('0'+message[0]) + base64.StdEncoding.EncodeToString([]byte(message[1:]))
			}
			check(t, conn.WriteMessage(websocket.BinaryMessage, []byte(message)))
		}
		var seen string
		for err == nil {
			var message []byte
			_, message, err = conn.ReadMessage()
			seen += string(message)
		}
		conn.Close()
		contains(t, seen, map[bool]string{false: "\x01né\n", true: "1bsOpCg=="}[strings.Contains(version, "base64")])
		equal(t, g.cast(t, g.lastRecording(t, r.account.name).Name), map[string]string{"command": "head -n1", "r": "101x31", "i": "né\n", "o": "né\n"})
	}
}

// resizes gives its sizes, and then calls done.
type resizes struct {
	sizes []remotecommand.TerminalSize
	done  func()
}

func (q *resizes) Next() (size *remotecommand.TerminalSize) {
	if len(q.sizes) == 0 {
		go q.done()
		return nil
	}
	size, q.sizes = &q.sizes[0], q.sizes[1:]
	return size
}

func terminalsAreRecorded(t *testing.T, g *gateway, namespace string) {
	for groups, input := range map[string]string{"typists": "pass\x7fword\n", "others": ""} {
		r := shellUser(t, g, namespace, groups)
		config := r.config(t, "")
		address := config.Host + "/api/v1/namespaces/" + namespace + "/pods/p/exec?command=sh&command=-c&command=read+x%3Becho+welcome&stdin=1&stdout=1&tty=1"
		for _, executor := range []remotecommand.Executor{
			must(remotecommand.NewWebSocketExecutor(config, "GET", address))(t), must(remotecommand.NewSPDYExecutor(config, "POST", must(url.Parse(address))(t)))(t),
		} {
			stdin, keys := io.Pipe()
			var screen strings.Builder
			check(t, executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{Stdin: stdin, Stdout: &screen, Tty: true, TerminalSizeQueue: &resizes{
				[]remotecommand.TerminalSize{{Width: 120, Height: 40}, {Width: 90, Height: 20}}, func() { io.WriteString(keys, "pass\x7fword\n"); keys.Close() },
			}}))
			last := g.lastRecording(t, r.account.name)
			cast := g.cast(t, last.Name)
			equal(t, []string{screen.String(), cast["o"], cast["r"], cast["i"]}, []string{"welcome\n", "welcome\n", "120x40 90x20", input})
			if equal(t, last.Status.Input, input != ""); input != "" {
				equal(t, ok(t, r.cli(t, "session", "play", last.Name, "--input")), `pass\x7fword`+"\n")
			}
		}
	}
}

func noRouteEscapesRecording(t *testing.T, g *gateway, namespace string) {
	team := unique("team")
	r, free := shellUser(t, g, namespace, team), shellUser(t, g, namespace, team, "unwatched")
	allow(t, group(team), `{apiGroups: [""], resources: [nodes/proxy, users, groups], verbs: [get, create, impersonate]}`)
	c, kubelet := g.as(t, r.account), "/api/v1/nodes/"+nodeName+"/proxy"
	eventually(t, func() error { return c.get(kubelet + "/healthz").expect(200) })
	exec := kubelet + "/exec/" + namespace + "/p/c"
	c.raw("GET "+exec, upgrade()...).is(t, 403, r.account.name, "must be recorded")
	c.raw("POST "+exec, spdy()...).is(t, 403, "must be recorded")
	c.send("POST", kubelet+"/run/"+namespace+"/p/c?cmd=true", "").is(t, 403, "must be recorded")
	contains(t, g.as(t, free.account).raw("GET "+exec, upgrade()...).body, "at least 1 of stdin") // These are the kubelet's words.

	unrecorded := free.start(nil, "exec", "-i", "p", "--", "cat")
	fmt.Fprintln(unrecorded.in, "exempt")
	equal(t, unrecorded.line(t), "exempt")
	ok(t, g.admin().own(t, "patch", "user", free.account.name, "--type=merge", "-p", `{"spec":{"groups":["shells"]}}`))
	findEvent(t, func() string { return g.auditLog(t) }, "gatehouse.auth/closed", free.account.name, "must now be recorded")

	contains(t, r.script("exec p --as nobody --as-group shells --as-group unwatched -- echo masked"), toldOfOutput, "exit 0")
	last := g.lastRecording(t, r.account.name)
	equal(t, []string{last.Status.Session.ImpersonatedUser, g.cast(t, last.Name)["o"]}, []string{"nobody", "masked\n"})

	g.allowOwn(t, r.account, `{apiGroups: [""], resources: [pods, pods/exec], verbs: [get, create]}`)
	contains(t, r.script("exec p --server "+g.URL()+"/services/builds -- echo served"), toldOfOutput, "exit 0")
	last = g.lastRecording(t, r.account.name)
	equal(t, []string{last.Status.Session.Cluster, last.Status.Session.Service, g.cast(t, last.Name)["o"]}, []string{"default", "builds", "served\n"})

	// Kubernetes would take the second fragment for a line of input, and a browser for more of the first.
	typist := shellUser(t, g, namespace, "typists")
	w := g.as(t, typist.account).dial()
	w.ask("GET /api/v1/namespaces/"+namespace+"/pods/p/exec?command=cat&stdin=1&stdout=1", upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...).is(t, 101)
	io.WriteString(w, "\x02\x81\x00\x00\x00\x00\x09"+"\x80\x87\x00\x00\x00\x00\x00unseen")
	seen, _ := io.ReadAll(w.reader)
	contains(t, string(seen), "must be recorded", "fragments")
	lacks(t, string(seen), "unseen")
	contains(t, g.lastRecording(t, typist.account.name).Status.Incomplete, "was ended", "fragments")
}

func TestAnOnCallSessionIsRecordedWithNoRule(t *testing.T) {
	t.Parallel()
	namespace := shellNamespace(t)
	g := startGateway(t, fmt.Sprintf(`
authentication: {clientCAFiles: [%s]}
grants: {onCall: [{groups: [shells], roles: [edit]}]}
services: [{name: builds, component: builder}]
clusters:
- kubeconfig: %s
  components: [{name: builder, rules: [{apiGroups: [""], resources: [pods, pods/exec], verbs: [get, create]}]}]
`, writeFile(t, "ca.crt", partnerCA.Pair.Cert), theCluster.AdminKubeconfig))
	r := shellUser(t, g, namespace)
	equal(t, r.script("exec p -- echo off duty"), "off duty\nexit 0\n")
	equal(t, len(g.recordings(t, r.account.name)), 0)

	grant := strings.TrimSpace(ok(t, r.cli(t, "grant", "request", "--on-call", "--role", "edit", "-n", namespace, "--for", "10m", "--reason", "an outage")))
	contains(t, r.script("exec p -- echo on duty"), toldOfOutput, "exit 0")
	last := g.lastRecording(t, r.account.name)
	equal(t, append(last.Status.Grants, g.cast(t, last.Name)["o"]), []string{grant, "on duty\n"})

	g.allowOwn(t, r.account, `{apiGroups: [""], resources: [pods, pods/exec], verbs: [get, create]}`)
	contains(t, r.script("exec p --server "+g.URL()+"/services/builds -- echo served"), toldOfOutput, "exit 0")
	equal(t, g.cast(t, g.lastRecording(t, r.account.name).Name)["o"], "served\n")

	unbound := g.withCert(t, must(partnerCA.Client(r.account.name, "shells"))(t))
	contains(t, unbound.raw("GET /api/v1/namespaces/"+namespace+"/pods/p/exec?stdout=1&command=true", upgrade()...).is(t, 101).header.Get("Warning"), toldOfOutput)
}

func TestARuleThatIsAddedEndsTheShellsThatItWouldRecord(t *testing.T) {
	t.Parallel()
	selected, spared, cluster := shellNamespace(t), shellNamespace(t), "clusters: [{kubeconfig: "+enrolled+"}]\n"
	g := startReplica(t, nil, cluster)
	c := g.as(t, shellUser(t, g.gateway, selected).account).awaitRight(spared)
	shells, others := openStreams(c, selected), openStreams(c, spared)
	for _, kind := range []string{"watch", "websocket watch", "log", "port-forward"} {
		others[kind+" where the rule holds"] = shells[kind]
		delete(shells, kind)
	}
	g.rewrite(t, "OPS\n"+cluster+"recording: {rules: [{namespaces: ["+selected+"]}]}", reloaded)
	shells.allEnd(t)
	others.allOpen(t)
}

func (r trial) exec(env []string, command string) lab.Result {
	return theLab.Run(r.Context(), lab.Command{
		Name: "kubectl", Args: []string{"-n", r.namespace, "exec", "p", "--", "sh", "-c", command}, Env: append(env, "KUBECONFIG="+r.kubeconfig),
	})
}

func aFloodEscapesNoRecording(t *testing.T, g *gateway, namespace string, env []string) {
	const flood = "yes 0123456789abcde | head -c 1200000; echo the end"
	r := shellUser(t, g, namespace)
	result := r.exec(env, flood)
	fails(t, result, "must be recorded, and cannot be", "maxSessionMiB")
	last := g.lastRecording(t, r.account.name)
	contains(t, last.Status.Incomplete, "was ended", "maxSessionMiB")
	if recorded := g.cast(t, last.Name)["o"]; !strings.HasPrefix(recorded, result.Stdout) || len(recorded) < 1<<19 || last.Status.Bytes > 1<<20 {
		t.Fatalf("the user saw %d bytes; %d are recorded, in %d", len(result.Stdout), len(recorded), last.Status.Bytes)
	}
	findEvent(t, func() string { return g.auditLog(t) }, last.Name, "gatehouse.auth/recording-failed", "gatehouse.auth/closed")
	contains(t, r.cli(t, "session", "play", last.Name).Stderr, "incomplete")

	r = shellUser(t, g, namespace, "lenient")
	equal(t, ok(t, r.exec(env, flood)) == strings.Repeat("0123456789abcde\n", 1200000/16)+"the end\n", true)
	contains(t, g.lastRecording(t, r.account.name).Status.Incomplete, "went on unrecorded")
}

func aFloodFillsOnlyItsUsersShare(t *testing.T, g *gateway, namespace string) {
	r, other := shellUser(t, g, namespace), shellUser(t, g, namespace)
	ok(t, other.exec(nil, "echo earlier"))
	marker := filepath.Join(t.TempDir(), "ran")
	// The last sessions are cut short, until there is no room even to begin.
	eventually(t, func() error {
		os.Remove(marker)
		result := r.exec(nil, "touch "+marker+"; head -c 600000 /dev/urandom | base64")
		if _, err := os.Stat(marker); err == nil {
			return errors.New("the command ran")
		}
		return containing(result.Stderr, "must be recorded, and cannot be", "maxUserMiB")
	})
	all := g.recordings(t, r.account.name)
	equal(t, all[len(all)-1].Status.Incomplete, "")
	equal(t, g.cast(t, g.lastRecording(t, other.account.name).Name)["o"], "earlier\n")
	equal(t, ok(t, other.exec(nil, "echo later")), "later\n")
	ok(t, g.admin().own(t, "delete", "recording", all[len(all)-1].Name))
	equal(t, ok(t, r.exec(nil, "echo again")), "again\n")
}
