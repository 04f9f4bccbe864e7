package cluster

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

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func TestTheDoctorFindsAHealthyGatewayHealthyWhetherOrNotItRuns(t *testing.T) {
	t.Parallel()
	e := newEnrollment(t, "")
	OK(t, e.run())
	local := func() string { return Diagnosis(t, Account{}, "--config", e.config()) }
	Contains(t, local(), "warning data folder", "ok cluster default, component forwarder")
	Equal(t, len(Must(os.ReadDir(e.dir))(t)), 2)

	g := e.start()
	healthy := func(report string) error {
		if strings.Count("\n"+report, "\nok ") != strings.Count(report, "\n") {
			return fmt.Errorf("not all is well:\n%s", report)
		}
		return Containing(report, "ok etcd", "ca.crt", "serving.crt", "admin.kubeconfig", "ok cluster default:", "component token-reviewer")
	}
	Check(t, healthy(Diagnosis(t, g.Admin())))
	Check(t, healthy(local()))
	Fails(t, g.NewAccount(t, "anyone").CLI(t, "doctor"), "/doctor", "--config")
	Contains(t, OK(t, g.Admin().CLI(t, "doctor")), "ok       etcd: ")

	// The file's tokens are old, and only the store has the renewed ones.
	e.age(30 * time.Second)
	Eventually(t, func() error { return Containing(g.Log(), "msg=reloaded") })
	Eventually(t, func() error { return healthy(local()) })
	Check(t, g.Stop())
	database := g.Data("etcd/member/snap/db")
	before := ReadFile(t, database)
	Check(t, healthy(local()))
	Equal(t, ReadFile(t, database) == before, true)
	Fails(t, g.Admin().CLI(t, "doctor"), "cannot reach the gateway", "--config")

	Check(t, os.WriteFile(database, []byte(strings.Repeat("x", 8192)+before[8192:]), 0o600))
	Contains(t, local(), "failed etcd", "cannot be opened", "restore")
}

func certificateUntil(t testing.TB, end time.Time) string {
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	template := &x509.Certificate{NotBefore: end.AddDate(-1, 0, 0), NotAfter: end, IsCA: true, BasicConstraintsValid: true}
	return WriteFile(t, "ca.crt", pki.EncodeDER(Must(x509.CreateCertificate(rand.Reader, template, template, key.Public(), key))(t)))
}

func TestTheDoctorNamesEachFaultAndItsCure(t *testing.T) {
	t.Parallel()
	Contains(t, Diagnosis(t, Account{}, "--config", WriteFile(t, "gatehouse.yaml", []byte("lisen: x"))),
		"failed configuration", `"lisen": unknown key`)

	e, prefix := newEnrollment(t, ""), "/"+Unique("doctor")
	OK(t, e.run())
	e.narrow("policy-cache", 0)
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", e.namespace, "delete", "rolebinding", "gatehouse:"+e.namespace+":catalog:renewal"))
	OK(t, ClusterAdmin(t).Kubectl(t, "--kubeconfig", e.kubeconfig(), "config", "delete-context", "gatehouse:admission"))
	OK(t, ClusterAdmin(t).Kubectl(t, "--kubeconfig", e.kubeconfig(), "config",
		"set-credentials", "gatehouse:project-cache", "--token", "a-wrong-token"))
	Check(t, os.Chmod(e.kubeconfig(), 0o644))
	nobody := Must(Lab(t).FreeAddr())(t)
	expired := certificateUntil(t, time.Now().Add(-time.Hour))
	expiring := certificateUntil(t, time.Now().Add(time.Hour))
	config := WriteFile(t, "gatehouse.yaml", fmt.Appendf(nil, `%s
authentication: {clientCAFiles: [%s, %s]}
services: [{name: gone, url: "http://%s"}, {name: untrusted, url: "%s"}]
clusters:
- {name: lab, kubeconfig: %s}
- {name: down, kubeconfig: %s}
- {name: impostor, kubeconfig: %s}
- {name: shared, kubeconfig: %s, handoff: requestHeader}
`, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""), expired, expiring, nobody, SharedCluster(t).URL(), e.kubeconfig(),
		KubeconfigFor(t, "https://"+nobody, PartnerCA(t)), KubeconfigFor(t, SharedCluster(t).URL(), PartnerCA(t)),
		SharedCluster(t).AdminKubeconfig))
	var report string
	Eventually(t, func() error {
		report = Diagnosis(t, Account{}, "--config", config)
		return Containing(report,
			"ok etcd", "failed certificate "+expired+": it expired", "warning certificate "+expiring+
				": it expires", "warning file "+e.kubeconfig(), "chmod 600",
			"failed cluster lab, component policy-cache: it may not list roles.rbac.authorization.k8s.io; watch roles",
			"gatehouse cluster enroll --cluster lab",
			"failed cluster lab, component catalog: it may not create serviceaccounts/token named gatehouse-catalog",
			"failed cluster lab, component admission: the cluster's kubeconfig has no context",
			"failed cluster lab, component project-cache: the cluster does not accept", "ok cluster lab, component forwarder",
			"failed cluster down:", "connection refused", "failed cluster impostor:", "put the API server's CA",
			"warning cluster shared: the components", "failed cluster shared, front proxy",
			"failed service gone", "failed service untrusted")
	})
	Lacks(t, report, "a-wrong-token", "eyJ")
	etcd := EtcdClient(t)
	Equal(t, len(Dump(t, etcd, prefix)), 0)
	Equal(t, len(Must(os.ReadDir(filepath.Dir(config)))(t)), 1)

	Must(etcd.Put(t.Context(), prefix+"/format", "3"))(t)
	Contains(t, Diagnosis(t, Account{}, "--config", WriteFile(t, "gatehouse.yaml", []byte(OnEtcd(t, SharedEtcd(t).Addr, prefix, "")))),
		"failed etcd", "newer version")
}
