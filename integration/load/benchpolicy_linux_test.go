package load

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"runtime"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	k8suser "k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/client-go/kubernetes"

	"github.com/gatehouse/gatehouse/authz"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
)

func teamBinding(i int, team string) rbacv1.RoleBinding {
	return rbacv1.RoleBinding{
		TypeMeta:   metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "RoleBinding"},
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("b", i), Namespace: fmt.Sprint("n", i/10), ResourceVersion: "2"},
		RoleRef:    rbacv1.RoleRef{Kind: "ClusterRole", Name: "edit"}, Subjects: []rbacv1.Subject{Group(team), User(fmt.Sprint("u", i))},
	}
}

// largeCluster has the real default policy, and ten bindings in each namespace, each for its
// own team. The team "everywhere" is bound in all of them. It sends on what it is given as changes.
func largeCluster(b *testing.B, namespaces int, options ...func(*httptest.Server)) (*Mock, chan<- rbacv1.RoleBinding) {
	meta, changes := metav1.ListMeta{ResourceVersion: "1"}, make(chan rbacv1.RoleBinding)
	bindings := rbacv1.RoleBindingList{
		TypeMeta: metav1.TypeMeta{APIVersion: "rbac.authorization.k8s.io/v1", Kind: "RoleBindingList"}, ListMeta: meta,
	}
	all := corev1.NamespaceList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "NamespaceList"}, ListMeta: meta}
	for i := range 10 * namespaces {
		team := fmt.Sprint("team", i)
		if i%10 == 0 {
			team, all.Items = "everywhere", append(all.Items, corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i/10)}})
		}
		bindings.Items = append(bindings.Items, teamBinding(i, team))
	}
	lists := map[string]string{"rolebindings": string(Must(json.Marshal(bindings))(b)), "namespaces": string(Must(json.Marshal(all))(b))}
	for _, resource := range []string{"roles", "clusterroles", "clusterrolebindings"} {
		lists[resource] = OK(b, ClusterAdmin(b).Kubectl(b, "get", "--raw", "/apis/rbac.authorization.k8s.io/v1/"+resource))
	}
	return StartMock(b, func(s *httptest.Server) {
		others := s.Config.Handler
		s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			resource := path.Base(r.URL.Path)
			w.Header().Set("Content-Type", "application/json")
			switch {
			case lists[resource] == "":
				others.ServeHTTP(w, r)
			case !r.URL.Query().Has("watch"):
				fmt.Fprint(w, lists[resource])
			case resource != "rolebindings":
				HoldOpen(w, r)
			default:
				serveChanges(w, r, changes)
			}
		})
		for _, option := range options {
			option(s)
		}
	}), changes
}

// mirrorOf returns a question that a user in ten groups may ask by the last of them.
func mirrorOf(b *testing.B, m *Mock) (allowed func() bool) {
	a := &authz.Authorizer{Policy: policycache.New(time.Hour), Modes: []authz.Mode{authz.Node, authz.RBAC}}
	go a.Policy.Run(b.Context(), Must(kubernetes.NewForConfig(Must(lab.RESTConfig(m.Kubeconfig, ""))(b)))(b).RbacV1().RESTClient())
	Eventually(b, a.Policy.Err)
	time.Sleep(2 * time.Second) // Its watches settle.
	groups := strings.Fields("system:authenticated team11 team21 team31 team41 team51 team61 team71 team81 team91")
	caller := &identity.Caller{User: &k8suser.DefaultInfo{Name: "u1", Groups: groups}}
	request := &authorizer.AttributesRecord{ResourceRequest: true, Verb: "get", Resource: "pods", Namespace: "n9", Name: "p"}
	return func() bool {
		decision, err := a.Authorize(caller, request)
		return err == nil && decision.Allowed
	}
}

func BenchmarkDecision(b *testing.B) {
	few, _ := largeCluster(b, 10)
	many, changes := largeCluster(b, 10_000)
	asks := []func() bool{mirrorOf(b, few), mirrorOf(b, many)}
	for b.Loop() {
		medians, ratios := compare(make([]subject, 2), func(i int) float64 {
			began := time.Now()
			for range 100_000 {
				if !asks[i]() {
					b.Fatal("refused")
				}
			}
			return float64(time.Since(began)) / 100_000
		})
		judge("a decision among 100 bindings", medians[0], "ns", 1000)
		judge("among 100,000", medians[1], "ns", 1000)
		judge("the second against the first", ratios[1], "x", 2)
		judge("allocations", testing.AllocsPerRun(1000, func() { asks[1]() }), "", 0)

		var took []float64
		for i := range 1000 {
			began := time.Now()
			changes <- teamBinding(91, []string{"everywhere", "team91"}[i%2])
			for asks[1]() != (i%2 == 1) {
				runtime.Gosched()
			}
			took = append(took, time.Since(began).Seconds()*1000)
		}
		judge("one of 100,000 bindings changed, until in force, p99", quantile(took, 0.99), "ms", 5)
	}
}

func BenchmarkProjectList(b *testing.B) {
	var subjects []subject
	for _, size := range []struct{ namespaces, seen int }{{100, 10}, {10_000, 10}, {10_000, 100}} {
		m, _ := largeCluster(b, size.namespaces)
		g := StartGateway(b, "limits: {callers: [{requestsPerSecond: 1000000}]}",
			"--upstream-kubeconfig", m.Kubeconfig, "--log-level", "info")
		var teams []string
		for i := range size.seen {
			teams = append(teams, fmt.Sprint("team", 10*i+1))
		}
		tenant := g.NewAccount(b, "tenant", teams...)
		Eventually(b, func() error { return g.As(b, tenant).Get(NamespacesPath).Expect(200) })
		Equal(b, len(Decode[corev1.NamespaceList](b, g.As(b, tenant).Get(NamespacesPath).Body).Items), size.seen)
		subjects = append(subjects, subject{
			name: fmt.Sprintf("%d of %d namespaces", size.seen, size.namespaces), pids: []int{g.PID()},
			connect: func() *Caller { return g.As(b, tenant) },
		})
	}
	for b.Loop() {
		compareCPU(b, subjects, func(name string) float64 {
			if strings.HasPrefix(name, "100 of") {
				return 10
			}
			return 1.5
		}, getting(b, subjects, NamespacesPath, 100))
	}
}
