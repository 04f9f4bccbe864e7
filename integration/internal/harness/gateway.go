package harness

import (
	"context"
	"encoding/json"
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

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/server"
)

// Gateway is a running gateway with what tests do to one.
type Gateway struct {
	*lab.Gateway
	Args []string
}

// launch starts a gateway in a folder, which may hold its data already.
func launch(ctx context.Context, l *lab.Lab, dir, config string, args ...string) (*Gateway, error) {
	addr, err := l.FreeAddr()
	if err != nil {
		return nil, err
	}
	g := &Gateway{Args: append([]string{"--log-level", "debug"}, args...)}
	if config != "" {
		g.Args = append(g.Args, "--config", "gatehouse.yaml")
		if err := os.WriteFile(filepath.Join(dir, "gatehouse.yaml"), []byte(config), 0o600); err != nil {
			return nil, err
		}
	}
	g.Gateway, err = l.StartGateway(ctx, dir, addr, g.Args...)
	return g, err
}

// StartGateway starts a gateway of the test's own, and demands a clean end of it.
func StartGateway(t testing.TB, config string, args ...string) *Gateway {
	t.Helper()
	return StartGatewayIn(t, Must(Lab(t).NewDir("gateway"))(t), config, args...)
}

func StartGatewayIn(t testing.TB, dir, config string, args ...string) *Gateway {
	t.Helper()
	return startIn(t, Lab(t), dir, config, args...)
}

func startIn(t testing.TB, l *lab.Lab, dir, config string, args ...string) *Gateway {
	t.Helper()
	g := Must(launch(t.Context(), l, dir, config, args...))(t)
	t.Cleanup(func() {
		if err := g.StopCleanly(); err != nil {
			t.Error(err)
		} else if t.Failed() {
			t.Logf("the gateway's log ends:\n%s", g.Log()[max(0, len(g.Log())-5000):])
		}
		// Each embedded store claims some 140 MB.
		os.RemoveAll(g.Data("etcd"))
	})
	return g
}

func (g *Gateway) StopCleanly() error { return errors.Join(g.Stop(), g.logFaults()) }

func (g *Gateway) logFaults() error {
	// These are k8s.io/apiserver's words for a write that has outlived its request.
	log := strings.NewReplacer("panicked: false", "", "panic-reason: <nil>", "").Replace(g.Log())
	for _, fault := range []string{"DATA RACE", "panic", `msg="a request failed"`, "superfluous"} {
		if at := strings.Index(log, fault); at >= 0 {
			return fmt.Errorf("the gateway logged: %s", log[at:min(len(log), at+6000)])
		}
	}
	return nil
}

// Reconfigure restarts the gateway with another configuration.
func (g *Gateway) Reconfigure(t testing.TB, config string) {
	t.Helper()
	Check(t, g.Stop())
	Check(t, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"), []byte(config), 0o600))
	g.StartAgain(t)
}

// StartAgain follows a stop or a kill.
func (g *Gateway) StartAgain(t testing.TB) {
	t.Helper()
	Check(t, g.logFaults())
	g.Gateway = Must(Lab(t).StartGateway(t.Context(), g.Dir, g.Addr, g.Args...))(t)
}

// Account is a kubeconfig, and the clients that use it.
type Account struct {
	Name       string
	Kubeconfig string
	Token      string
}

func (g *Gateway) Admin() Account {
	return Account{Name: "system:admin", Kubeconfig: g.AdminKubeconfig()}
}

// ClusterAdmin goes to the shared cluster directly.
func ClusterAdmin(t testing.TB) Account {
	t.Helper()
	return Account{Kubeconfig: SharedCluster(t).AdminKubeconfig}
}

func (a Account) CLI(t testing.TB, args ...string) lab.Result {
	return Lab(t).With(t.Context(), a.Kubeconfig, "gatehouse", args...)
}

func (a Account) Kubectl(t testing.TB, args ...string) lab.Result {
	return Lab(t).With(t.Context(), a.Kubeconfig, "kubectl", args...)
}

// Own runs kubectl on the gateway's own API.
func (a Account) Own(t testing.TB, args ...string) lab.Result {
	return a.Kubectl(t, append([]string{"--context", "gatehouse"}, args...)...)
}

// OwnWith is Own with further variables.
func (a Account) OwnWith(t testing.TB, env []string, args ...string) lab.Result {
	return Lab(t).Run(t.Context(), lab.Command{
		Name: "kubectl", Args: append([]string{"--context", "gatehouse"}, args...), Env: append(env, "KUBECONFIG="+a.Kubeconfig),
	})
}

// OwnFile runs a kubectl verb on the own API with a manifest.
func (a Account) OwnFile(t testing.TB, manifest string, args ...string) lab.Result {
	return a.Own(t, append(args, "-f", WriteFile(t, "manifest.yaml", []byte(manifest)))...)
}

func (a Account) Config(t testing.TB, context string) *rest.Config {
	t.Helper()
	return Must(lab.RESTConfig(a.Kubeconfig, context))(t)
}

func (a Account) Clientset(t testing.TB) *kubernetes.Clientset {
	t.Helper()
	return Must(kubernetes.NewForConfig(a.Config(t, "")))(t)
}

func (a Account) Credential(t testing.TB) *clientcmdapi.AuthInfo {
	t.Helper()
	config := Must(clientcmd.LoadFromFile(a.Kubeconfig))(t)
	return config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]
}

func (a Account) Pair(t testing.TB) *lab.Pair {
	t.Helper()
	return &lab.Pair{Cert: a.Credential(t).ClientCertificateData, Key: a.Credential(t).ClientKeyData}
}

// create writes an object to the own API, as the administrator. Set-up goes by HTTP, since
// starting a command for each step costs more than most tests do themselves.
func (g *Gateway) create(t testing.TB, path, manifest string) {
	t.Helper()
	admin := g.As(t, g.Admin())
	defer admin.Client.CloseIdleConnections()
	admin.Send("POST", path+"?fieldValidation=Strict", manifest, AsYAML).Is(t, 201)
}

func (g *Gateway) AddUser(t testing.TB, name string, groups ...string) string {
	t.Helper()
	user := v1.User{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.UserSpec{Groups: groups}}
	g.create(t, UsersPath, string(Must(json.Marshal(user))(t)))
	return name
}

// Issue runs a command that prints a kubeconfig.
func (a Account) Issue(t testing.TB, name string, args ...string) Account {
	t.Helper()
	issued := Account{Name: name, Kubeconfig: WriteFile(t, "kubeconfig", []byte(OK(t, a.CLI(t, args...))))}
	issued.Token = issued.Credential(t).Token
	return issued
}

func (g *Gateway) TokenFor(t testing.TB, name string, flags ...string) Account {
	t.Helper()
	if len(flags) > 0 {
		return g.Admin().Issue(t, name, append([]string{"token", "create", "--user", name, "-o", "kubeconfig"}, flags...)...)
	}
	admin := g.As(t, g.Admin())
	defer admin.Client.CloseIdleConnections()
	template, token := admin.Get("/gatehouse/kubeconfig").Is(t, 200).Body, CreateToken(admin, name).Token(t)
	config := Must(kubeconfig.WithCredential([]byte(template), name, &clientcmdapi.AuthInfo{Token: token}))(t)
	return Account{Name: name, Kubeconfig: WriteFile(t, "kubeconfig", config), Token: token}
}

func (g *Gateway) CertFor(t testing.TB, name string, flags ...string) Account {
	t.Helper()
	return g.Admin().Issue(t, name, append([]string{"cert", "issue", "--user", name}, flags...)...)
}

// NewAccount adds a user with a unique name, and gives it a token.
func (g *Gateway) NewAccount(t testing.TB, prefix string, groups ...string) Account {
	t.Helper()
	return g.TokenFor(t, g.AddUser(t, Unique(prefix), groups...))
}

// AccountWith puts a credential from elsewhere into a kubeconfig for the gateway.
func (g *Gateway) AccountWith(t testing.TB, name string, credential *clientcmdapi.AuthInfo) Account {
	t.Helper()
	config := Must(kubeconfig.WithCredential([]byte(ReadFile(t, g.Data("template.kubeconfig"))), "user", credential))(t)
	return Account{Name: name, Kubeconfig: WriteFile(t, "kubeconfig", config), Token: credential.Token}
}

const rbacPath = "/apis/rbac.authorization.k8s.io/v1/"

// AllowOwn gives an account rules, in YAML, on the own API, and waits for them.
func (g *Gateway) AllowOwn(t testing.TB, a Account, rules string) {
	t.Helper()
	name := Unique("grant")
	role, binding, _ := strings.Cut(RoleAndBinding(name, rules, User(a.Name)), "\n---\n")
	g.create(t, "/gatehouse"+rbacPath+"clusterroles", role)
	g.create(t, "/gatehouse"+rbacPath+"clusterrolebindings", binding)
	Eventually(t, func() error { return g.As(t, a).Get("/gatehouse/" + name).Expect(404) })
}

func User(name string) rbacv1.Subject  { return rbacv1.Subject{Kind: rbacv1.UserKind, Name: name} }
func Group(name string) rbacv1.Subject { return rbacv1.Subject{Kind: rbacv1.GroupKind, Name: name} }

func NewNamespace(t testing.TB) string {
	t.Helper()
	name := Unique("ns")
	Check(t, SharedCluster(t).Admin.CoreV1().RESTClient().Post().Resource("namespaces").
		Body(fmt.Appendf(nil, `{"metadata":{"name":%q}}`, name)).Do(t.Context()).Error())
	return name
}

// Bind binds a ClusterRole in a namespace of the shared cluster, and returns the
// binding's name.
func Bind(t testing.TB, namespace, role string, subjects ...rbacv1.Subject) string {
	t.Helper()
	return Must(SharedCluster(t).Admin.RbacV1().RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: metav1.ObjectMeta{Name: Unique("binding")},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: role}, Subjects: subjects,
	}, metav1.CreateOptions{}))(t).Name
}

func ConfigMaps(namespace string) string { return "/api/v1/namespaces/" + namespace + "/configmaps" }

// In returns the account with another context current.
func (a Account) In(t testing.TB, context string) Account {
	t.Helper()
	config := Must(clientcmd.LoadFromFile(a.Kubeconfig))(t)
	config.CurrentContext = context
	a.Kubeconfig = WriteFile(t, "kubeconfig", Must(clientcmd.Write(*config))(t))
	return a
}

// Allow gives a subject rules, in YAML, throughout the shared cluster. It returns once
// the API server and each of the shared gateway's mirrors have seen them.
func Allow(t testing.TB, subject rbacv1.Subject, rules string) {
	t.Helper()
	name := Unique("grant")
	role, binding, _ := strings.Cut(RoleAndBinding(name, rules, subject), "\n---\n")
	Seed(t, rbacPath+"clusterroles", role)
	Seed(t, rbacPath+"clusterrolebindings", binding)
	witness := SharedGateway(t).WithCert(t, Must(PartnerCA(t).Client(name))(t))
	for _, cluster := range []string{"default", "front", "open"} {
		Eventually(t, func() error {
			if got := witness.Get("/clusters/" + cluster + "/" + name); got.Code != 404 {
				return fmt.Errorf("%s: %v", cluster, got)
			}
			return nil
		})
	}
}

// RoleAndBinding is a role and its binding. Both also let the user of their own name, and the
// subject, get the path of that name, which shows when they are in force.
func RoleAndBinding(name, rules string, subject rbacv1.Subject) string {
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

// Authority opens the gateway's own CA, as its operator can.
func (g *Gateway) Authority(t testing.TB) *lab.Authority {
	t.Helper()
	return Must(lab.ReadAuthority(g.Data("pki/ca.crt"), g.Data("pki/ca.key")))(t)
}

// Diagnosis returns the findings as lines, having checked that each trouble has a cure and
// that the exit code follows the failures.
func Diagnosis(t testing.TB, a Account, args ...string) string {
	t.Helper()
	result := a.CLI(t, append([]string{"doctor", "-o", "json"}, args...)...)
	var lines string
	for _, f := range Decode[[]server.Finding](t, result.Stdout) {
		Equal(t, f.Cure == "", f.Result == "ok")
		lines += fmt.Sprintf("%s %s: %s => %s\n", f.Result, f.Check, f.Detail, f.Cure)
	}
	Equal(t, result.Code == 1, strings.Contains("\n"+lines, "\nfailed "))
	return lines
}
