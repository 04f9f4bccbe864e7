package integration

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server"
)

// diagnosis returns the findings as lines, having checked that each trouble has a cure and
// that the exit code follows the failures.
func diagnosis(t testing.TB, a account, args ...string) string {
	t.Helper()
	result := a.cli(t, append([]string{"doctor", "-o", "json"}, args...)...)
	var lines string
	for _, f := range decode[[]server.Finding](t, result.Stdout) {
		equal(t, f.Cure == "", f.Result == "ok")
		lines += fmt.Sprintf("%s %s: %s => %s\n", f.Result, f.Check, f.Detail, f.Cure)
	}
	equal(t, result.Code == 1, strings.Contains("\n"+lines, "\nfailed "))
	return lines
}

func TestTheDoctorFindsAHealthyGatewayHealthyWhetherOrNotItRuns(t *testing.T) {
	t.Parallel()
	e := newEnrollment(t, "")
	ok(t, e.run())
	local := func() string { return diagnosis(t, account{}, "--config", e.config()) }
	contains(t, local(), "warning data folder", "ok cluster default, component forwarder")
	equal(t, len(must(os.ReadDir(e.dir))(t)), 2)

	g := e.start()
	healthy := func(report string) error {
		if strings.Count("\n"+report, "\nok ") != strings.Count(report, "\n") {
			return fmt.Errorf("not all is well:\n%s", report)
		}
		return containing(report, "ok etcd", "ca.crt", "serving.crt", "admin.kubeconfig", "ok cluster default:", "component token-reviewer")
	}
	check(t, healthy(diagnosis(t, g.admin())))
	check(t, healthy(local()))
	fails(t, g.newAccount(t, "anyone").cli(t, "doctor"), "/doctor", "--config")
	contains(t, ok(t, g.admin().cli(t, "doctor")), "ok       etcd: ")

	// The file's tokens are old, and only the store has the renewed ones.
	e.age(30 * time.Second)
	eventually(t, func() error { return containing(g.Log(), "msg=reloaded") })
	eventually(t, func() error { return healthy(local()) })
	check(t, g.Stop())
	database := g.Data("etcd/member/snap/db")
	before := readFile(t, database)
	check(t, healthy(local()))
	equal(t, readFile(t, database) == before, true)
	fails(t, g.admin().cli(t, "doctor"), "cannot reach the gateway", "--config")

	check(t, os.WriteFile(database, []byte(strings.Repeat("x", 8192)+before[8192:]), 0o600))
	contains(t, local(), "failed etcd", "cannot be opened", "restore")
}

func TestTheDoctorAsksTheProviderEachTime(t *testing.T) {
	t.Parallel()
	p := startSignOnProvider(t)
	g := startGateway(t, p.config())
	p.signOn(t, g, p.addPerson("early"))
	contains(t, diagnosis(t, g.admin()), "ok sign-on provider: "+p.url)
	p.down.Store(true)
	contains(t, diagnosis(t, g.admin()), "failed sign-on provider: discovery: it answered 503")
	p.down.Store(false)
	misspelt := writeFile(t, "gatehouse.yaml", []byte(strings.Replace(p.config(), p.url, p.url+"/", 1)))
	contains(t, diagnosis(t, account{}, "--config", misspelt), "failed sign-on provider", "it calls itself", "must be exactly that")
}

func certificateUntil(t testing.TB, end time.Time) string {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{NotBefore: end.AddDate(-1, 0, 0), NotAfter: end, IsCA: true, BasicConstraintsValid: true}
	return writeFile(t, "ca.crt", pki.EncodeDER(must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)))
}

func TestTheDoctorNamesEachFaultAndItsCure(t *testing.T) {
	t.Parallel()
	contains(t, diagnosis(t, account{}, "--config", writeFile(t, "gatehouse.yaml", []byte("lisen: x"))), "failed configuration", `"lisen": unknown key`)

	e, prefix := newEnrollment(t, ""), "/"+unique("doctor")
	ok(t, e.run())
	e.narrow("policy-cache", 0)
	ok(t, clusterAdmin().kubectl(t, "-n", e.namespace, "delete", "rolebinding", "gatehouse:"+e.namespace+":catalog:renewal"))
	ok(t, clusterAdmin().kubectl(t, "--kubeconfig", e.kubeconfig(), "config", "delete-context", "gatehouse:admission"))
	ok(t, clusterAdmin().kubectl(t, "--kubeconfig", e.kubeconfig(), "config", "set-credentials", "gatehouse:project-cache", "--token", "a-wrong-token"))
	check(t, os.Chmod(e.kubeconfig(), 0o644))
	nobody, expired, expiring := must(theLab.FreeAddr())(t), certificateUntil(t, time.Now().Add(-time.Hour)), certificateUntil(t, time.Now().Add(time.Hour))
	config := writeFile(t, "gatehouse.yaml", fmt.Appendf(nil, `%s
authentication: {clientCAFiles: [%s, %s]}
services: [{name: gone, url: "http://%s"}, {name: untrusted, url: "%s"}]
clusters:
- {name: lab, kubeconfig: %s}
- {name: down, kubeconfig: %s}
- {name: impostor, kubeconfig: %s}
- {name: shared, kubeconfig: %s, handoff: requestHeader}
`, onEtcd(theEtcd.Addr, prefix, ""), expired, expiring, nobody, theCluster.URL(), e.kubeconfig(),
		kubeconfigFor(t, "https://"+nobody, partnerCA), kubeconfigFor(t, theCluster.URL(), partnerCA), theCluster.AdminKubeconfig))
	var report string
	eventually(t, func() error {
		report = diagnosis(t, account{}, "--config", config)
		return containing(report,
			"ok etcd", "failed certificate "+expired+": it expired", "warning certificate "+expiring+": it expires", "warning file "+e.kubeconfig(), "chmod 600",
			"failed cluster lab, component policy-cache: it may not list roles.rbac.authorization.k8s.io; watch roles", "gatehouse cluster enroll --cluster lab",
			"failed cluster lab, component catalog: it may not create serviceaccounts/token named gatehouse-catalog",
			"failed cluster lab, component admission: the cluster's kubeconfig has no context",
			"failed cluster lab, component project-cache: the cluster does not accept", "ok cluster lab, component forwarder",
			"failed cluster down:", "connection refused", "failed cluster impostor:", "put the API server's CA",
			"warning cluster shared: the components", "failed cluster shared, front proxy", "failed service gone", "failed service untrusted")
	})
	lacks(t, report, "a-wrong-token", "eyJ")
	etcd := etcdClient(t)
	equal(t, len(dump(t, etcd, prefix)), 0)
	equal(t, len(must(os.ReadDir(filepath.Dir(config)))(t)), 1)

	must(etcd.Put(t.Context(), prefix+"/format", "2"))(t)
	contains(t, diagnosis(t, account{}, "--config", writeFile(t, "gatehouse.yaml", []byte(onEtcd(theEtcd.Addr, prefix, "")))), "failed etcd", "newer version")
}
