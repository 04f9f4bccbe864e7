package standalone

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestLoginAndGrantsFollowAReloadThatEndsNoOtherStream(t *testing.T) {
	t.Parallel()
	m, p, issuer := StartMock(t), StartSignOnProvider(t), StartProvider(t)
	m.Answer(HoldOpen)
	g := StartReplica(t, nil, p.Config(), "--upstream-kubeconfig", m.Kubeconfig)
	local, person := LiveStreams{}, LiveStreams{}
	bystander := g.As(t, g.NewAccount(t, "local", "all"))
	local.Follow("watch", bystander.Stream("/api/v1/pods?watch=1").Body)
	person.Follow("watch", g.WithToken(t, p.SignOn(t, g.Gateway, p.AddPerson("staff")).Token).Stream(TokensPath+"?watch=1").Body)

	job := func() lab.Result {
		token := issuer.IDToken(t, Login{Subject: "job", Audience: g.URL(), Claims: map[string]any{"project_id": "7"}})
		return Lab(t).Run(t.Context(), lab.Command{
			Name: "gatehouse", Args: append([]string{"login", "--token-env", "ID_TOKEN"}, g.ByCA()...),
			Env: []string{"KUBECONFIG=" + NewLaptop(t).Kubeconfig, "ID_TOKEN=" + token},
		})
	}
	workload := func(project string) string {
		return fmt.Sprintf("workloads: [{name: w, issuer: %q, caFile: %q, user: ci, claims: {project_id: %q}}]", issuer.URL, p.CAFile,
			project)
	}
	g.AddUser(t, "ci", "deployers")
	g.Reload(t, "OPS\n"+p.Config(workload("8")))
	Fails(t, job(), "match none")
	Contains(t, g.Log(), "a workload was refused", `project_id=\"7\"`)
	g.Reload(t, "OPS\ngrants: {roles: [readers]}\n"+p.Config(workload("7"), "maxAge: 1h"))
	Contains(t, Says(t, job()), `Logged in as "ci"`, "Your groups: deployers.")
	Fails(t, NewLaptop(t).CLI(t, append([]string{"login", "--token-env", "UNSET"}, g.ByCA()...)...), "UNSET is not set")
	bystander.Send("POST", OwnPath+"grantoffers", "{}").Is(t, 201, `"roles":["readers"]`)
	issued := p.SignOn(t, g.Gateway, p.AddPerson("brief"))
	Equal(t, issued.LoginExpiresAt.Sub(issued.IssuedAt).Round(time.Minute), time.Hour)

	// A faulty file changes nothing.
	g.Rewrite(t, "OPS\n"+strings.Replace(p.Config(), "{prefix: ''}", "{expression: 'claims.'}", 1), RefusedConfig)
	Contains(t, g.Log(), "login.provider.claimMappings.username.expression")
	person.AllOpen(t)
	g.Reload(t, "OPS\n")
	person.AllEnd(t)
	PostLogin(g.Anonymous(t), loginapi.StartPath, loginapi.Start{}).Is(t, 404, "no login.provider")
	local.AllOpen(t)
	Lacks(t, g.Log(), "take a restart")
}

func TestALoginLearnsTheNextCAAndOutlastsTheRotation(t *testing.T) {
	t.Parallel()
	p := StartSignOnProvider(t)
	g := StartGateway(t, p.Config())
	old := WriteFile(t, "old.crt", []byte(ReadFile(t, g.Data("pki/ca.crt"))))
	before, during := p.LogIn(t, g, p.AddPerson("before")), NewLaptop(t)
	rotate := func(step, doctorSays string, cas int) {
		PKIHost{T: t, Dir: g.Data("")}.Apply("authorities: [{name: ca, rotation: " + step + "}]")
		Contains(t, Diagnosis(t, Account{}, "--data-dir", g.Data("")), doctorSays)
		Check(t, g.Stop())
		g.StartAgain(t)
		if step == "prepare" {
			OK(t, p.LogInWith(t, during, p.AddPerson("during"), g.URL(), "--ca-file", old))
		} else {
			during.MakeRenewalDue(t)
		}
		before.MakeRenewalDue(t)
		for _, a := range []Account{before, during} {
			OK(t, a.Own(t, "auth", "whoami"))
			Equal(t, len(Must(pki.ParseCertificates("", a.Config(t, "").CAData))(t)), cas)
		}
	}
	rotate("prepare", "it is prepared", 2)
	rotate("switch", "it is switched", 2)
	rotate("finish", "ok configuration", 1)
}

func TestAnAuditWebhookMayBePlainHTTPOnLoopbackOnly(t *testing.T) {
	t.Parallel()
	events := make(chan string, 100)
	sidecar := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		events <- string(body)
	}))
	t.Cleanup(sidecar.Close)
	config := func(server string) string {
		return "audit: {webhook: {kubeconfig: " + KubeconfigFor(t, server, PartnerCA(t)) + "}}"
	}
	StartGateway(t, config(sidecar.URL)).Anonymous(t).Get("/gatehouse/apis")
	Contains(t, Receive(t, "an event", events), "EventList")
	Fails(t, Account{}.CLI(t, "config", "check", WriteFile(t, "a.yaml", []byte(config("http://audit.example.com")))), "https://HOST")
}
