package load

import (
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// BenchmarkAPIServerCPU is the work that each way to the cluster makes for it. An API server verifies a client
// certificate on every request, the front proxy's too, so the direct way is measured with either credential.
func BenchmarkAPIServerCPU(b *testing.B) {
	u, cluster := realUpstream(b), SharedCluster(b)
	_, impersonating := u.gatewayOf(b, onAllCores(), "impersonate, ", "")
	subjects := []subject{
		u.direct(b), u.directWithCertificate(b), u.baseline(b), impersonating[0],
		u.asFrontProxy(b, "requestHeader, ", cluster.FrontProxyCert, cluster.FrontProxyKey), u.asListedFrontProxy(b),
	}
	for i := range subjects {
		subjects[i].pids = []int{cluster.APIServer.PID()}
	}
	measure := func(judged ...string) {
		compareCPU(b, subjects, func(name string) float64 {
			if handoff, _, _ := strings.Cut(name, ","); slices.Contains(judged, handoff) {
				return 1
			}
			return 0
		}, getting(b, subjects, u.small, 900))
	}
	for b.Loop() {
		measure("impersonate", "requestHeader")
		addClusterRoleBindings(b, 5000)
		fmt.Println("  Among 5,000 ClusterRoleBindings:")
		measure("requestHeader")
	}
}

func (u *upstream) asFrontProxy(b *testing.B, name, certFile, keyFile string) subject {
	handoff := fmt.Sprintf("handoff: requestHeader, frontProxy: {certFile: %s, keyFile: %s}", certFile, keyFile)
	enrolled := Must(Lab(b).Enroll(b.Context(), SharedCluster(b), Unique("gatehouse"), "clusters: [{"+handoff+"}]"))(b)
	_, subjects := u.gatewayOf(b, onAllCores(), name, fmt.Sprintf("clusters: [{kubeconfig: %s, %s}]", enrolled, handoff))
	return subjects[0]
}

// asListedFrontProxy has a certificate that is itself in the API server's file of CAs, and so has no signature to verify.
// Another CA has signed it, so no request passes until the API server has read that file again.
func (u *upstream) asListedFrontProxy(b *testing.B) subject {
	pair, file := Must(Must(lab.NewAuthority())(b).Client("front-proxy"))(b), SharedCluster(b).FrontProxyCAFile
	before := []byte(ReadFile(b, file))
	Check(b, os.WriteFile(file, slices.Concat(before, pair.Cert), 0o600))
	b.Cleanup(func() { Check(b, os.WriteFile(file, before, 0o600)) })
	return u.asFrontProxy(b, "requestHeader, certificate listed, ", WriteFile(b, "crt", pair.Cert), WriteFile(b, "key", pair.Key))
}

func (u *upstream) directWithCertificate(b *testing.B) subject {
	s, pair := u.direct(b), Must(SharedCluster(b).CA.Client("alice", u.groups()...))(b)
	connect := s.connect
	s.name, s.connect = "direct with a certificate", func() *Caller {
		c := connect()
		c.Token = ""
		c.Client.Transport.(*http.Transport).TLSClientConfig.Certificates = []tls.Certificate{Must(pair.TLS())(b)}
		return c
	}
	return s
}

// addClusterRoleBindings adds some that name nobody who asks, until the benchmark ends.
func addClusterRoleBindings(b *testing.B, count int) {
	config := Must(lab.RESTConfig(SharedCluster(b).AdminKubeconfig, ""))(b)
	config.QPS = -1
	bindings := Must(kubernetes.NewForConfig(config))(b).RbacV1().ClusterRoleBindings()
	label := Unique("crowd")
	b.Cleanup(func() {
		ours := metav1.ListOptions{LabelSelector: label}
		// The API server gives one deletion a minute, which may not do for all.
		for tries := 1; bindings.DeleteCollection(context.Background(), metav1.DeleteOptions{}, ours) != nil; tries++ {
			if tries == 5 {
				b.Fatal("the ClusterRoleBindings could not be deleted, and would slow the later benchmarks")
			}
		}
	})
	for i := range count {
		name := fmt.Sprint(label, "-", i)
		Must(bindings.Create(b.Context(), &rbacv1.ClusterRoleBinding{
			ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{label: ""}},
			RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "view"}, Subjects: []rbacv1.Subject{Group(name)},
		}, metav1.CreateOptions{}))(b)
	}
}
