package grant

import (
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/internal/policy/component"
)

func TestNoSpellingHidesALastingRight(t *testing.T) {
	for _, c := range []struct{ verbs, group, resources, want string }{
		{"get list watch", "*", "*", ""},
		{"create delete", "", "pods pods/exec serviceaccounts configmaps */status", ""},
		{"get delete", "", "secrets", ""},
		{"*", "apps", "*", "impersonating"},
		{"create", "", "*/token", "minting service account tokens"},
		{"patch", "*", "secrets", "writing RBAC, writing secrets, getting certificates signed"},
		{"escalate", "rbac.authorization.k8s.io", "roles", "writing RBAC"},
		{"update", "certificates.k8s.io", "certificatesigningrequests/approval", "getting certificates signed"},
		{"*", "*", "*", "writing RBAC, impersonating, minting service account tokens, writing secrets, getting certificates signed"},
	} {
		if got := strings.Join(LastingRights(component.Rule(c.verbs, c.group, c.resources)), ", "); got != c.want {
			t.Errorf("%v: got %q", c, got)
		}
	}
}
