package server

import (
	"log/slog"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/admission/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/destination/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/feature/reaper"
)

// A loopback client cannot be had from outside, so this test is not among the black-box ones.
func TestEachComponentOfTheOwnAPIIsRefusedOutsideItsRules(t *testing.T) {
	g, err := newGateway(Options{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer g.close()
	if err := g.open(t.Context()); err != nil {
		t.Fatal(err)
	}
	const own, rbac = "/apis/gatehouse.auth/v1/", "/apis/rbac.authorization.k8s.io/v1/"
	for _, c := range append(ownapi.Components(), reaper.Component(), lifecycle.ReaperComponent()) {
		for request, allowed := range map[string]string{
			"GET " + rbac + "clusterroles":                           "policy-cache role-aggregator",
			"GET " + rbac + "rolebindings":                           "policy-cache namespace-reaper",
			"GET " + rbac + "clusterroles/gatehouse:admin":           "default-roles",
			"DELETE " + rbac + "clusterrolebindings/gatehouse:admin": "default-roles",
			"DELETE " + rbac + "clusterrolebindings/other":           "",
			"DELETE " + rbac + "namespaces/n/roles/r":                "namespace-reaper",
			"GET " + own + "accesstokens":                            "reaper",
			"DELETE " + own + "certificates/c":                       "reaper",
			"POST " + own + "accesstokens":                           "",
			"DELETE " + own + "users/u":                              "",
			"DELETE " + own + "denyrules/d":                          "",
		} {
			method, path, _ := strings.Cut(request, " ")
			err := g.own.RBACClient(c).RESTClient().Verb(method).AbsPath(path).Do(t.Context()).Error()
			may := strings.Contains(" "+allowed+" ", " "+c.Name+" ")
			if may && err != nil && !apierrors.IsNotFound(err) || !may && !apierrors.IsForbidden(err) {
				t.Errorf("%s: %s: got %v; it may: %t", c.Name, request, err, may)
			}
		}
	}

	// The store's further checks go by the declared rules too, and nobody has made it a master.
	writer := component.Component{Name: "writer", Rules: []rbacv1.PolicyRule{component.Rule("update", rbacv1.GroupName, "roles")}}
	role := &rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "r"}}
	if _, err := g.own.RBACClient(writer).Roles("n").Update(t.Context(), role, metav1.UpdateOptions{}); err == nil {
		t.Error("a PUT created without the verb create")
	}
	writer.Rules[0].Verbs, role.Rules = []string{"create"}, []rbacv1.PolicyRule{component.Rule("get", "", "secrets")}
	if _, err := g.own.RBACClient(writer).Roles("n").Create(t.Context(), role, metav1.CreateOptions{}); err == nil {
		t.Error("a role was written without the verb escalate")
	}
	writer.Rules[0].Verbs = []string{"create", "escalate"}
	if _, err := g.own.RBACClient(writer).Roles("n").Create(t.Context(), role, metav1.CreateOptions{}); err != nil {
		t.Error(err)
	}
}
