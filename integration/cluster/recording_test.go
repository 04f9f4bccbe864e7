package cluster

import (
	"bytes"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorilla/websocket"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/remotecommand"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// shellUser is a new user who may exec in a namespace that has the pod "p", by way of the group "shells".
func shellUser(t *testing.T, g *Gateway, namespace string, groups ...string) trial {
	a := g.NewAccount(t, "user", append(groups, "shells")...)
	g.As(t, a).AwaitRight(namespace)
	return trial{T: t, Account: a, namespace: namespace}
}

func shellNamespace(t *testing.T) string {
	namespace := NewNamespace(t)
	AddPod(t, namespace, "echo first; exec sleep 100")
	Bind(t, namespace, "edit", Group("shells"))
	return namespace
}

func TestSessionsAreRecorded(t *testing.T) {
	t.Parallel()
	namespace := shellNamespace(t)
	g := StartGateway(t, fmt.Sprintf(`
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
`, WriteFile(t, "policy.yaml", []byte(AuditEverything)), SharedCluster(t).AdminKubeconfig, namespace))
	for name, run := range map[string]func(*testing.T, *Gateway, string){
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

func kubectlIsRecorded(r trial, g *Gateway, protocol string, env []string) {
	warning := fmt.Sprintf("Warning: your exec and attach sessions in namespace %q %s\n", r.namespace, ToldOfOutput)
	Equal(r, r.run("kubectl", nil, env, "exec", "p", "--", "sh",
		"-c", `printf '\342\202'; sleep 0.2; printf err >&2; sleep 0.2; printf '\254\377'; exit 7`),
		"€\xff"+warning+"errcommand terminated with exit code 7\nexit 7\n")
	r.used("exec", protocol)
	// It is whole as soon as kubectl has exited.
	cast := g.Cast(r, g.Recordings(r, r.Account.Name)[0].Name)
	Equal(r, strings.Replace(cast["o"], "err", "", 1), "€\ufffd")
	Contains(r, cast["o"]+cast["command"], "err", `sh -c 'printf '\''\342\202'\''; sleep`)
	last := g.LastRecording(r, r.Account.Name)
	Equal(r, []string{last.Status.Incomplete, last.Status.Container, last.Status.Session.Cluster, last.Status.Session.Action.Name},
		[]string{"", "c", "default", "p"})
	Equal(r, FindEvent(r, func() string { return g.AuditLog(r) }, last.Name,
		"ResponseComplete", "/exec").Annotations["gatehouse.auth/recording"], last.Name)

	hash := sum(r, Noise(64<<20))
	Contains(r, r.run("kubectl", Noise(64<<20), env, "exec", "-i", "p", "--", "sh", "-c", "sha256sum 2>/dev/null || shasum -a 256"),
		hash, "exit 0")
	cast = g.Cast(r, g.LastRecording(r, r.Account.Name).Name)
	Equal(r, []string{cast["o"], cast["i"]}, []string{hash + "  -\n", ""})

	Equal(r, r.run("kubectl", strings.NewReader("shout"), env, "attach", "-qi", "p"), "SHOUT"+warning+"exit 0\n")
	Equal(r, g.Cast(r, g.LastRecording(r, r.Account.Name).Name), map[string]string{"command": "", "o": "SHOUT"})

	data, inPod, back := Must(io.ReadAll(Noise(200<<10)))(r), Unique("copy"), filepath.Join(r.TempDir(), "back")
	Equal(r, r.run("kubectl", nil, env, "cp", WriteFile(r, "file", data), "p:"+inPod)+r.run("kubectl", nil, env, "cp", "p:"+inPod, back),
		strings.Repeat(warning+"exit 0\n", 2))
	Equal(r, ReadFile(r, back) == string(data), true)
	Equal(r, strings.Contains(g.Cast(r, g.LastRecording(r, r.Account.Name).Name)["o"], string(bytes.Runes(data))), true)
	Lacks(r, r.script("get pod p"), "Warning")
}

func recordingsAreRead(t *testing.T, g *Gateway, namespace string) {
	r, other, admin := shellUser(t, g, namespace), shellUser(t, g, namespace, "unwatched"), g.As(t, g.Admin())
	Equal(t, other.script("exec p -- echo private"), "private\nexit 0\n")
	Contains(t, r.script("exec absent -- true"), "not found")
	g.As(t, r.Account).Raw("GET /api/v1/namespaces/"+namespace+"/pods/absent/exec?stdout=1&command=true", Upgrade()...).Is(t, 404)
	Equal(t, len(g.Recordings(t, other.Account.Name))+len(g.Recordings(t, r.Account.Name)), 0)

	shell := r.start(nil, "exec", "-i", "p", "--", "cat")
	Contains(t, shell.line(t), ToldOfOutput)
	fmt.Fprint(shell.in, "\x1b]52;c;Y2xpcA==\a\x1b[31mhunter2\rhidden\n")
	shell.line(t)
	name := g.Sessions(t, r.Account.Name)[0].Name
	Eventually(t, func() error { return Containing(g.Cast(t, name)["o"], "hunter2") })
	Contains(t, OK(t, r.Own(t, "get", "recordings")), "NAME", "STATE", name, namespace+"/p", "open")
	admin.Send("DELETE", RecordingsPath+"/"+name, "").Is(t, 409, "session kill")
	OK(t, g.Admin().CLI(t, "session", "kill", name))
	Equal(t, g.LastRecording(t, r.Account.Name).Status.Incomplete, "")

	played := r.CLI(t, "session", "play", name)
	Equal(t, OK(t, played), "hunter2\nhidden\n")
	Contains(t, played.Stderr, r.Account.Name+": exec in default/"+namespace+"/p", "Command: cat")
	Fails(t, r.CLI(t, "session", "play", name, "--input"), "was not recorded")
	Fails(t, r.CLI(t, "session", "play", name, "--speed", "0"), "--speed must be")
	Contains(t, OK(t, r.CLI(t, "session", "recordings")), name, "complete")
	file := filepath.Join(t.TempDir(), "saved.cast")
	OK(t, r.CLI(t, "session", "save", name, file))
	Equal(t, ReadFile(t, file), OK(t, r.CLI(t, "session", "save", name, "-")))
	Equal(t, []int64{int64(Must(os.Stat(file))(t).Mode()), int64(len(ReadFile(t, file)))},
		[]int64{0o600, g.LastRecording(t, r.Account.Name).Status.Bytes})
	Fails(t, r.CLI(t, "session", "save", name, file), "exists")

	scoped := g.As(t, g.TokenFor(t, r.Account.Name, "--scope", "role:gatehouse:admin:*"))
	Contains(t, scoped.Get(RecordingsPath).Is(t, 200).Body, name)
	scoped.Get(RecordingsPath+"/"+name+"/cast").Is(t, 403, "scopes")
	g.As(t, g.TokenFor(t, r.Account.Name, "--scope", "role:gatehouse:admin:*:!")).Get(RecordingsPath+"/"+name+"/cast").Is(t, 200, "hunter2")

	stranger := g.As(t, other.Account)
	stranger.Get(RecordingsPath+"/"+name).Is(t, 404)
	stranger.Get(RecordingsPath+"/"+name+"/cast").Is(t, 404)
	Lacks(t, stranger.Get(RecordingsPath+"?fieldSelector=status.session.user%3D"+r.Account.Name).Is(t, 200).Body, name)
	g.As(t, r.Account).Send("DELETE", RecordingsPath+"/"+name, "").Is(t, 403)
	// One who gets the name later gets nothing of its past.
	OK(t, g.Admin().CLI(t, "user", "delete", r.Account.Name))
	heir := g.TokenFor(t, g.AddUser(t, r.Account.Name))
	Fails(t, heir.CLI(t, "session", "play", name), "not found")
	Lacks(t, g.As(t, heir).Get(RecordingsPath).Is(t, 200).Body, name)
	g.AllowOwn(t, other.Account, `{apiGroups: [gatehouse.auth], resources: [recordings], verbs: [get]}`)
	stranger.Get(RecordingsPath+"/"+name).Is(t, 200)
	stranger.Get(RecordingsPath+"/"+name+"/cast").Is(t, 404)

	g.AllowOwn(t, other.Account, `{apiGroups: [gatehouse.auth], resources: [recordings/cast], verbs: [get]}`)
	stranger.Get(RecordingsPath+"/"+name+"/cast").Is(t, 200, "hunter2")

	OK(t, g.Admin().Own(t, "delete", "recording", name, "--dry-run=server"))
	OK(t, g.Admin().Own(t, "delete", "recording", name))
	admin.Get(RecordingsPath+"/"+name+"/cast").Is(t, 404)
	FindEvent(t, func() string { return g.AuditLog(t) }, name+"/cast", `"code":404`, "system:admin")
	Lacks(t, g.AuditLog(t)+g.Log(), "hunter2")
}

func everySubprotocolIsRecorded(t *testing.T, g *Gateway, namespace string) {
	r := shellUser(t, g, namespace, "typists")
	config := r.Config(t, "")
	for _, version := range []string{
		"", "channel.k8s.io", "base64.channel.k8s.io", "v4.channel.k8s.io", "v4.base64.channel.k8s.io", "v5.channel.k8s.io",
	} {
		dialer := websocket.Dialer{
			TLSClientConfig: Must(rest.TLSConfigFor(config))(t), Subprotocols: strings.Fields(version), EnableCompression: true,
		}
		conn, res, err := dialer.DialContext(t.Context(), "wss://"+g.Addr+"/api/v1/namespaces/"+namespace+
			"/pods/p/exec?command=head&command=-n1&stdin=1&stdout=1&tty=1",
			http.Header{"Authorization": {"Bearer " + r.Token}, "Origin": {g.URL()}})
		Check(t, err)
		Contains(t, res.Header.Get("Warning"), ToldOfOutput, "what you type")
		for _, message := range []string{"\x04" + `{"Width":101,"Height":31}`, "\x00né\n"} {
			if strings.Contains(version, "base64") {
				message = string('0'+message[0]) + base64.StdEncoding.EncodeToString([]byte(message[1:]))
			}
			Check(t, conn.WriteMessage(websocket.BinaryMessage, []byte(message)))
		}
		var seen string
		for err == nil {
			var message []byte
			_, message, err = conn.ReadMessage()
			seen += string(message)
		}
		conn.Close()
		Contains(t, seen, map[bool]string{false: "\x01né\n", true: "1bsOpCg=="}[strings.Contains(version, "base64")])
		Equal(t, g.Cast(t, g.LastRecording(t, r.Account.Name).Name),
			map[string]string{"command": "head -n1", "r": "101x31", "i": "né\n", "o": "né\n"})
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

func terminalsAreRecorded(t *testing.T, g *Gateway, namespace string) {
	for groups, input := range map[string]string{"typists": "pass\x7fword\n", "others": ""} {
		r := shellUser(t, g, namespace, groups)
		config := r.Config(t, "")
		address := config.Host + "/api/v1/namespaces/" + namespace +
			"/pods/p/exec?command=sh&command=-c&command=read+x%3Becho+welcome&stdin=1&stdout=1&tty=1"
		for _, executor := range []remotecommand.Executor{
			Must(remotecommand.NewWebSocketExecutor(config, "GET", address))(t),
			Must(remotecommand.NewSPDYExecutor(config, "POST", Must(url.Parse(address))(t)))(t),
		} {
			stdin, keys := io.Pipe()
			var screen strings.Builder
			Check(t, executor.StreamWithContext(t.Context(), remotecommand.StreamOptions{
				Stdin: stdin, Stdout: &screen, Tty: true, TerminalSizeQueue: &resizes{
					[]remotecommand.TerminalSize{{Width: 120, Height: 40}, {Width: 90, Height: 20}},
					func() { io.WriteString(keys, "pass\x7fword\n"); keys.Close() },
				},
			}))
			last := g.LastRecording(t, r.Account.Name)
			cast := g.Cast(t, last.Name)
			Equal(t, []string{screen.String(), cast["o"], cast["r"], cast["i"]}, []string{"welcome\n", "welcome\n", "120x40 90x20", input})
			Equal(t, last.Status.Input, input != "")
			if input != "" {
				Equal(t, OK(t, r.CLI(t, "session", "play", last.Name, "--input")), `pass\x7fword`+"\n")
			}
		}
	}
}

func noRouteEscapesRecording(t *testing.T, g *Gateway, namespace string) {
	team := Unique("team")
	r, free := shellUser(t, g, namespace, team), shellUser(t, g, namespace, team, "unwatched")
	Allow(t, Group(team), `{apiGroups: [""], resources: [nodes/proxy, users, groups], verbs: [get, create, impersonate]}`)
	c, kubelet := g.As(t, r.Account), "/api/v1/nodes/"+NodeName+"/proxy"
	Eventually(t, func() error { return c.Get(kubelet + "/healthz").Expect(200) })
	exec := kubelet + "/exec/" + namespace + "/p/c"
	c.Raw("GET "+exec, Upgrade()...).Is(t, 403, r.Account.Name, "must be recorded")
	c.Raw("POST "+exec, SPDY()...).Is(t, 403, "must be recorded")
	c.Send("POST", kubelet+"/run/"+namespace+"/p/c?cmd=true", "").Is(t, 403, "must be recorded")
	Contains(t, g.As(t, free.Account).Raw("GET "+exec, Upgrade()...).Body, "at least 1 of stdin") // These are the kubelet's words.

	unrecorded := free.start(nil, "exec", "-i", "p", "--", "cat")
	fmt.Fprintln(unrecorded.in, "exempt")
	Equal(t, unrecorded.line(t), "exempt")
	OK(t, g.Admin().Own(t, "patch", "user", free.Account.Name, "--type=merge", "-p", `{"spec":{"groups":["shells"]}}`))
	FindEvent(t, func() string { return g.AuditLog(t) }, "gatehouse.auth/closed", free.Account.Name, "must now be recorded")

	Contains(t, r.script("exec p --as nobody --as-group shells --as-group unwatched -- echo masked"), ToldOfOutput, "exit 0")
	last := g.LastRecording(t, r.Account.Name)
	Equal(t, []string{last.Status.Session.ImpersonatedUser, g.Cast(t, last.Name)["o"]}, []string{"nobody", "masked\n"})

	g.AllowOwn(t, r.Account, `{apiGroups: [""], resources: [pods, pods/exec], verbs: [get, create]}`)
	Contains(t, r.script("exec p --server "+g.URL()+"/services/builds -- echo served"), ToldOfOutput, "exit 0")
	last = g.LastRecording(t, r.Account.Name)
	Equal(t, []string{last.Status.Session.Cluster, last.Status.Session.Service, g.Cast(t, last.Name)["o"]},
		[]string{"default", "builds", "served\n"})

	// Kubernetes would take the second fragment for a line of input, and a browser for more of the first.
	typist := shellUser(t, g, namespace, "typists")
	w := g.As(t, typist.Account).Dial()
	w.Ask("GET /api/v1/namespaces/"+namespace+"/pods/p/exec?command=cat&stdin=1&stdout=1",
		Upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...).Is(t, 101)
	io.WriteString(w, "\x02\x81\x00\x00\x00\x00\x09"+"\x80\x87\x00\x00\x00\x00\x00unseen")
	seen, _ := io.ReadAll(w.Reader)
	Contains(t, string(seen), "must be recorded", "fragments")
	Lacks(t, string(seen), "unseen")
	Contains(t, g.LastRecording(t, typist.Account.Name).Status.Incomplete, "was ended", "fragments")
}

func TestAnOnCallSessionIsRecordedWithNoRule(t *testing.T) {
	t.Parallel()
	namespace := shellNamespace(t)
	g := StartGateway(t, fmt.Sprintf(`
authentication: {clientCAFiles: [%s]}
grants: {onCall: [{groups: [shells], roles: [edit]}]}
services: [{name: builds, component: builder}]
clusters:
- kubeconfig: %s
  components: [{name: builder, rules: [{apiGroups: [""], resources: [pods, pods/exec], verbs: [get, create]}]}]
`, WriteFile(t, "ca.crt", PartnerCA(t).Pair.Cert), SharedCluster(t).AdminKubeconfig))
	r := shellUser(t, g, namespace)
	Equal(t, r.script("exec p -- echo off duty"), "off duty\nexit 0\n")
	Equal(t, len(g.Recordings(t, r.Account.Name)), 0)

	grant := strings.TrimSpace(OK(t, r.CLI(t, "grant", "request", "--on-call",
		"--role", "edit", "-n", namespace, "--for", "10m", "--reason", "an outage")))
	Contains(t, r.script("exec p -- echo on duty"), ToldOfOutput, "exit 0")
	last := g.LastRecording(t, r.Account.Name)
	Equal(t, append(last.Status.Grants, g.Cast(t, last.Name)["o"]), []string{grant, "on duty\n"})

	g.AllowOwn(t, r.Account, `{apiGroups: [""], resources: [pods, pods/exec], verbs: [get, create]}`)
	Contains(t, r.script("exec p --server "+g.URL()+"/services/builds -- echo served"), ToldOfOutput, "exit 0")
	Equal(t, g.Cast(t, g.LastRecording(t, r.Account.Name).Name)["o"], "served\n")

	unbound := g.WithCert(t, Must(PartnerCA(t).Client(r.Account.Name, "shells"))(t))
	Contains(t, unbound.Raw("GET /api/v1/namespaces/"+namespace+"/pods/p/exec?stdout=1&command=true", Upgrade()...).
		Is(t, 101).Header.Get("Warning"), ToldOfOutput)
}

func TestARuleThatIsAddedEndsTheShellsThatItWouldRecord(t *testing.T) {
	t.Parallel()
	selected, spared, cluster := shellNamespace(t), shellNamespace(t), "clusters: [{kubeconfig: "+Enrolled(t)+"}]\n"
	g := StartReplica(t, nil, cluster)
	c := g.As(t, shellUser(t, g.Gateway, selected).Account).AwaitRight(spared)
	shells, others := OpenStreams(c, selected), OpenStreams(c, spared)
	for _, kind := range []string{"watch", "websocket watch", "log", "port-forward"} {
		others[kind+" where the rule holds"] = shells[kind]
		delete(shells, kind)
	}
	g.Rewrite(t, "OPS\n"+cluster+"recording: {rules: [{namespaces: ["+selected+"]}]}", Reloaded)
	shells.AllEnd(t)
	others.AllOpen(t)
}

func (r trial) exec(env []string, command string) lab.Result {
	return Lab(r).Run(r.Context(), lab.Command{
		Name: "kubectl", Args: []string{"-n", r.namespace, "exec", "p", "--", "sh", "-c", command},
		Env: append(env, "KUBECONFIG="+r.Kubeconfig),
	})
}

func aFloodEscapesNoRecording(t *testing.T, g *Gateway, namespace string, env []string) {
	const flood = "yes 0123456789abcde | head -c 1200000; echo the end"
	r := shellUser(t, g, namespace)
	result := r.exec(env, flood)
	Fails(t, result, "must be recorded, and cannot be", "maxSessionMiB")
	last := g.LastRecording(t, r.Account.Name)
	Contains(t, last.Status.Incomplete, "was ended", "maxSessionMiB")
	if recorded := g.Cast(t, last.Name)["o"]; !strings.HasPrefix(recorded, result.Stdout) ||
		len(recorded) < 1<<19 || last.Status.Bytes > 1<<20 {
		t.Fatalf("the user saw %d bytes; %d are recorded, in %d", len(result.Stdout), len(recorded), last.Status.Bytes)
	}
	FindEvent(t, func() string { return g.AuditLog(t) }, last.Name, "gatehouse.auth/recording-failed", "gatehouse.auth/closed")
	Contains(t, r.CLI(t, "session", "play", last.Name).Stderr, "incomplete")

	r = shellUser(t, g, namespace, "lenient")
	Equal(t, OK(t, r.exec(env, flood)) == strings.Repeat("0123456789abcde\n", 1200000/16)+"the end\n", true)
	Contains(t, g.LastRecording(t, r.Account.Name).Status.Incomplete, "went on unrecorded")
}

func aFloodFillsOnlyItsUsersShare(t *testing.T, g *Gateway, namespace string) {
	r, other := shellUser(t, g, namespace), shellUser(t, g, namespace)
	OK(t, other.exec(nil, "echo earlier"))
	marker := filepath.Join(t.TempDir(), "ran")
	// The last sessions are cut short, until there is no room even to begin.
	Eventually(t, func() error {
		os.Remove(marker)
		result := r.exec(nil, "touch "+marker+"; head -c 600000 /dev/urandom | base64")
		if _, err := os.Stat(marker); err == nil {
			return errors.New("the command ran")
		}
		return Containing(result.Stderr, "must be recorded, and cannot be", "maxUserMiB")
	})
	all := g.Recordings(t, r.Account.Name)
	Equal(t, all[len(all)-1].Status.Incomplete, "")
	Equal(t, g.Cast(t, g.LastRecording(t, other.Account.Name).Name)["o"], "earlier\n")
	Equal(t, OK(t, other.exec(nil, "echo later")), "later\n")
	OK(t, g.Admin().Own(t, "delete", "recording", all[len(all)-1].Name))
	Equal(t, OK(t, r.exec(nil, "echo again")), "again\n")
}
