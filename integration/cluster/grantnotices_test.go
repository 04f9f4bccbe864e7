package cluster

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestGrantsFollowTheConfigurationOnEveryReplicaAndAreTold(t *testing.T) {
	t.Parallel()
	chat, messages := StartMock(t), make(chan string, 100)
	var failed atomic.Bool
	chat.Answer(func(w http.ResponseWriter, r *http.Request) {
		if !failed.Swap(true) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		body, _ := io.ReadAll(r.Body)
		if r.URL.Path == "/hook/s3cr3t" {
			messages <- string(body)
		}
	})
	namespace := NewNamespace(t)
	config := OnEtcd(t, SharedEtcd(t).Addr, "/"+Unique("grants"), "") + fmt.Sprintf(`
grants:
  maxDuration: 2h
  roles: [view]
  onCall: [{groups: [pager], roles: [edit], namespaces: [%s], maxDuration: 30m}]
  webhook: {urlFile: %s, caFile: %s}
`, namespace, WriteFile(t, "url", []byte("\ufeff"+chat.URL+"/hook/s3cr3t\r\n")), WriteFile(t, "ca.crt", chat.CA.Pair.Cert))
	one := StartReplica(t, nil, config, "--upstream-kubeconfig", Enrolled(t))
	other := StartReplica(t, []*Replica{one}, config, "--upstream-kubeconfig", Enrolled(t))
	w := workplace{one.Gateway, namespace, one.NewAccount(t, "asker", "pager"), one.Admin()}
	told := func(phase v1.GrantPhase, parts ...string) (string, v1.Grant) {
		t.Helper()
		message := Decode[struct {
			Text  string
			Grant v1.Grant
		}](t, Receive(t, "a notice", messages))
		Equal(t, message.Grant.Status.Phase, phase)
		Contains(t, message.Text, parts...)
		return message.Text, message.Grant
	}

	offer := one.As(t, w.asker).Send("POST", "/gatehouse/apis/gatehouse.auth/v1/grantoffers", "{}").Is(t, 201)
	Equal(t, fmt.Sprint(Decode[v1.GrantOffer](t, offer.Body).Status), "{[default] [view] {2h0m0s} [edit] []}")
	for why, flags := range map[string][]string{
		"offers only":            {"--role", "edit"},
		"only the ClusterRoles":  {"--role", "Role/view"},
		"maxDuration is 2h":      {"--for", "3h"},
		"none of their groups":   {"--on-call", "--for", "1m"},
		"that role there":        {"--on-call", "--for", "1m", "--role", "edit", "-n", "default"},
		"at most 30m":            {"--on-call", "--role", "edit"},
		"without lasting rights": {"--on-call", "--for", "1m", "--role", "edit", "--lasting"},
	} {
		Fails(t, w.asker.CLI(t, w.request("view", flags...)...), why)
	}
	onCall := w.request("edit", "--on-call", "--for", "10m")
	Fails(t, one.NewAccount(t, "off-duty").CLI(t, onCall...), "none of their groups")

	waited := make(chan lab.Result, 1)
	go func() {
		waited <- w.asker.CLI(t, w.request("view", "--wait", "--reason", `<!channel> @here [a](https://example.com) & "Approved"`)...)
	}()
	text, asked := told(v1.GrantPending, w.asker.Name, "&lt;!channel&gt;", `&amp; \"Approved\"`, "gatehouse grant approve")
	Lacks(t, text, "<", "@here", "](")
	OK(t, w.approver.CLI(t, "grant", "deny", asked.Name, "--comment", "not today"))
	told(v1.GrantDenied, "system:admin", "not today")
	Fails(t, Receive(t, "the waiting request", waited), "denied", "not today")

	name := strings.TrimSpace(OK(t, w.asker.CLI(t, onCall...)))
	told(v1.GrantActive, "On call", "no approver", "a fault")
	open := LiveStreams{}
	open.Follow("watch", other.As(t, w.asker).AwaitRight(namespace).Stream(w.path("secrets?watch=1")).Body)
	Check(t, one.Stop())
	one.StartAgain(t)
	one.As(t, w.asker).Get(w.path("secrets")).Is(t, 200)
	open.AllOpen(t)
	OK(t, w.approver.CLI(t, "grant", "revoke", name))
	open.AllEnd(t)
	told(v1.GrantRevoked, name)

	name = w.ask(t, "view", "--for", "2s")
	told(v1.GrantPending, name)
	w.approve(t, name)
	// The leader tells of the end, and may be the other replica.
	var both string
	for range 2 {
		both += Receive(t, "a notice", messages)
	}
	Contains(t, both, "Active: the grant "+name, "Expired: the grant "+name)
	Lacks(t, one.Log()+other.Log(), "s3cr3t")
}
