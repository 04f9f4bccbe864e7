package lab

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"k8s.io/client-go/kubernetes"

	"github.com/gatehouse/gatehouse/integration/internal/programs"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// Cluster is a control plane without nodes.
type Cluster struct {
	APIServer *Process
	Addr      string
	// CA signs the serving certificate and client certificates.
	CA                *Authority
	CAFile, CAKeyFile string
	// AdminKubeconfig and Admin go to the API server directly.
	AdminKubeconfig string
	Admin           *kubernetes.Clientset
	// AuditLog is the API server's, at the level Metadata.
	AuditLog string
	// FrontProxyCA signs what may assert identities in X-Remote- headers, and groups
	// in X-Lab-Group too. FrontProxyCert and FrontProxyKey are such a certificate.
	FrontProxyCA                  *Authority
	FrontProxyCAFile              string
	FrontProxyCert, FrontProxyKey string
	// EgressSocket is where the API server sends all that it has for nodes, pods and
	// services, as HTTP CONNECT. Nothing listens there unless a test does.
	EgressSocket string

	// SigningKey is the file of the key that signs service accounts' tokens.
	SigningKey string

	manager *Process
	files   *files
}

// URL is the API server's address.
func (c *Cluster) URL() string { return "https://" + c.Addr }

// Stop ends the control plane before the lab is closed.
func (c *Cluster) Stop() {
	c.manager.Kill()
	c.APIServer.Kill()
}

// The API server's own loopback traffic and access reviews would drown the rest.
const auditPolicy = `
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
- {level: None, users: [system:apiserver]}
- {level: None, resources: [{group: authorization.k8s.io, resources: [subjectaccessreviews]}]}
- {level: Metadata}
`

// StartCluster starts an API server with a prefix of its own in etcd, and the
// controllers that fill the default roles and give pods their service account.
func (l *Lab) StartCluster(ctx context.Context, etcd *Etcd) (*Cluster, error) {
	c := &Cluster{files: &files{}}
	var errs [4]error
	c.files.dir, errs[0] = l.NewDir("cluster")
	c.Addr, errs[1] = l.FreeAddr()
	c.CA, errs[2] = NewAuthority()
	c.FrontProxyCA, errs[3] = NewAuthority()
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	if err := l.startAPIServer(ctx, c, etcd); err != nil {
		return nil, err
	}
	var err error
	if c.manager, err = l.StartControllers(c, c.AdminKubeconfig,
		"--controllers=clusterrole-aggregation,serviceaccount,namespace"); err != nil {
		return nil, err
	}
	return c, c.manager.Await(ctx, func() error {
		// Its pod rules come from view, by way of edit.
		role, err := c.Admin.RbacV1().ClusterRoles().Get(ctx, "admin", metav1.GetOptions{})
		if err == nil && !strings.Contains(role.String(), "pods/log") {
			return errors.New("the role admin has not been aggregated")
		}
		return err
	})
}

func (l *Lab) startAPIServer(ctx context.Context, c *Cluster, etcd *Etcd) error {
	f := c.files
	c.CAKeyFile = f.write("ca.key", c.CA.Pair.Key)
	c.CAFile, c.AuditLog = f.write("ca.crt", c.CA.Pair.Cert), filepath.Join(f.dir, "audit.log")
	cert, key := f.pair("server", func() (Pair, error) { return c.CA.Server() })
	_, signingKey, err := pki.NewKey()
	f.keep(err)
	c.SigningKey = f.write("service-accounts.key", signingKey)
	admin, err := c.CA.Client("lab-admin", "system:masters")
	f.keep(err)
	c.AdminKubeconfig = f.kubeconfig("admin", c.URL(), c.CA.Pair.Cert, admin.User())
	_, port, _ := net.SplitHostPort(c.Addr)
	args := []string{
		"--bind-address=127.0.0.1", "--secure-port=" + port, "--advertise-address=127.0.0.1", "--endpoint-reconciler-type=none",
		"--tls-cert-file=" + cert, "--tls-private-key-file=" + key, "--client-ca-file=" + c.CAFile,
		"--etcd-servers=" + etcd.URL(), "--etcd-prefix=/" + filepath.Base(f.dir),
		"--etcd-cafile=" + etcd.CAFile, "--etcd-certfile=" + etcd.CertFile, "--etcd-keyfile=" + etcd.KeyFile,
		"--service-cluster-ip-range=10.96.0.0/16",
		"--service-account-issuer=https://kubernetes.default.svc",
		"--service-account-key-file=" + c.SigningKey, "--service-account-signing-key-file=" + c.SigningKey,
		"--audit-policy-file=" + f.write("audit-policy.yaml", []byte(auditPolicy)), "--audit-log-path=" + c.AuditLog,
	}
	args = append(args, c.accessFlags()...)
	if f.err != nil {
		return f.err
	}
	config, err := RESTConfig(c.AdminKubeconfig, "")
	if err != nil {
		return err
	}
	if c.Admin, err = kubernetes.NewForConfig(config); err != nil {
		return err
	}
	if c.APIServer, err = l.Start(f.dir, "kube-apiserver", args...); err != nil {
		return err
	}
	return c.APIServer.Await(ctx, func() error { return c.Admin.RESTClient().Get().AbsPath("/readyz").Do(ctx).Error() })
}

// StartSibling starts a further API server of a cluster, and does not wait for it.
func (l *Lab) StartSibling(c *Cluster, addr string, flags ...string) (*Process, error) {
	_, port, _ := net.SplitHostPort(addr)
	command := c.APIServer.command
	// Of a repeated flag the last counts, but the modes would add up.
	if slices.ContainsFunc(flags, setsModes) {
		command.Args = slices.DeleteFunc(slices.Clone(command.Args), setsModes)
	}
	command.Args = slices.Concat(command.Args, []string{
		"--secure-port=" + port, "--audit-log-path=", "--feature-gates=APIServerIdentity=false",
	}, flags)
	return l.StartCommand(command)
}

func setsModes(flag string) bool { return strings.HasPrefix(flag, "--authorization-mode=") }

// A further authorizer, whose grants no RBAC object shows, as with a cloud's IAM.
const abacPolicy = `{"apiVersion": "abac.authorization.kubernetes.io/v1beta1", "kind": "Policy",` +
	` "spec": {"group": "lab-abac", "namespace": "*", "apiGroup": "*", "resource": "*", "nonResourcePath": "*"}}`

const egressConfiguration = `
apiVersion: apiserver.k8s.io/v1beta1
kind: EgressSelectorConfiguration
egressSelections:
- name: cluster
  connection: {proxyProtocol: HTTPConnect, transport: {uds: {udsName: %q}}}
`

// accessFlags are the ways into the API server, and its way out to nodes.
func (c *Cluster) accessFlags() []string {
	f := c.files
	c.FrontProxyCert, c.FrontProxyKey = f.pair("front-proxy", func() (Pair, error) { return c.FrontProxyCA.Client("front-proxy") })
	c.FrontProxyCAFile = f.write("front-proxy-ca.crt", c.FrontProxyCA.Pair.Cert)
	c.EgressSocket = filepath.Join(f.dir, "egress")
	kubeletCert, kubeletKey := f.pair("kubelet-client", func() (Pair, error) { return c.CA.Client("kubelet-client") })
	flags := []string{
		"--authorization-mode=Node,RBAC,ABAC", "--authorization-policy-file=" + f.write("abac.jsonl", []byte(abacPolicy)),
		"--enable-bootstrap-token-auth", "--enable-admission-plugins=NodeRestriction",
		"--requestheader-client-ca-file=" + c.FrontProxyCAFile,
		"--requestheader-allowed-names=front-proxy",
		"--requestheader-username-headers=X-Remote-User",
		"--requestheader-group-headers=X-Remote-Group,X-Lab-Group", "--requestheader-extra-headers-prefix=X-Remote-Extra-",
		"--proxy-client-cert-file=" + c.FrontProxyCert, "--proxy-client-key-file=" + c.FrontProxyKey,
		"--kubelet-client-certificate=" + kubeletCert, "--kubelet-client-key=" + kubeletKey,
		"--egress-selector-config-file=" + f.write("egress.yaml", fmt.Appendf(nil, egressConfiguration, c.EgressSocket)),
	}
	// Releases before 1.32 have no such flag, and 1.32 has it behind a gate.
	if release, err := version.ParseGeneric(os.Getenv(programs.ReleaseVariable)); err != nil || release.Minor() >= 33 {
		flags = append(flags, "--requestheader-uid-headers=X-Remote-Uid")
	}
	return flags
}

// StartControllers starts a kube-controller-manager that listens on no port.
func (l *Lab) StartControllers(c *Cluster, kubeconfig string, args ...string) (*Process, error) {
	return l.Start(c.files.dir, "kube-controller-manager",
		append([]string{"--kubeconfig=" + kubeconfig, "--secure-port=0", "--leader-elect=false", "--kube-api-qps=200",
			"--service-account-private-key-file=" + c.SigningKey}, args...)...)
}

// Enroll enrolls the one cluster of a configuration, which may be empty, into a namespace, and
// returns the components' kubeconfig.
func (l *Lab) Enroll(ctx context.Context, c *Cluster, namespace, config string) (string, error) {
	dir, err := l.NewDir("enrollment")
	if err != nil {
		return "", err
	}
	f := &files{dir: dir}
	f.keep(l.With(ctx, c.AdminKubeconfig, "gatehouse", "cluster", "enroll",
		"-n", namespace, "--config", f.write("gatehouse.yaml", []byte(config))).Err())
	return filepath.Join(dir, "default.components.kubeconfig"), f.err
}
