package policy

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
)

func TestARollbackOutlastsTheAggregationOfARole(t *testing.T) {
	role := func(version string) *manifest.Object {
		o := &manifest.Object{AggregationRule: &rbacv1.AggregationRule{}}
		o.Kind, o.Name, o.Labels = "ClusterRole", "whole", map[string]string{"version": version}
		return o
	}
	stored, conflicts := role("new"), 2
	gateway := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPut {
			if conflicts > 0 {
				conflicts--
				w.WriteHeader(http.StatusConflict)
				return
			}
			_ = json.NewDecoder(r.Body).Decode(stored)
		}
		_ = json.NewEncoder(w).Encode(stored)
	}))
	defer gateway.Close()
	p := &Plan{api: rbacclient.NewForConfigOrDie(&rest.Config{Host: gateway.URL}).RESTClient()}
	err := p.rollBack(t.Context(), []change{{old: role("old"), new: role("new")}}, change{})
	if err != nil || stored.Labels["version"] != "old" {
		t.Errorf("the role has the labels %v: %v", stored.Labels, err)
	}
}
