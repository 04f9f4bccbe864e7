package integration

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestGrantsFollowTheConfigurationOnEveryReplicaAndAreTold(t *testing.T) {
	t.Parallel()
	chat, messages := startMock(t), make(chan string, 100)
	var failed atomic.Bool
	chat.answer(func(w http.ResponseWriter, r *http.Request) {
		if !failed.Swap(true) {
			w.WriteHeader(http.StatusServiceUnavailable)
		} else if body, _ := io.ReadAll(r.Body); r.URL.Path == "/hook/s3cr3t" {
			messages <- string(body)
		}
	})
	namespace := newNamespace(t)
	config := onEtcd(theEtcd.Addr, "/"+unique("grants"), "") + fmt.Sprintf(`
grants:
  maxDuration: 2h
  roles: [view]
  onCall: [{groups: [pager], roles: [edit], namespaces: [%s], maxDuration: 30m}]
  webhook: {urlFile: %s, caFile: %s}
`, namespace, writeFile(t, "url", []byte("\ufeff"+chat.URL+"/hook/s3cr3t\r\n")), writeFile(t, "ca.crt", chat.ca.Pair.Cert))
	one := startReplica(t, nil, config, "--upstream-kubeconfig", enrolled)
	other := startReplica(t, []*replica{one}, config, "--upstream-kubeconfig", enrolled)
	w := workplace{one.gateway, namespace, one.newAccount(t, "asker", "pager"), one.admin()}
	told := func(phase v1.GrantPhase, parts ...string) (string, v1.Grant) {
		t.Helper()
		message := decode[struct {
			Text  string
			Grant v1.Grant
		}](t, receive(t, "a notice", messages))
		equal(t, message.Grant.Status.Phase, phase)
		contains(t, message.Text, parts...)
		return message.Text, message.Grant
	}

	offer := one.as(t, w.asker).send("POST", "/gatehouse/apis/gatehouse.auth/v1/grantoffers", "{}").is(t, 201)
	equal(t, fmt.Sprint(decode[v1.GrantOffer](t, offer.body).Status), "{[default] [view] {2h0m0s} [edit]}")
	for why, flags := range map[string][]string{
		"offers only":            {"--role", "edit"},
		"only the ClusterRoles":  {"--role", "Role/view"},
		"maxDuration is 2h":      {"--for", "3h"},
		"none of their groups":   {"--on-call", "--for", "1m"},
		"that role there":        {"--on-call", "--for", "1m", "--role", "edit", "-n", "default"},
		"at most 30m":            {"--on-call", "--role", "edit"},
		"without lasting rights": {"--on-call", "--for", "1m", "--role", "edit", "--lasting"},
	} {
		fails(t, w.asker.cli(t, w.request("view", flags...)...), why)
	}
	onCall := w.request("edit", "--on-call", "--for", "10m")
	fails(t, one.newAccount(t, "off-duty").cli(t, onCall...), "none of their groups")

	waited := make(chan lab.Result, 1)
	go func() {
		waited <- w.asker.cli(t, w.request("view", "--wait", "--reason", `<!channel> @here [a](https://example.com) & "Approved"`)...)
	}()
	text, asked := told(v1.GrantPending, w.asker.name, "&lt;!channel&gt;", `&amp; \"Approved\"`, "gatehouse grant approve")
	lacks(t, text, "<", "@here", "](")
	ok(t, w.approver.cli(t, "grant", "deny", asked.Name, "--comment", "not today"))
	told(v1.GrantDenied, "system:admin", "not today")
	fails(t, receive(t, "the waiting request", waited), "denied", "not today")

	name := strings.TrimSpace(ok(t, w.asker.cli(t, onCall...)))
	told(v1.GrantActive, "On call", "no approver", "a fault")
	open := liveStreams{}
	open.follow("watch", other.as(t, w.asker).awaitRight(namespace).stream(w.path("secrets?watch=1")).Body)
	check(t, one.Stop())
	one.startAgain(t)
	one.as(t, w.asker).get(w.path("secrets")).is(t, 200)
	open.allOpen(t)
	ok(t, w.approver.cli(t, "grant", "revoke", name))
	open.allEnd(t)
	told(v1.GrantRevoked, name)

	name = w.ask(t, "view", "--for", "2s")
	told(v1.GrantPending, name)
	w.approve(t, name)
	// The leader tells of the end, and may be the other replica.
	var both string
	for range 2 {
		both += receive(t, "a notice", messages)
	}
	contains(t, both, "Active: the grant "+name, "Expired: the grant "+name)
	lacks(t, one.Log()+other.Log(), "s3cr3t")
}
