package cluster

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// startHTTPS returns the URL of a server that PartnerCA verifies.
func startHTTPS(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{Must(Must(PartnerCA(t).Server())(t).TLS())(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func TestAWorkloadExchangesItsIDToken(t *testing.T) {
	t.Parallel()
	issuer, stranger, name, namespace := StartProvider(t), StartProvider(t), Unique("ci"), NewNamespace(t)
	caFile := WriteFile(t, "ca.crt", PartnerCA(t).Pair.Cert)
	g := StartGateway(t, fmt.Sprintf(`
audit: {path: audit.log}
login:
  workloads:
  - {name: deploy, issuer: %[1]q, caFile: %[2]q, user: %[3]s, ttl: 20m, scopes: ["role:view:%[4]s"], clusters: [default],
     claims: {repository_id: "42", ref: "refs/tags/v*"}}
  - {name: pod, issuer: %[1]q, caFile: %[2]q, user: %[3]s, audience: pods, claims: {sub: "system:serviceaccount:ci:runner"}}
  - {name: orphan, issuer: %[1]q, caFile: %[2]q, user: nobody, claims: {sub: orphan}}
`, issuer.URL, caFile, name, namespace), "--upstream-kubeconfig", Enrolled(t))
	g.AddUser(t, name)
	Bind(t, namespace, "edit", User(name))
	job := func(id any, ref string) Login {
		return Login{Subject: "repo:acme/shop", Audience: g.URL(), Claims: map[string]any{"repository_id": id, "ref": ref}}
	}
	good := issuer.IDToken(t, job(42, "refs/tags/v1"))

	// The runner's endpoint, as GitHub documents it.
	var failedOnce atomic.Bool
	runner := startHTTPS(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer runner" || r.FormValue("audience") != g.URL() || r.FormValue("api-version") != "2.0" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		if !failedOnce.Swap(true) {
			w.WriteHeader(http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintf(w, `{"value":%q}`, good)
	})
	a := NewLaptop(t)
	inJob := func(program string, args ...string) lab.Result {
		return Lab(t).Run(t.Context(), lab.Command{Name: program, Args: args, Env: []string{
			"KUBECONFIG=" + a.Kubeconfig, "SSL_CERT_FILE=" + caFile, "ACTIONS_ID_TOKEN_REQUEST_URL=" + runner + "/token?api-version=2.0",
			"ACTIONS_ID_TOKEN_REQUEST_TOKEN=runner",
		}})
	}
	fromGitHub := append([]string{"login", "--github-actions"}, g.ByCA()...)
	Fails(t, a.CLI(t, fromGitHub...), "id-token: write")
	Fails(t, inJob("gatehouse", append(fromGitHub, "--audience", "other")...), "answered 403")
	OK(t, inJob("gatehouse", fromGitHub...))
	first := a.CurrentToken(t)
	a.MakeRenewalDue(t)
	Eventually(t, func() error { return inJob("kubectl", "-n", namespace, "get", "configmaps").Err() })
	c := g.WithToken(t, a.CurrentToken(t))
	Equal(t, c.Token == first, false)
	c.Send("POST", ConfigMaps(namespace), `{"metadata":{"name":"a"}}`).Is(t, 403, "scopes")
	record := g.Record(t, c.Token)
	Equal(t, []any{record.Spec.TTL.Duration, record.Spec.Clusters, record.Status.IssuedBy},
		[]any{20 * time.Minute, []string{"default"}, "workload:deploy"})
	event := FindEvent(t, func() string { return g.AuditLog(t) }, loginapi.ExchangePath, record.Name)
	Equal(t, []string{event.User.Username, event.Annotations["gatehouse.auth/subject"], event.Annotations["gatehouse.auth/workload"]},
		[]string{name, "repo:acme/shop", "deploy"})
	OK(t, a.CLI(t, "logout"))
	c.Get("/api").Is(t, 401)

	// A file is read anew for each renewal, however it was saved.
	pod := issuer.IDToken(t, Login{Subject: "system:serviceaccount:ci:runner", Audience: "pods"})
	file := WriteFile(t, "token", []byte("\ufeff"+pod+"\r\n"))
	fromFile := append([]string{"login", "--token-file", file}, g.ByCA()...)
	Equal(t, g.WithToken(t, strings.TrimSpace(OK(t, a.CLI(t, append(fromFile, "-o", "token")...)))).Whoami("").Username, name)
	OK(t, a.CLI(t, fromFile...))
	Check(t, os.WriteFile(file, []byte(good), 0o600))
	a.MakeRenewalDue(t)
	Equal(t, g.Record(t, a.CurrentToken(t)).Status.IssuedBy, "workload:deploy")
	// An ID token that has expired since leaves kubectl the token that has not.
	last := a.CurrentToken(t)
	Check(t, os.WriteFile(file, []byte(issuer.IDToken(t, Login{Subject: "late", Life: -time.Minute})), 0o600))
	a.MakeRenewalDue(t)
	Equal(t, a.CurrentToken(t), last)
	Check(t, os.WriteFile(file, []byte("a password\n"), 0o600))
	Fails(t, a.CLI(t, fromFile...), "must hold an ID token")

	// The system's roots verify a gateway too, and then the kubeconfig has no CA.
	Check(t, os.WriteFile(file, []byte(good), 0o600))
	public := NewLaptop(t)
	OK(t, Lab(t).Run(t.Context(), lab.Command{
		Name: "gatehouse", Args: []string{"login", g.URL(), "--token-file", file, "--kubeconfig", public.Kubeconfig},
		Env: []string{"SSL_CERT_FILE=" + g.Data("pki/ca.crt")},
	}))
	Lacks(t, ReadFile(t, public.Kubeconfig), "certificate-authority", "insecure")

	exchange := func(token string) Reply {
		return PostLogin(g.Anonymous(t), loginapi.ExchangePath, loginapi.Exchange{IDToken: token})
	}
	expired, elsewhere := job(42, "refs/tags/v1"), job(42, "refs/tags/v1")
	expired.Life, elsewhere.Audience = -time.Minute, "https://other.example.com"
	impostor := &Provider{Storage: stranger.Storage, URL: issuer.URL, Key: stranger.Key}
	for token, why := range map[string]string{
		issuer.IDToken(t, job(421, "refs/tags/v1")):                                             "match none",
		issuer.IDToken(t, job([]int{42}, "refs/tags/v1")):                                       "match none",
		issuer.IDToken(t, job(42, "refs/heads/v1")):                                             "match none",
		issuer.IDToken(t, Login{Subject: "system:serviceaccount:ci:runner", Audience: g.URL()}): "match none",
		issuer.IDToken(t, expired):                                                              "expired",
		issuer.IDToken(t, elsewhere):                                                            "audience",
		impostor.IDToken(t, job(42, "refs/tags/v1")):                                            "signature",
		stranger.IDToken(t, job(42, "refs/tags/v1")):                                            "no ID token of an issuer",
		"": "no ID token of an issuer",
	} {
		exchange(token).Is(t, 401, why)
	}
	exchange(issuer.IDToken(t, Login{Subject: "orphan", Audience: g.URL()})).Is(t, 403, "gatehouse user add")
	OK(t, g.Admin().CLI(t, "user", "disable", name))
	g.EventOf(t, exchange(good).Is(t, 403, "disabled"))
	Lacks(t, g.Log()+g.AuditLog(t), good[strings.LastIndex(good, "."):])
}
