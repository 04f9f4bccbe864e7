package grants

import (
	"fmt"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"
	"sigs.k8s.io/yaml"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
)

type twoClusters struct{}

func (twoClusters) ClusterNames() []string                   { return []string{"prod", "test"} }
func (twoClusters) ClusterUID(name string) (types.UID, bool) { return types.UID(name), true }

func TestWhatPoliciesAskOfARequest(t *testing.T) {
	const pci, noNamespace = "namespaceSelector: {matchLabels: {name: pci}}", "none offers this user a role in that namespace"
	for _, c := range []struct {
		policies []string
		// asked is the cluster, and then any namespace.
		asked, want string
	}{
		{nil, "prod shop", "no policy"},
		{[]string{"clusters: [prod]"}, "test shop", "no policy"},
		{[]string{"clusters: [prod]"}, "prod shop", `1 of the group "0"`},
		{[]string{"clusterSelector: {matchLabels: {name: prod}}"}, "test shop", "no policy"},
		{[]string{"clusterSelector: {matchLabels: {name: prod}}"}, "prod", `1 of the group "0"`},
		{[]string{pci}, "prod shop", "no policy"},
		{[]string{pci}, "prod pci", `1 of the group "0"`},
		// In doubt a policy takes the place of the cluster's rule, and offers nothing.
		{[]string{pci}, "prod unknown", noNamespace},
		{[]string{pci, ""}, "prod unknown", `1 of the group "0", and 1 of the group "1"`},
		{[]string{pci}, "prod", "ask for one namespace"},
		{[]string{"namespaces: [pci]", ""}, "prod", `1 of the group "0", and 1 of the group "1"`},
		{[]string{"namespaces: [pci]", ""}, "prod shop", `1 of the group "1"`},
		{[]string{"roles: [view]"}, "prod shop", `only the ClusterRoles ["view"]`},
		{[]string{"requesters: [{kind: User, name: ben}]"}, "prod shop", noNamespace},
		{[]string{"requesters: [{kind: User, name: ben}]", ""}, "prod shop", `1 of the group "1"`},
		{[]string{"maxDuration: 59m", "maxDuration: 2h"}, "prod shop", `"0" allows at most 59m`},
		{[]string{"passkeyWithin: 5m", "", "passkeyWithin: 1m"}, "prod shop", "passkey 1m"},
		{[]string{"approvers: [{count: 1, subjects: [{kind: User, name: ann}]}]"}, "prod shop", "nobody could satisfy"},
		{[]string{"approvers: []"}, "prod shop", "grant policies decide there"},
	} {
		var policies Policies
		for i, fields := range c.policies {
			p := &v1.GrantPolicy{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint(i)}}
			for _, spec := range []string{
				"requesters: [{kind: User, name: ann}], roles: [edit]",
				fmt.Sprintf("approvers: [{count: 1, subjects: [{kind: Group, name: '%d'}]}]", i),
				fields,
			} {
				if err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec); err != nil {
					t.Fatal(err)
				}
			}
			policies.Set(p.Name, p)
		}
		at := place{clusters: &clusterid.Directory{Served: twoClusters{}}, labels: &selector.Labels{
			OfNamespace: func(name string) (map[string]string, bool) { return map[string]string{"name": name}, name != "unknown" },
		}}
		at.cluster, at.namespace, _ = strings.Cut(c.asked, " ")
		at.labels.SetCluster(map[string]string{"name": at.cluster})
		spec := &v1.GrantSpec{RoleKind: clusterRoleKind, Role: "edit", Duration: metav1.Duration{Duration: time.Hour}}
		got := "no policy"
		if terms := policies.termsAt(at, spec, &user.DefaultInfo{Name: "ann"}, time.Hour); terms != nil && terms.refusal != nil {
			got = terms.refusal.Error()
		} else if terms != nil {
			got = fmt.Sprint(quorum.Describe(terms.approvers), "; passkey ", terms.passkeyWithin)
		}
		if strings.HasPrefix(c.want, "1 of") && !strings.HasPrefix(got, c.want+";") || !strings.Contains(got, c.want) {
			t.Errorf("%q in %s: got %q, want %q", c.policies, c.asked, got, c.want)
		}
	}
}
