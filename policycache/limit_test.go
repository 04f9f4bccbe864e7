package policycache

import (
	"fmt"
	"strings"
	"testing"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestOnlyWhatAMirrorHoldsCountsAndANamespaceGetsItsShare(t *testing.T) {
	const roles, limit = 1, 1 << 20
	c := New(time.Minute)
	c.LimitTo(limit)
	a := newAllowance(c.store(roles), &c.feeds[roles], func(error) {})
	role := func(namespace string, bytes int) *rbacv1.Role {
		return &rbacv1.Role{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "r"},
			Rules:      []rbacv1.PolicyRule{{Verbs: []string{strings.Repeat("a", bytes)}}},
		}
	}
	for range 100 {
		if err := a.Update(role("busy", limit/20)); err != nil || c.LeftOut() != "" {
			t.Fatalf("edits add up: %v", err)
		}
	}
	if err := a.Update(role("busy", limit)); err != nil || c.LeftOut() != "busy" || len(c.roles) > 0 || a.total != 0 {
		t.Fatalf("a huge role gives %v, and leaves %d bytes", err, a.total)
	}
	page := &rbacv1.RoleList{Items: []rbacv1.Role{*role("huge", limit), *role("small", 1)}}
	if err := a.takePage(page); err != nil || len(page.Items) != 1 || page.Items[0].Namespace != "small" {
		t.Fatalf("a page gives %v, and keeps %d", err, len(page.Items))
	}
	var err error
	for i := 0; i < 21 && err == nil; i++ {
		err = a.Add(role(fmt.Sprint(i), limit/20))
	}
	if err == nil {
		t.Error("many namespaces pass the limit")
	}
}
