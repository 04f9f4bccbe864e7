package integration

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

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// machines is a cluster of its own, since a scheduler and the profiles' bindings would
// reach into every other test, with a gateway that takes its certificates.
type machines struct {
	cluster *lab.Cluster
	gateway *gateway
	direct  account
	// pki is the folder of the preset's files.
	pki string
}

func TestMachinesGetTheirIdentityThroughTheGateway(t *testing.T) {
	t.Parallel()
	m := &machines{cluster: must(theLab.StartCluster(t.Context(), theEtcd))(t), pki: t.TempDir()}
	t.Cleanup(m.cluster.Stop)
	m.direct = account{kubeconfig: m.cluster.AdminKubeconfig}
	m.gateway = startGateway(t, fmt.Sprintf("audit: {path: audit.log}\nclusters: [{name: lab, kubeconfig: %s, clientCAFiles: [%s]}]",
		must(theLab.Enroll(t.Context(), m.cluster, "gatehouse", ""))(t), m.cluster.CAFile))
	ok(t, account{}.cli(t, "pki", "apply", "--host-role", "control-plane", "-f", writeFile(t, "pki.yaml", fmt.Appendf(nil, `
dir: %s
authorities: [{name: cluster, certFile: %s, keyFile: %s}]
presets:
  kubernetes: {nodeName: static, kubeconfig: {server: %s/clusters/lab, caFile: %s}}
`, m.pki, m.cluster.CAFile, m.cluster.CAKeyFile, m.gateway.URL(), m.gateway.Data("pki/ca.crt")))))
	manager := must(theLab.StartControllers(m.cluster, m.component("kube-controller-manager").kubeconfig, "--leader-elect=true", "--use-service-account-credentials",
		"--controllers=csrapproving,csrsigning,deployment,replicaset",
		"--cluster-signing-cert-file="+m.pki+"/kube-controller-manager/cluster.crt", "--cluster-signing-key-file="+m.pki+"/kube-controller-manager/cluster.key"))(t)
	t.Cleanup(manager.Kill)

	t.Run("the profiles allow what they say and no more", m.testProfiles)
	t.Run("the control plane runs on the preset's certificates", m.testControlPlane)
	t.Run("a kubelet joins and renews and is shut out", m.testKubelet)
}

func (m *machines) component(name string) account {
	return account{kubeconfig: filepath.Join(m.pki, name, name+".kubeconfig")}
}

func (m *machines) applyProfile(t *testing.T, args ...string) {
	t.Helper()
	manifests := ok(t, account{}.cli(t, append([]string{"policy", "profile"}, args...)...))
	ok(t, m.gateway.admin().kubectl(t, "apply", "-f", writeFile(t, "profile.yaml", []byte(manifests))))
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
		eventually(t, func() error {
			answer, err := m.cluster.Admin.AuthorizationV1().SubjectAccessReviews().Create(t.Context(), &authorizationv1.SubjectAccessReview{
				Spec: authorizationv1.SubjectAccessReviewSpec{User: who, Groups: []string{group}, ResourceAttributes: &authorizationv1.ResourceAttributes{
					Verb: words[0], Group: resource[0], Resource: resource[1], Subresource: resource[2], Namespace: words[2], Name: words[3],
				}},
			}, metav1.CreateOptions{})
			if err == nil && answer.Status.Allowed != allowed {
				return fmt.Errorf("%s %s: %s: want %t", who, group, question, allowed)
			}
			return err
		})
	}
}

func (m *machines) testProfiles(t *testing.T) {
	const accounts, csr, leases = "system:serviceaccount:kube-system:", "certificates.k8s.io/certificatesigningrequests", "coordination.k8s.io/leases"
	m.applyProfile(t, "node-agent", "--secret", "one", "two", "--secret", "three")
	shared := []string{
		"get /secrets kube-system one", "get /secrets kube-system two", "watch /secrets kube-system three",
		"create " + leases + " node-agent-leases", "get " + leases + " node-agent-leases l", "update " + leases + " node-agent-leases l",
	}
	neither := []string{
		"get /secrets kube-system four", "list /secrets kube-system", "get /secrets default one", "update /secrets kube-system one", "create /pods kube-system",
		"update " + leases + " kube-system kube-scheduler", "update " + leases + " kube-node-lease n", "delete /nodes - n", "create /nodes", "get /nodes/proxy - n",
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
	m.decides(t, accounts+"node-agent", "system:bootstrappers", false, "get /secrets kube-system one", "list /secrets kube-system", "get /secrets kube-system any")
	for _, name := range []string{"", "*"} {
		fails(t, account{}.cli(t, "policy", "profile", "node-agent", "--secret", name), "not a secret's name")
	}
	fails(t, account{}.cli(t, "policy", "profile", "kube-dns", "--secret", "one"), "only in the profile node-agent")
	fails(t, account{}.cli(t, "policy", "profile", "dns"), "kube-dns")
	lacks(t, ok(t, account{}.cli(t, "policy", "profile", "node-agent", "--lease-namespace", "monitoring")), "kind: Namespace")
	contains(t, account{}.cli(t, "policy", "profile", "node-agent", "--lease-namespace", "kube-system").Stderr, "Warning")

	// Outside kube-system, where Kubernetes itself binds an account of this name.
	m.applyProfile(t, "kube-dns", "-n", "default")
	m.applyProfile(t, "dns-autoscaler")
	dns := []string{"list /services", "watch /endpoints", "watch discovery.k8s.io/endpointslices"}
	scaling := []string{"list /nodes", "get /configmaps kube-system c", "create /configmaps kube-system"}
	for _, resource := range []string{"/replicationcontrollers", "apps/deployments", "apps/replicasets"} {
		scaling = append(scaling, "get "+resource+"/scale kube-system d", "update "+resource+"/scale kube-system d")
	}
	m.decides(t, "system:serviceaccount:default:kube-dns", "none", true, dns...)
	m.decides(t, "system:serviceaccount:default:kube-dns", "none", false, append(scaling, "update /services default s", "list /pods", "list /secrets")...)
	m.decides(t, accounts+"dns-autoscaler", "none", true, scaling...)
	m.decides(t, accounts+"dns-autoscaler", "none", false, append(dns,
		"update apps/deployments kube-system d", "update apps/deployments/scale default d", "update /configmaps kube-system c", "update /nodes - n", "get /secrets kube-system one")...)
	ok(t, m.direct.kubectl(t, "-n", "kube-system", "get", "sa", "node-agent", "dns-autoscaler"))
}

func (m *machines) testControlPlane(t *testing.T) {
	scheduler := must(theLab.Start(t.TempDir(), "kube-scheduler", "--secure-port=0", "--kubeconfig="+m.component("kube-scheduler").kubeconfig))(t)
	t.Cleanup(scheduler.Kill)
	ok(t, m.component("kubelet").kubectl(t, "create", "--validate=false", "-f", writeFile(t, "node.yaml",
		[]byte("{apiVersion: v1, kind: Node, metadata: {name: static}, status: {capacity: {pods: 10, cpu: 1, memory: 1Gi}}}"))))
	ok(t, m.direct.kubectl(t, "taint", "node", "static", "node.kubernetes.io/not-ready-"))
	ok(t, m.direct.kubectl(t, "create", "deployment", "web", "--image", "none"))
	eventually(t, func() error {
		return containing(m.direct.kubectl(t, "get", "pods", "-o", "jsonpath={..nodeName}").Stdout, "static")
	})
	log := func() string { return m.gateway.auditLog(t) }
	findEvent(t, log, `"username":"system:kube-scheduler"`, "/binding", `"code":201`)
	findEvent(t, log, `"username":"system:kube-controller-manager"`, "/leases", `"code":20`)
	findEvent(t, log, `"username":"system:serviceaccount:kube-system:replicaset-controller"`, "/pods", `"code":201`)
	ok(t, m.component("kube-proxy").kubectl(t, "get", "endpointslices", "-A"))
	fails(t, m.component("kube-proxy").kubectl(t, "get", "secrets"), "system:kube-proxy")
}

// startKubelet runs a kubelet up to its container runtime, of which there is none.
func startKubelet(t *testing.T, dir, settings string, args ...string) *lab.Process {
	t.Helper()
	config := writeFile(t, "kubelet.yaml", []byte(`--- {apiVersion: kubelet.config.k8s.io/v1beta1, kind: KubeletConfiguration, address: 127.0.0.1, enableServer: false,
healthzPort: 0, failSwapOn: false, oomScoreAdj: 0, containerRuntimeEndpoint: "unix://`+dir+`/cri", `+settings+`}`))
	kubelet := must(theLab.Start(dir, "kubelet", append(args, "--config="+config, "--hostname-override=joined", "--root-dir="+dir, "--cert-dir="+dir, "--kubeconfig="+dir+"/kubeconfig")...))(t)
	t.Cleanup(kubelet.Kill)
	return kubelet
}

func (m *machines) testKubelet(t *testing.T) {
	g, dir := m.gateway, must(theLab.NewDir("kubelet"))(t)
	m.applyProfile(t, "node-agent")
	bootstrap := g.admin().issue(t, "", "node-token", "create", "-o", "kubeconfig")
	equal(t, len(must(clientcmd.LoadFromFile(bootstrap.kubeconfig))(t).Contexts), 1)
	first, current := startKubelet(t, dir, "", "--bootstrap-kubeconfig="+bootstrap.kubeconfig), dir+"/kubelet-client-current.pem"
	eventually(t, func() error { _, err := os.Stat(current); return errors.Join(err, containing(first.Log(), dir+"/cri")) })
	first.Kill()
	node := account{kubeconfig: dir + "/kubeconfig"}
	contains(t, readFile(t, node.kubeconfig), g.URL())
	equal(t, whoami(t, node).Username, "system:node:joined")
	log := func() string { return g.auditLog(t) }
	findEvent(t, log, `"username":"system:bootstrap:`+bootstrap.token[:6], "/certificatesigningrequests", `"code":201`)

	ok(t, m.direct.kubectl(t, "create", "secret", "generic", "unrelated"))
	ok(t, node.kubectl(t, "create", "--validate=false", "-f", writeFile(t, "node.yaml", []byte("{apiVersion: v1, kind: Node, metadata: {name: joined}}"))))
	ok(t, node.kubectl(t, "get", "node", "joined"))
	fails(t, node.kubectl(t, "get", "secret", "unrelated"), "Forbidden", "no relationship")
	fails(t, node.kubectl(t, "get", "node", "static"), "Forbidden")
	held := lab.Pair{Cert: []byte(readFile(t, current)), Key: []byte(readFile(t, current))}
	g.withCert(t, held).send("PATCH", "/api/v1/nodes/static", `{"metadata":{"labels":{"a":"b"}}}`, asMerge).is(t, 403)
	g.withCert(t, held).get("/gatehouse/apis").is(t, 401)

	// With a certificate near its end, and a runtime that keeps it waiting, it renews by itself.
	ok(t, g.admin().cli(t, "node-token", "revoke", bootstrap.token))
	key, keyPEM, _ := pki.NewKey()
	ending := must(x509.CreateCertificate(rand.Reader, &x509.Certificate{
		Subject: pkix.Name{CommonName: "system:node:joined", Organization: []string{"system:nodes"}}, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth},
		NotBefore: time.Now().AddDate(-1, 0, 0), NotAfter: time.Now().Add(time.Hour),
	}, m.cluster.CA.Cert, key.Public(), must(pki.ReadKey(m.cluster.CAKeyFile))(t)))(t)
	check(t, os.WriteFile(current, append(pki.EncodeDER(ending), keyPEM...), 0o600))
	runtime := must((&net.ListenConfig{}).Listen(t.Context(), "unix", dir+"/cri"))(t)
	defer runtime.Close()
	second := startKubelet(t, dir, "rotateCertificates: true")
	eventually(t, func() error {
		if certs, err := pki.ReadCertificates(current); err != nil || time.Until(certs[0].NotAfter) < 24*time.Hour {
			return fmt.Errorf("it has not renewed (%w):\n%s", err, second.Log())
		}
		return nil
	})
	second.Kill()
	findEvent(t, log, `"username":"system:node:joined"`, "/certificatesigningrequests", `"code":201`)

	renewed := g.withCert(t, lab.Pair{Cert: []byte(readFile(t, current)), Key: []byte(readFile(t, current))})
	open := liveStreams{}
	open.follow("watch", renewed.stream("/api/v1/nodes?watch=1&fieldSelector=metadata.name%3Djoined").Body)
	revoked := g.admin().cli(t, "cert", "revoke", current)
	contains(t, ok(t, revoked)+revoked.Stderr, "cert revoke --node joined")
	open.allEnd(t)
	fails(t, node.kubectl(t, "get", "node", "joined"), "revoked")
	ok(t, m.component("kubelet").kubectl(t, "get", "node", "static"))
	// As the remark says, its first certificate is another.
	g.withCert(t, held).get("/api/v1/nodes/joined").is(t, 200)
	open = liveStreams{}
	open.follow("watch", g.withCert(t, held).stream("/api/v1/nodes?watch=1&fieldSelector=metadata.name%3Djoined").Body)
	for range 2 {
		ok(t, g.admin().cli(t, "cert", "revoke", "--node", "joined", "--reason", "stolen"))
	}
	open.allEnd(t)
	g.withCert(t, held).get("/api/v1/nodes/joined").is(t, 403, "stolen")
	g.withCert(t, held).send("POST", "/apis/certificates.k8s.io/v1/certificatesigningrequests", "{}").is(t, 403, "stolen")
	ok(t, m.component("kubelet").kubectl(t, "get", "node", "static"))
	fails(t, g.admin().cli(t, "cert", "revoke", "--node", "joined", "--cluster", "other"), "--cluster")
	contains(t, g.admin().cli(t, "cert", "revoke", "--node", "mistyped").Stderr, `has no node "mistyped"`)
	fails(t, g.admin().cli(t, "cert", "revoke", "--node", "*"), "not a node's name")
}

func TestNodeTokensAreMadeListedAndRevokedAtOnce(t *testing.T) {
	t.Parallel()
	g, team := theGateway, "system:bootstrappers:"+unique("team")
	admin := g.admin()
	allow(t, group(team), `{apiGroups: [""], resources: [configmaps], verbs: [watch]}`)
	token := ok(t, admin.cli(t, "node-token", "create", "--group", team, "--ttl", "10m", "--description", "rack\x1b[2J"))
	equal(t, len(token), len("abcdef.0123456789abcdef\n"))
	token = strings.TrimSpace(token)
	id, secret, _ := strings.Cut(token, ".")
	c := g.withToken(t, token)
	eventually(t, func() error { return c.get("/api").expect(200) })
	equal(t, c.whoami("").Groups, []string{"system:bootstrappers", team, "system:authenticated"})
	for _, format := range []string{"table", "json", "yaml"} {
		listed := ok(t, admin.in(t, "gatehouse").cli(t, "node-token", "list", "--cluster", "default", "-o", format))
		contains(t, listed, id, team, "rack")
		lacks(t, listed, secret, "\x1b")
	}
	open := liveStreams{}
	open.follow("watch", c.stream("/api/v1/configmaps?watch=1").Body)
	ok(t, admin.kubectl(t, "-n", "kube-system", "delete", "secret", "bootstrap-token-"+id, "--dry-run=server"))
	c.get("/api").is(t, 200)
	ok(t, admin.cli(t, "node-token", "revoke", id))
	c.get("/api").is(t, 401, "revoked")
	open.allEnd(t)
	lacks(t, g.auditLog(t)+g.Log(), secret)

	fails(t, admin.cli(t, "node-token", "revoke", token), "has no node token "+id)
	cut := admin.cli(t, "node-token", "revoke", token[:20])
	fails(t, cut, "neither a node token")
	lacks(t, cut.Stderr, secret[:10])
	fails(t, admin.cli(t, "node-token", "create", "--ttl", "2d"), "24h")
	fails(t, admin.cli(t, "node-token", "create", "--group", "system:masters"), "system:bootstrappers:NAME")
	fails(t, admin.in(t, "gatehouse").cli(t, "node-token", "create"), "--cluster")
	fails(t, g.newAccount(t, "anyone").cli(t, "node-token", "create"), "forbidden")
}
