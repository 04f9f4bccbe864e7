package reply

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

func TestAReplyThatCannotBeRedactedIsNeverPassedOn(t *testing.T) {
	rules := &access.Rules{}
	rules.Deny.Set("r", &v1.DenyRule{Spec: v1.DenyRuleSpec{
		Subjects: []rbacv1.Subject{{Kind: "User", Name: "ann"}}, Rules: []rbacv1.PolicyRule{component.Rule("get", "", "configmaps")},
		Effect: v1.EffectRedact,
	}})
	rbac, _ := policycache.FromObjects(
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: "r"}, Rules: []rbacv1.PolicyRule{component.Rule("*", "", "configmaps")}},
		&rbacv1.ClusterRoleBinding{RoleRef: rbacv1.RoleRef{Kind: "ClusterRole", Name: "r"},
			Subjects: []rbacv1.Subject{{Kind: "User", Name: "ann"}}},
	)
	const good = `{"metadata":{"name":"a","namespace":"b"},"data":{"k":"MARKER"}}`
	for _, c := range []struct {
		verb, contentType, body string
		passes                  bool
	}{
		{"get", "application/json", good, true},
		{"get", "application/json", `{"metadata":{"name":"a"},"Data":{"k":"MARKER"},"future":"MARKER","data":{"k":{"a":"MARKER"}}}`, true},
		{"list", "application/json", `{"kind":"ConfigMapList","items":null}`, true},
		{"get", "text/plain", "MARKER", false},
		{"get", "application/json", `{"kind":"ConfigMapList","items":[` + good + `]}`, false},
		{"list", "application/json", good, false},
		{"list", "application/json", `{"items":["MARKER"]}`, false},
		{"list", "application/json", `{"items":[` + strings.Repeat(good+",", 1000) + `{"data":{"k":"MARKER`, false},
		{"list", "application/json", `{"items":[{"data":{"k":"MARKER` + strings.Repeat(" ", 17<<20) + `"}}]}`, false},
		{"watch", "application/json", `{"type":"BOOKMARK","object":` + good + `}{"type":"ERROR","object":` + good + `}`, true},
		{"watch", "application/json", `{"type":"NEW","object":` + good + `}`, false},
	} {
		action := access.Action{Action: v1.Action{Verb: c.verb, Resource: "configmaps", Namespace: "b"}}
		v, _ := rules.ForOwnAPI(rbac, nil).Ask(t.Context(), access.Send,
			&identity.Caller{User: &user.DefaultInfo{Name: "ann"}}, action)
		res, err := Filter(func(*access.Verdict, *http.Request) (*http.Response, error) {
			body := io.NopCloser(strings.NewReader(strings.ReplaceAll(c.body, "MARKER", marker)))
			return &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {c.contentType}}, Body: body}, nil
		})(&v, httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
		var got []byte
		if err == nil {
			got, err = io.ReadAll(res.Body)
			res.Body.Close()
		}
		if (err == nil) != c.passes || strings.Contains(fmt.Sprint(string(got), err), marker) {
			t.Errorf("%s %.80s: got %.200s, and %v", c.verb, c.body, got, err)
		}
	}
}
