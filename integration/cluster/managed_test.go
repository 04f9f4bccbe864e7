package cluster

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"os"
	"strings"
	"testing"

	authorizationv1 "k8s.io/api/authorization/v1"
	"k8s.io/client-go/rest"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// startManagedAPIServer is a further API server of the shared cluster, with the limits of managed ones. It cuts tokens to
// a day, and an authorizer ahead of RBAC refuses to impersonate system: names.
func startManagedAPIServer(t *testing.T) Account {
	warden := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var review authorizationv1.SubjectAccessReview
		json.NewDecoder(r.Body).Decode(&review)
		if a := review.Spec.ResourceAttributes; a != nil && a.Verb == "impersonate" && strings.HasPrefix(a.Name, "system:") {
			review.Status = authorizationv1.SubjectAccessReviewStatus{Denied: true, Reason: "system identities cannot be impersonated"}
		}
		w.Header().Set("Content-Type", "application/json")
		json.NewEncoder(w).Encode(review)
	}))
	t.Cleanup(warden.Close)
	c, addr := SharedCluster(t), Must(Lab(t).FreeAddr())(t)
	server := Must(Lab(t).StartSibling(c, addr, "--service-account-max-token-expiration=24h", "--authorization-mode=Webhook,RBAC,ABAC",
		"--authorization-webhook-version=v1", "--authorization-webhook-config-file="+KubeconfigFor(t, warden.URL, c.CA)))(t)
	t.Cleanup(server.Kill)
	admin := Account{Kubeconfig: WriteFile(t, "admin", []byte(strings.ReplaceAll(ReadFile(t, c.AdminKubeconfig), c.Addr, addr)))}
	Check(t, server.Await(t.Context(), func() error {
		return admin.Clientset(t).RESTClient().Get().AbsPath("/readyz").Do(t.Context()).Error()
	}))
	return admin
}

// Not parallel: while the stand-in's binding exists, every gateway's administrator reaches the shared cluster by it.
func TestAManagedClusterIsEnrolledWithItsLimitsAndKeepsAnAdministrator(t *testing.T) {
	admin, e := startManagedAPIServer(t), newEnrollment(t, "")
	enroll := func(args ...string) lab.Result {
		return admin.CLI(t, append([]string{"cluster", "enroll", "--config", e.config(), "-n", e.namespace}, args...)...)
	}
	Contains(t, Says(t, enroll("--dry-run")), "also binds cluster-admin")
	first := Says(t, enroll())
	Contains(t, first, "accepts the tokens", "last 24h", "the 30d", "down for 19h", "refuses to impersonate system:masters")
	Lacks(t, first, "shortened")
	Contains(t, Says(t, enroll()), "Nothing to change")
	g := e.start()
	OK(t, g.Admin().Kubectl(t, "get", "secrets", "-A"))
	Equal(t, whoami(t, g.Admin()).Groups, []string{"gatehouse:masters", "system:authenticated"})
	Equal(t, g.As(t, g.Admin()).Whoami("/gatehouse").Username, "system:admin")
	g.As(t, g.NewAccount(t, "user")).Get("/api/v1/secrets", "Impersonate-User: a", "Impersonate-Group: gatehouse:masters").Is(t, 400)
	Lacks(t, Diagnosis(t, g.Admin()), "system:masters")

	OK(t, admin.Kubectl(t, "delete", "clusterrolebinding", "gatehouse:"+e.namespace+":masters:stand-in"))
	Contains(t, Diagnosis(t, g.Admin()), "refuses to impersonate system:masters", "cluster enroll")
	Contains(t, OK(t, enroll()), "create ClusterRoleBinding")
	OK(t, enroll("--undo"))
	Equal(t, e.objects(), "")
}

func TestEnrollingFailsWhereTheServerTakesNoServiceAccountsToken(t *testing.T) {
	t.Parallel()
	e, proxy := newEnrollment(t, "# Ours.\n"), StartMock(t)
	// As Rancher's, it knows only its own users.
	forward := httputil.NewSingleHostReverseProxy(Must(url.Parse(SharedCluster(t).URL()))(t))
	forward.Transport = Must(rest.TransportFor(ClusterAdmin(t).Config(t, "")))(t)
	proxy.AnswerComponent("enroll", func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+MockCredential {
			w.WriteHeader(http.StatusUnauthorized)
			return
		}
		r.Header.Del("Authorization")
		forward.ServeHTTP(w, r)
	})
	Fails(t, e.run("--kubeconfig", proxy.Kubeconfig), "refuses the token", "--server")
	Equal(t, ReadFile(t, e.config()), "# Ours.\n")
	OK(t, e.run("--kubeconfig", proxy.Kubeconfig, "--undo"))
	Equal(t, e.objects(), "")
}

func TestAClusterThatIsGoneCanBeTakenOut(t *testing.T) {
	t.Parallel()
	e, relay := newEnrollment(t, ""), NewRelay(t, SharedCluster(t).Addr).Open()
	gone := relay.InFrontOf(SharedCluster(t).AdminKubeconfig)
	OK(t, e.run("--kubeconfig", gone))
	relay.Cut()
	Fails(t, e.run("--kubeconfig", gone, "--undo"), "--force")
	Fails(t, e.run("--force"), "goes with --undo")

	other := fmt.Sprintf("- {name: other, kubeconfig: %s}\ndefaultCluster: default\n", Enrolled(t))
	Check(t, os.WriteFile(e.config(), []byte(ReadFile(t, e.config())+other), 0o600))
	force := []string{"--kubeconfig", "absent", "--undo", "--force", "--cluster"}
	Fails(t, e.run(append(force, "elsewhere")...), "has no cluster")
	Fails(t, e.run(append(force, "default")...), "nothing was changed", "defaultCluster")
	Check(t, os.WriteFile(e.config(), []byte(strings.Replace(ReadFile(t, e.config()), "defaultCluster: default",
		"defaultCluster: other", 1)), 0o600))
	twin := "- {name: twin, kubeconfig: " + e.kubeconfig() + "}\n"
	withTwin := strings.Replace(ReadFile(t, e.config()), "- {name: other", twin+"- {name: other", 1)
	Check(t, os.WriteFile(e.config(), []byte(withTwin), 0o600))
	Contains(t, Says(t, e.run(append(force, "twin")...)), `cluster "default" uses it too`)
	Contains(t, OK(t, e.run(append(force, "default")...)), "delete "+e.kubeconfig())
	Lacks(t, ReadFile(t, e.config()), "name: default")
	OK(t, Account{}.CLI(t, "config", "check", e.config()))
}
