package integration

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
)

// gateway is a running gateway with what tests do to one.
type gateway struct {
	*lab.Gateway
	args []string
}

// launch starts a gateway in a folder, which may hold its data already.
func launch(ctx context.Context, dir, config string, args ...string) (*gateway, error) {
	addr, err := theLab.FreeAddr()
	if err != nil {
		return nil, err
	}
	g := &gateway{args: append([]string{"--log-level", "debug"}, args...)}
	if config != "" {
		g.args = append(g.args, "--config", "gatehouse.yaml")
		if err := os.WriteFile(filepath.Join(dir, "gatehouse.yaml"), []byte(config), 0o600); err != nil {
			return nil, err
		}
	}
	g.Gateway, err = theLab.StartGateway(ctx, dir, addr, g.args...)
	return g, err
}

// startGateway starts a gateway of the test's own, and demands a clean end of it.
func startGateway(t testing.TB, config string, args ...string) *gateway {
	t.Helper()
	return startGatewayIn(t, must(theLab.NewDir("gateway"))(t), config, args...)
}

func startGatewayIn(t testing.TB, dir, config string, args ...string) *gateway {
	t.Helper()
	g := must(launch(t.Context(), dir, config, args...))(t)
	t.Cleanup(func() {
		if err := g.stop(); err != nil {
			t.Error(err)
		} else if t.Failed() {
			t.Logf("the gateway's log ends:\n%s", g.Log()[max(0, len(g.Log())-5000):])
		}
		// Each embedded store claims some 140 MB.
		os.RemoveAll(g.Data("etcd"))
	})
	return g
}

func (g *gateway) stop() error { return errors.Join(g.Stop(), g.logFaults()) }

func (g *gateway) logFaults() error {
	log := g.Log()
	for _, fault := range []string{"DATA RACE", "panic", `msg="a request failed"`, "superfluous"} {
		if at := strings.Index(log, fault); at >= 0 {
			return fmt.Errorf("the gateway logged: %s", log[at:min(len(log), at+6000)])
		}
	}
	return nil
}

// reconfigure restarts the gateway with another configuration.
func (g *gateway) reconfigure(t testing.TB, config string) {
	t.Helper()
	check(t, g.Stop())
	check(t, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"), []byte(config), 0o600))
	g.startAgain(t)
}

// startAgain follows a stop or a kill.
func (g *gateway) startAgain(t testing.TB) {
	t.Helper()
	check(t, g.logFaults())
	g.Gateway = must(theLab.StartGateway(t.Context(), g.Dir, g.Addr, g.args...))(t)
}

// account is a kubeconfig, and the clients that use it.
type account struct {
	name       string
	kubeconfig string
	token      string
}

func (g *gateway) admin() account {
	return account{name: "system:admin", kubeconfig: g.AdminKubeconfig()}
}

func clusterAdmin() account { return account{kubeconfig: theCluster.AdminKubeconfig} }

func (a account) cli(t testing.TB, args ...string) lab.Result {
	return theLab.With(t.Context(), a.kubeconfig, "gatehouse", args...)
}

func (a account) kubectl(t testing.TB, args ...string) lab.Result {
	return theLab.With(t.Context(), a.kubeconfig, "kubectl", args...)
}

// own runs kubectl on the gateway's own API.
func (a account) own(t testing.TB, args ...string) lab.Result {
	return a.kubectl(t, append([]string{"--context", "gatehouse"}, args...)...)
}

// ownFile runs a kubectl verb on the own API with a manifest.
func (a account) ownFile(t testing.TB, manifest string, args ...string) lab.Result {
	return a.own(t, append(args, "-f", writeFile(t, "manifest.yaml", []byte(manifest)))...)
}

func (a account) config(t testing.TB, context string) *rest.Config {
	t.Helper()
	return must(lab.RESTConfig(a.kubeconfig, context))(t)
}

func (a account) clientset(t testing.TB) *kubernetes.Clientset {
	t.Helper()
	return must(kubernetes.NewForConfig(a.config(t, "")))(t)
}

func (a account) credential(t testing.TB) *clientcmdapi.AuthInfo {
	t.Helper()
	config := must(clientcmd.LoadFromFile(a.kubeconfig))(t)
	return config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
}

func (a account) pair(t testing.TB) *lab.Pair {
	t.Helper()
	return &lab.Pair{Cert: a.credential(t).ClientCertificateData, Key: a.credential(t).ClientKeyData}
}

func (g *gateway) addUser(t testing.TB, name string, groups ...string) string {
	t.Helper()
	args := []string{"user", "add", name}
	for _, group := range groups {
		args = append(args, "--group", group)
	}
	ok(t, g.admin().cli(t, args...))
	return name
}

// issue runs a command that prints a kubeconfig.
func (a account) issue(t testing.TB, name string, args ...string) account {
	t.Helper()
	issued := account{name: name, kubeconfig: writeFile(t, "kubeconfig", []byte(ok(t, a.cli(t, args...))))}
	issued.token = issued.credential(t).Token
	return issued
}

func (g *gateway) tokenFor(t testing.TB, name string, flags ...string) account {
	t.Helper()
	return g.admin().issue(t, name, append([]string{"token", "create", "--user", name, "-o", "kubeconfig"}, flags...)...)
}

func (g *gateway) certFor(t testing.TB, name string, flags ...string) account {
	t.Helper()
	return g.admin().issue(t, name, append([]string{"cert", "issue", "--user", name}, flags...)...)
}

// newAccount adds a user with a unique name, and gives it a token.
func (g *gateway) newAccount(t testing.TB, prefix string, groups ...string) account {
	t.Helper()
	return g.tokenFor(t, g.addUser(t, unique(prefix), groups...))
}

// accountWith puts a credential from elsewhere into a kubeconfig for the gateway.
func (g *gateway) accountWith(t testing.TB, name string, credential *clientcmdapi.AuthInfo) account {
	t.Helper()
	config := must(kubeconfig.WithCredential([]byte(readFile(t, g.Data("template.kubeconfig"))), "user", credential))(t)
	return account{name: name, kubeconfig: writeFile(t, "kubeconfig", config), token: credential.Token}
}

// allowOwn gives an account rules, in YAML, on the own API, and waits for them.
func (g *gateway) allowOwn(t testing.TB, a account, rules string) {
	t.Helper()
	name := unique("grant")
	ok(t, g.admin().ownFile(t, grant(name, rules, user(a.name)), "create"))
	eventually(t, func() error { return g.as(t, a).get("/gatehouse/" + name).expect(404) })
}

func user(name string) rbacv1.Subject  { return rbacv1.Subject{Kind: rbacv1.UserKind, Name: name} }
func group(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.GroupKind, Name: name} }

func newNamespace(t testing.TB) string {
	t.Helper()
	name := unique("ns")
	check(t, theCluster.Admin.CoreV1().RESTClient().Post().Resource("namespaces").
		Body(fmt.Appendf(nil, `{"metadata":{"name":%q}}`, name)).Do(t.Context()).Error())
	return name
}

// bind binds a ClusterRole in a namespace of the shared cluster, and returns the
// binding's name.
func bind(t testing.TB, namespace, role string, subjects ...rbacv1.Subject) string {
	t.Helper()
	return must(theCluster.Admin.RbacV1().RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: unique("binding")},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: subjects,
	}, metav1.CreateOptions{}))(t).Name
}

func configMaps(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

// in returns the account with another context current.
func (a account) in(t testing.TB, context string) account {
	t.Helper()
	config := must(clientcmd.LoadFromFile(a.kubeconfig))(t)
	config.CurrentContext = context
	a.kubeconfig = writeFile(t, "kubeconfig", must(clientcmd.Write(*config))(t))
	return a
}

// allow gives a subject rules, in YAML, throughout the shared cluster. It returns once
// the API server and each of the shared gateway's mirrors have seen them.
func allow(t testing.TB, subject rbacv1.Subject, rules string) {
	t.Helper()
	name := unique("grant")
	ok(t, clusterAdmin().kubectl(t, "create", "-f", writeFile(t, "grant.yaml", []byte(grant(name, rules, subject)))))
	witness := theGateway.withCert(t, must(partnerCA.Client(name))(t))
	for _, cluster := range []string{"default", "front", "open"} {
		eventually(t, func() error {
			if got := witness.get("/clusters/" + cluster + "/" + name); got.code != 404 {
				return fmt.Errorf("%s: %v", cluster, got)
			}
			return nil
		})
	}
}

// grant is a role and its binding. Both also let the user of their own name, and the
// subject, get the path of that name, which shows when they are in force.
func grant(name, rules string, subject rbacv1.Subject) string {
	return fmt.Sprintf(`
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: %[1]s}
rules: [%[2]s, {nonResourceURLs: [/%[1]s], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: %[1]s}
roleRef: {kind: ClusterRole, name: %[1]s}
subjects: [{kind: %[3]s, name: %[4]q}, {kind: User, name: %[1]s}]
`, name, rules, subject.Kind, subject.Name)
}
