package suggest

import (
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

func TestAPathIsSuggestedAsItsDestinationAuthorizesIt(t *testing.T) {
	for _, c := range []struct{ destination, component, uri, want string }{
		{"/services/app", "", "/services/app/api/v1/query?query=up", "/services/app/api/v1/query"},
		{"/services/app", "", "/services/app/healthz", "/services/app/healthz"},
		{"/services/app", "", "/services/app", "/services/app/"},
		{"/services/app", "", "/services/app/a%20b", "/services/app/a b"},
		{"/services/builds", "prod/reader", "/services/builds/apis", ""},
		{"/services/builds", "prod/reader", "/services/builds/healthz", "/healthz"},
		{"/gatehouse", "", "/gatehouse/doctor", "/doctor"},
		{"/gatehouse", "", "/gatehouse/kubeconfig", ""},
		{"/clusters/prod", "", "/clusters/prod/readyz", ""},
		{"/clusters/prod", "", "/clusters/prod/readyz/etcd", "/readyz/etcd"},
		{"/clusters/prod", "", "/metrics", "/metrics"},
		{"", "", "/openapi/v3/apis/apps/v1", ""},
	} {
		var paths []string
		for _, action := range needs(&auditv1.Event{
			Verb: "get", RequestURI: c.uri, ResponseStatus: &metav1.Status{Code: 200},
			Annotations: map[string]string{"gatehouse.auth/component": c.component},
		}, c.destination) {
			paths = append(paths, action.Path)
		}
		if got := strings.Join(paths, ","); got != c.want {
			t.Errorf("%s needs %q, want %q", c.uri, got, c.want)
		}
	}
}
