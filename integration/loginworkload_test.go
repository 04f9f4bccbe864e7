package integration

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// startHTTPS returns the URL of a server that partnerCA verifies.
func startHTTPS(t testing.TB, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{must(must(partnerCA.Server())(t).TLS())(t)}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func TestAWorkloadExchangesItsIDToken(t *testing.T) {
	t.Parallel()
	issuer, stranger, name, namespace := startProvider(t), startProvider(t), unique("ci"), newNamespace(t)
	caFile := writeFile(t, "ca.crt", partnerCA.Pair.Cert)
	g := startGateway(t, fmt.Sprintf(`
audit: {path: audit.log}
login:
  workloads:
  - {name: deploy, issuer: %[1]q, caFile: %[2]q, user: %[3]s, ttl: 20m, scopes: ["role:view:%[4]s"], clusters: [default],
     claims: {repository_id: "42", ref: "refs/tags/v*"}}
  - {name: pod, issuer: %[1]q, caFile: %[2]q, user: %[3]s, audience: pods, claims: {sub: "system:serviceaccount:ci:runner"}}
  - {name: orphan, issuer: %[1]q, caFile: %[2]q, user: nobody, claims: {sub: orphan}}
`, issuer.url, caFile, name, namespace), "--upstream-kubeconfig", enrolled)
	g.addUser(t, name)
	bind(t, namespace, "edit", user(name))
	job := func(id any, ref string) login {
		return login{subject: "repo:acme/shop", audience: g.URL(), claims: map[string]any{"repository_id": id, "ref": ref}}
	}
	good := issuer.idToken(t, job(42, "refs/tags/v1"))

	// The runner's endpoint, as GitHub documents it.
	runner := startHTTPS(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer runner" || r.FormValue("audience") != g.URL() || r.FormValue("api-version") != "2.0" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		fmt.Fprintf(w, `{"value":%q}`, good)
	})
	a := newLaptop(t)
	inJob := func(program string, args ...string) lab.Result {
		return theLab.Run(t.Context(), lab.Command{Name: program, Args: args, Env: []string{
			"KUBECONFIG=" + a.kubeconfig, "SSL_CERT_FILE=" + caFile, "ACTIONS_ID_TOKEN_REQUEST_URL=" + runner + "/token?api-version=2.0", "ACTIONS_ID_TOKEN_REQUEST_TOKEN=runner",
		}})
	}
	fromGitHub := append([]string{"login", "--github-actions"}, g.byCA()...)
	fails(t, a.cli(t, fromGitHub...), "id-token: write")
	fails(t, inJob("gatehouse", append(fromGitHub, "--audience", "other")...), "answered 403")
	ok(t, inJob("gatehouse", fromGitHub...))
	first := a.currentToken(t)
	a.makeRenewalDue(t)
	eventually(t, func() error { return inJob("kubectl", "-n", namespace, "get", "configmaps").Err() })
	c := g.withToken(t, a.currentToken(t))
	equal(t, c.token == first, false)
	c.send("POST", configMaps(namespace), `{"metadata":{"name":"a"}}`).is(t, 403, "scopes")
	record := g.record(t, c.token)
	equal(t, []any{record.Spec.TTL.Duration, record.Spec.Clusters, record.Status.IssuedBy}, []any{20 * time.Minute, []string{"default"}, "workload:deploy"})
	event := findEvent(t, func() string { return g.auditLog(t) }, loginapi.ExchangePath, record.Name)
	equal(t, []string{event.User.Username, event.Annotations["gatehouse.auth/subject"], event.Annotations["gatehouse.auth/workload"]}, []string{name, "repo:acme/shop", "deploy"})
	ok(t, a.cli(t, "logout"))
	c.get("/api").is(t, 401)

	// A file is read anew for each renewal, however it was saved.
	pod := issuer.idToken(t, login{subject: "system:serviceaccount:ci:runner", audience: "pods"})
	file := writeFile(t, "token", []byte("\ufeff"+pod+"\r\n"))
	fromFile := append([]string{"login", "--token-file", file}, g.byCA()...)
	equal(t, g.withToken(t, strings.TrimSpace(ok(t, a.cli(t, append(fromFile, "-o", "token")...)))).whoami("").Username, name)
	ok(t, a.cli(t, fromFile...))
	check(t, os.WriteFile(file, []byte(good), 0o600))
	a.makeRenewalDue(t)
	equal(t, g.record(t, a.currentToken(t)).Status.IssuedBy, "workload:deploy")
	// An ID token that has expired since leaves kubectl the token that has not.
	last := a.currentToken(t)
	check(t, os.WriteFile(file, []byte(issuer.idToken(t, login{subject: "late", life: -time.Minute})), 0o600))
	a.makeRenewalDue(t)
	equal(t, a.currentToken(t), last)
	check(t, os.WriteFile(file, []byte("a password\n"), 0o600))
	fails(t, a.cli(t, fromFile...), "must hold an ID token")

	// The system's roots verify a gateway too, and then the kubeconfig has no CA.
	check(t, os.WriteFile(file, []byte(good), 0o600))
	public := newLaptop(t)
	ok(t, theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Args: []string{"login", g.URL(), "--token-file", file, "--kubeconfig", public.kubeconfig}, Env: []string{"SSL_CERT_FILE=" + g.Data("pki/ca.crt")}}))
	lacks(t, readFile(t, public.kubeconfig), "certificate-authority", "insecure")

	exchange := func(token string) reply {
		return postLogin(g.anonymous(t), loginapi.ExchangePath, loginapi.Exchange{IDToken: token})
	}
	expired, elsewhere := job(42, "refs/tags/v1"), job(42, "refs/tags/v1")
	expired.life, elsewhere.audience = -time.Minute, "https://other.example.com"
	impostor := &provider{Storage: stranger.Storage, url: issuer.url, key: stranger.key}
	for token, why := range map[string]string{
		issuer.idToken(t, job(421, "refs/tags/v1")):                                             "match none",
		issuer.idToken(t, job([]int{42}, "refs/tags/v1")):                                       "match none",
		issuer.idToken(t, job(42, "refs/heads/v1")):                                             "match none",
		issuer.idToken(t, login{subject: "system:serviceaccount:ci:runner", audience: g.URL()}): "match none",
		issuer.idToken(t, expired):                                                              "expired",
		issuer.idToken(t, elsewhere):                                                            "audience",
		impostor.idToken(t, job(42, "refs/tags/v1")):                                            "signature",
		stranger.idToken(t, job(42, "refs/tags/v1")):                                            "no ID token of an issuer",
		"": "no ID token of an issuer",
	} {
		exchange(token).is(t, 401, why)
	}
	exchange(issuer.idToken(t, login{subject: "orphan", audience: g.URL()})).is(t, 403, "gatehouse user add")
	ok(t, g.admin().cli(t, "user", "disable", name))
	g.eventOf(t, exchange(good).is(t, 403, "disabled"))
	lacks(t, g.Log()+g.auditLog(t), good[strings.LastIndex(good, "."):])
}
