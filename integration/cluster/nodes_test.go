package cluster

import (
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/clientcmd"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// machines is a cluster of its own, since a scheduler and the profiles' bindings would
// reach into every other test, with a gateway that takes its certificates.
type machines struct {
	cluster *lab.Cluster
	gateway *Gateway
	direct  Account
	// pki is the folder of the preset's files.
	pki string
}

func TestMachinesGetTheirIdentityThroughTheGateway(t *testing.T) {
	t.Parallel()
	m := &machines{cluster: Must(Lab(t).StartCluster(t.Context(), SharedEtcd(t)))(t), pki: t.TempDir()}
	t.Cleanup(m.cluster.Stop)
	m.direct = Account{Kubeconfig: m.cluster.AdminKubeconfig}
	m.gateway = StartGateway(t, fmt.Sprintf("audit: {path: audit.log}\nclusters: [{name: lab, kubeconfig: %s, clientCAFiles: [%s]}]",
		Must(Lab(t).Enroll(t.Context(), m.cluster, "gatehouse", ""))(t), m.cluster.CAFile))
	OK(t, Account{}.CLI(t, "pki", "apply", "--host-role", "control-plane", "-f", WriteFile(t, "pki.yaml", fmt.Appendf(nil, `
dir: %s
authorities: [{name: cluster, certFile: %s, keyFile: %s}]
presets:
  kubernetes: {nodeName: static, kubeconfig: {server: %s/clusters/lab, caFile: %s}}
`, m.pki, m.cluster.CAFile, m.cluster.CAKeyFile, m.gateway.URL(), m.gateway.Data("pki/ca.crt")))))
	manager := Must(Lab(t).StartControllers(m.cluster, m.component("kube-controller-manager").Kubeconfig,
		"--leader-elect=true", "--use-service-account-credentials",
		"--controllers=csrapproving,csrsigning,deployment,replicaset",
		"--cluster-signing-cert-file="+m.pki+"/kube-controller-manager/cluster.crt",
		"--cluster-signing-key-file="+m.pki+"/kube-controller-manager/cluster.key"))(t)
	t.Cleanup(manager.Kill)

	t.Run("the profiles allow what they say and no more", m.testProfiles)
	t.Run("the control plane runs on the preset's certificates", m.testControlPlane)
	t.Run("a kubelet joins and renews and is shut out", m.testKubelet)
}

func (m *machines) component(name string) Account {
	return Account{Kubeconfig: filepath.Join(m.pki, name, name+".kubeconfig")}
}

func (m *machines) applyProfile(t *testing.T, args ...string) {
	t.Helper()
	manifests := OK(t, Account{}.CLI(t, append([]string{"policy", "profile"}, args...)...))
	OK(t, m.gateway.Admin().Kubectl(t, "apply", "-f", WriteFile(t, "profile.yaml", []byte(manifests))))
}

// decides asks the API server; each question is "VERB GROUP/RESOURCE[/SUB] NAMESPACE NAME", with - for none.
func (m *machines) decides(t *testing.T, who, group string, allowed bool, questions ...string) {
	t.Helper()
	for _, question := range questions {
		words := strings.Fields(question + " - -")
		for i := range words {
			words[i] = strings.TrimPrefix(words[i], "-")
		}
		resource := append(strings.Split(words[1], "/"), "")
		Eventually(t, func() error {
			answer, err := m.cluster.Admin.AuthorizationV1().SubjectAccessReviews().
				Create(t.Context(), &authorizationv1.SubjectAccessReview{
					Spec: authorizationv1.SubjectAccessReviewSpec{
						User: who, Groups: []string{group}, ResourceAttributes: &authorizationv1.ResourceAttributes{
							Verb: words[0], Group: resource[0], Resource: resource[1],
							Subresource: resource[2], Namespace: words[2], Name: words[3],
						},
					},
				}, metav1.CreateOptions{})
			if err == nil && answer.Status.Allowed != allowed {
				return fmt.Errorf("%s %s: %s: want %t", who, group, question, allowed)
			}
			return err
		})
	}
}

func (m *machines) testProfiles(t *testing.T) {
	const (
		accounts = "system:serviceaccount:kube-system:"
		csr      = "certificates.k8s.io/certificatesigningrequests"
		leases   = "coordination.k8s.io/leases"
	)
	m.applyProfile(t, "node-agent", "--secret", "one", "two", "--secret", "three")
	shared := []string{
		"get /secrets kube-system one", "get /secrets kube-system two", "watch /secrets kube-system three",
		"create " + leases + " node-agent-leases", "get " + leases + " node-agent-leases l", "update " + leases + " node-agent-leases l",
	}
	neither := []string{
		"get /secrets kube-system four", "list /secrets kube-system", "get /secrets default one",
		"update /secrets kube-system one", "create /pods kube-system",
		"update " + leases + " kube-system kube-scheduler", "update " + leases + " kube-node-lease n",
		"delete /nodes - n", "create /nodes", "get /nodes/proxy - n",
		"create " + csr + "/selfnodeclient", "update " + csr + "/approval - c",
	}
	agentsOwn := []string{"get /nodes - n", "list /nodes", "watch /nodes", "update /nodes - n", "patch /nodes - n", "get /nodes/status - n",
		"update /nodes/status - n", "patch /nodes/status - n", "create /events default", "patch events.k8s.io/events default e"}
	joining := []string{"create " + csr, "watch " + csr, "create " + csr + "/nodeclient"}
	m.decides(t, accounts+"node-agent", "none", true, append(agentsOwn, shared...)...)
	m.decides(t, accounts+"node-agent", "none", false, append(joining, neither...)...)
	m.decides(t, "someone", "system:bootstrappers", true, append(joining, shared...)...)
	m.decides(t, "someone", "system:bootstrappers", false, append(agentsOwn, neither...)...)
	m.decides(t, "someone", "system:nodes", true, "create "+csr+"/selfnodeclient")
	m.decides(t, "someone", "system:nodes", false, append(shared, "create "+csr+"/nodeclient")...)

	m.applyProfile(t, "node-agent")
	m.decides(t, accounts+"node-agent", "system:bootstrappers", false, "get /secrets kube-system one",
		"list /secrets kube-system", "get /secrets kube-system any")
	for _, name := range []string{"", "*"} {
		Fails(t, Account{}.CLI(t, "policy", "profile", "node-agent", "--secret", name), "not a secret's name")
	}
	Fails(t, Account{}.CLI(t, "policy", "profile", "kube-dns", "--secret", "one"), "only in the profile node-agent")
	Fails(t, Account{}.CLI(t, "policy", "profile", "dns"), "kube-dns")
	Lacks(t, OK(t, Account{}.CLI(t, "policy", "profile", "node-agent", "--lease-namespace", "monitoring")), "kind: Namespace")
	Contains(t, Account{}.CLI(t, "policy", "profile", "node-agent", "--lease-namespace", "kube-system").Stderr, "Warning")

	// Outside kube-system, where Kubernetes itself binds an account of this name.
	m.applyProfile(t, "kube-dns", "-n", "default")
	m.applyProfile(t, "dns-autoscaler")
	dns := []string{"list /services", "watch /endpoints", "watch discovery.k8s.io/endpointslices"}
	scaling := []string{"list /nodes", "get /configmaps kube-system c", "create /configmaps kube-system"}
	for _, resource := range []string{"/replicationcontrollers", "apps/deployments", "apps/replicasets"} {
		scaling = append(scaling, "get "+resource+"/scale kube-system d", "update "+resource+"/scale kube-system d")
	}
	m.decides(t, "system:serviceaccount:default:kube-dns", "none", true, dns...)
	m.decides(t, "system:serviceaccount:default:kube-dns", "none", false,
		append(scaling, "update /services default s", "list /pods", "list /secrets")...)
	m.decides(t, accounts+"dns-autoscaler", "none", true, scaling...)
	m.decides(t, accounts+"dns-autoscaler", "none", false, append(dns,
		"update apps/deployments kube-system d", "update apps/deployments/scale default d",
		"update /configmaps kube-system c", "update /nodes - n", "get /secrets kube-system one")...)
	OK(t, m.direct.Kubectl(t, "-n", "kube-system", "get", "sa", "node-agent", "dns-autoscaler"))
}

func (m *machines) testControlPlane(t *testing.T) {
	scheduler := Must(Lab(t).Start(t.TempDir(), "kube-scheduler", "--secure-port=0",
		"--kubeconfig="+m.component("kube-scheduler").Kubeconfig))(t)
	t.Cleanup(scheduler.Kill)
	OK(t, m.component("kubelet").Kubectl(t, "create", "--validate=false", "-f", WriteFile(t, "node.yaml",
		[]byte("{apiVersion: v1, kind: Node, metadata: {name: static}, status: {capacity: {pods: 10, cpu: 1, memory: 1Gi}}}"))))
	OK(t, m.direct.Kubectl(t, "taint", "node", "static", "node.kubernetes.io/not-ready-"))
	OK(t, m.direct.Kubectl(t, "create", "deployment", "web", "--image", "none"))
	Eventually(t, func() error {
		return Containing(m.direct.Kubectl(t, "get", "pods", "-o", "jsonpath={..nodeName}").Stdout, "static")
	})
	log := func() string { return m.gateway.AuditLog(t) }
	FindEvent(t, log, `"username":"system:kube-scheduler"`, "/binding", `"code":201`)
	FindEvent(t, log, `"username":"system:kube-controller-manager"`, "/leases", `"code":20`)
	FindEvent(t, log, `"username":"system:serviceaccount:kube-system:replicaset-controller"`, "/pods", `"code":201`)
	OK(t, m.component("kube-proxy").Kubectl(t, "get", "endpointslices", "-A"))
	Fails(t, m.component("kube-proxy").Kubectl(t, "get", "secrets"), "system:kube-proxy")
}

// startKubelet runs a kubelet up to its container runtime, of which there is none.
func startKubelet(t *testing.T, dir, settings string, args ...string) *lab.Process {
	t.Helper()
	config := WriteFile(t, "kubelet.yaml",
		[]byte(`--- {apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, address: 127.0.0.1, enableServer: false,
healthzPort: 0, failSwapOn: false, oomScoreAdj: 0, containerRuntimeEndpoint: "unix://`+dir+`/cri", `+settings+`}`))
	kubelet := Must(Lab(t).Start(dir, "kubelet", append(args, "--config="+config, "--hostname-override=joined",
		"--root-dir="+dir, "--cert-dir="+dir, "--kubeconfig="+dir+"/kubeconfig")...))(t)
	t.Cleanup(kubelet.Kill)
	return kubelet
}

func (m *machines) testKubelet(t *testing.T) {
	g, dir := m.gateway, Must(Lab(t).NewDir("kubelet"))(t)
	m.applyProfile(t, "node-agent")
	bootstrap := g.Admin().Issue(t, "", "node-token", "create", "-o", "kubeconfig")
	Equal(t, len(Must(clientcmd.LoadFromFile(bootstrap.Kubeconfig))(t).Contexts), 1)
	first, current := startKubelet(t, dir, "", "--bootstrap-kubeconfig="+bootstrap.Kubeconfig), dir+"/kubelet-client-current.pem"
	Eventually(t, func() error { _, err := os.Stat(current); return errors.Join(err, Containing(first.Log(), dir+"/cri")) })
	first.Kill()
	node := Account{Kubeconfig: dir + "/kubeconfig"}
	Contains(t, ReadFile(t, node.Kubeconfig), g.URL())
	Equal(t, whoami(t, node).Username, "system:node:joined")
	log := func() string { return g.AuditLog(t) }
	FindEvent(t, log, `"username":"system:bootstrap:`+bootstrap.Token[:6], "/certificatesigningrequests", `"code":201`)

	OK(t, m.direct.Kubectl(t, "create", "secret", "generic", "unrelated"))
	OK(t, node.Kubectl(t, "create", "--validate=false",
		"-f", WriteFile(t, "node.yaml", []byte("{apiVersion: v1, kind: Node, metadata: {name: joined}}"))))
	OK(t, node.Kubectl(t, "get", "node", "joined"))
	Fails(t, node.Kubectl(t, "get", "secret", "unrelated"), "Forbidden", "no relationship")
	Fails(t, node.Kubectl(t, "get", "node", "static"), "Forbidden")
	held := lab.Pair{Cert: []byte(ReadFile(t, current)), Key: []byte(ReadFile(t, current))}
	g.WithCert(t, held).Send("PATCH", "/api/v1/nodes/static", `{"metadata":{"labels":{"a":"b"}}}`, AsMerge).Is(t, 403)
	g.WithCert(t, held).Get("/gatehouse/apis").Is(t, 401)

	// With a certificate near its end, and a runtime that keeps it waiting, it renews by itself.
	OK(t, g.Admin().CLI(t, "node-token", "revoke", bootstrap.Token))
	key, keyPEM, _ := pki.NewKey()
	ending := Must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject:     pkix.Name{CommonName: "system:node:joined", Organization: []string{"system:nodes"}},
		ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		NotBefore:   time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(time.Hour),
	}, m.cluster.CA.Cert, key.Public(), Must(pki.ReadKey(m.cluster.CAKeyFile))(t)))(t)
	Check(t, os.WriteFile(current, append(pki.EncodeDER(ending), keyPEM...), 0o600))
	runtime := Must((&net.ListenConfig{}).Listen(t.Context(), "unix", dir+"/cri"))(t)
	defer runtime.Close()
	second := startKubelet(t, dir, "rotateCertificates: true")
	Eventually(t, func() error {
		if certs, err := pki.ReadCertificates(current); err != nil || time.Until(certs[0].NotAfter) < 24*time.Hour {
			return fmt.Errorf("it has not renewed (%w):\n%s", err, second.Log())
		}
		return nil
	})
	second.Kill()
	FindEvent(t, log, `"username":"system:node:joined"`, "/certificatesigningrequests", `"code":201`)

	renewed := g.WithCert(t, lab.Pair{Cert: []byte(ReadFile(t, current)), Key: []byte(ReadFile(t, current))})
	open := LiveStreams{}
	open.Follow("watch", renewed.Stream("/api/v1/nodes?watch=1&fieldSelector=metadata.name%3Djoined").Body)
	revoked := g.Admin().CLI(t, "cert", "revoke", current)
	Contains(t, OK(t, revoked)+revoked.Stderr, "cert revoke --node joined")
	open.AllEnd(t)
	Fails(t, node.Kubectl(t, "get", "node", "joined"), "revoked")
	OK(t, m.component("kubelet").Kubectl(t, "get", "node", "static"))
	// As the remark says, its first certificate is another.
	g.WithCert(t, held).Get("/api/v1/nodes/joined").Is(t, 200)
	open = LiveStreams{}
	open.Follow("watch", g.WithCert(t, held).Stream("/api/v1/nodes?watch=1&fieldSelector=metadata.name%3Djoined").Body)
	for range 2 {
		OK(t, g.Admin().CLI(t, "cert", "revoke", "--node", "joined", "--reason", "stolen"))
	}
	open.AllEnd(t)
	g.WithCert(t, held).Get("/api/v1/nodes/joined").Is(t, 403, "stolen")
	g.WithCert(t, held).Send("POST", "/apis/certificates.k8s.io/v1/certificatesigningrequests", "{}").Is(t, 403, "stolen")
	OK(t, m.component("kubelet").Kubectl(t, "get", "node", "static"))
	Fails(t, g.Admin().CLI(t, "cert", "revoke", "--node", "joined", "--cluster", "other"), "--cluster")
	Contains(t, g.Admin().CLI(t, "cert", "revoke", "--node", "mistyped").Stderr, `has no node "mistyped"`)
	Fails(t, g.Admin().CLI(t, "cert", "revoke", "--node", "*"), "not a node's name")
}

func TestNodeTokensAreMadeListedAndRevokedAtOnce(t *testing.T) {
	t.Parallel()
	g, team := SharedGateway(t), "system:bootstrappers:"+Unique("team")
	admin := g.Admin()
	Allow(t, Group(team), `{apiGroups: [""], resources: [configmaps], verbs: [watch]}`)
	token := OK(t, admin.CLI(t, "node-token", "create", "--group", team, "--ttl", "10m", "--description", "rack\x1b[2J"))
	Equal(t, len(token), len("abcdef.0123456789abcdef\n"))
	token = strings.TrimSpace(token)
	id, secret, _ := strings.Cut(token, ".")
	c := g.WithToken(t, token)
	Eventually(t, func() error { return c.Get("/api").Expect(200) })
	Equal(t, c.Whoami("").Groups, []string{"system:bootstrappers", team, "system:authenticated"})
	for _, format := range []string{"table", "json", "yaml"} {
		listed := OK(t, admin.In(t, "gatehouse").CLI(t, "node-token", "list", "--cluster", "default", "-o", format))
		Contains(t, listed, id, team, "rack")
		Lacks(t, listed, secret, "\x1b")
	}
	open := LiveStreams{}
	open.Follow("watch", c.Stream("/api/v1/configmaps?watch=1").Body)
	OK(t, admin.Kubectl(t, "-n", "kube-system", "delete", "secret", "bootstrap-token-"+id, "--dry-run=server"))
	c.Get("/api").Is(t, 200)
	OK(t, admin.CLI(t, "node-token", "revoke", id))
	c.Get("/api").Is(t, 401, "revoked")
	open.AllEnd(t)
	Lacks(t, g.AuditLog(t)+g.Log(), secret)

	Fails(t, admin.CLI(t, "node-token", "revoke", token), "has no node token "+id)
	cut := admin.CLI(t, "node-token", "revoke", token[:20])
	Fails(t, cut, "neither a node token")
	Lacks(t, cut.Stderr, secret[:10])
	Fails(t, admin.CLI(t, "node-token", "create", "--ttl", "2d"), "24h")
	Fails(t, admin.CLI(t, "node-token", "create", "--group", "system:masters"), "system:bootstrappers:NAME")
	Fails(t, admin.In(t, "gatehouse").CLI(t, "node-token", "create"), "--cluster")
	Fails(t, g.NewAccount(t, "anyone").CLI(t, "node-token", "create"), "forbidden")
}
