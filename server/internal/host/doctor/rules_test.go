package doctor

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

type fakeStore struct {
	users    []*v1.User
	policies []*v1.AdmissionPolicy
	err      error
}

func (s fakeStore) Users(context.Context) ([]*v1.User, error)         { return s.users, s.err }
func (s fakeStore) DenyRules(context.Context) ([]*v1.DenyRule, error) { return nil, s.err }

func (s fakeStore) AdmissionPolicies(context.Context) ([]*v1.AdmissionPolicy, error) {
	return s.policies, s.err
}

// newChecker has the own API, the cluster "prod" whose discovery is unknown, and the user "member" in two groups.
func newChecker(t *testing.T, settings string) *RuleChecker {
	t.Helper()
	parsed := &config.Config{}
	if err := yaml.UnmarshalStrict([]byte(settings), parsed); err != nil {
		t.Fatal(err)
	}
	rules := &access.Rules{}
	own := rules.ForOwnAPI(nil, nil)
	own.Catalog.Set(catalog.OwnAPI())
	prod := rules.ForCluster(config.OfObject(&v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: "prod"}}), nil, nil)
	member := &v1.User{
		ObjectMeta: metav1.ObjectMeta{Name: "member"},
		Spec:       v1.UserSpec{Groups: []string{"team"}}, Status: v1.UserStatus{Groups: []string{"sso:dev"}},
	}
	return &RuleChecker{
		Config: parsed, Store: fakeStore{users: []*v1.User{member}}, Policies: []*access.Policy{own, prod},
		LacksNamespace: func(access.Target, string) bool { return false },
	}
}

// subjects reads words like Group/dev.
func subjects(text string) (all []rbacv1.Subject) {
	for word := range strings.FieldsSeq(text) {
		kind, name, _ := strings.Cut(word, "/")
		all = append(all, rbacv1.Subject{Kind: kind, Name: name})
	}
	return all
}

func denying(who, except string, entries ...rbacv1.PolicyRule) *v1.DenyRule {
	return &v1.DenyRule{Spec: v1.DenyRuleSpec{Subjects: subjects(who), ExceptSubjects: subjects(except), Rules: entries}}
}

func expectWarning(t *testing.T, checker *RuleChecker, rule *v1.DenyRule, want string) {
	t.Helper()
	if got := strings.Join(checker.Warnings(t.Context(), rule), "\n"); !strings.Contains(got, want) || want == "" && got != "" {
		t.Errorf("%+v: got %q, want %q", rule.Spec, got, want)
	}
}

func TestASubjectIsHeldAgainstTheSourcesOfNames(t *testing.T) {
	const (
		sso    = `login: {provider: {claimMappings: {username: {claim: email, prefix: ""}, groups: {claim: groups, prefix: "sso:"}}}}`
		ssoCAs = sso + "\nauthentication: {clientCAFiles: [ca.crt]}"
		issuer = `authentication: {jwt: [{issuer: {url: u}, ` +
			`claimMappings: {username: {claim: sub, prefix: "ci:"}, groups: {expression: e}}}]}`
		account = "User/system:serviceaccount:shop:robot"
	)
	for _, c := range []struct{ settings, who, except, want string }{
		{"", "Group/team User/member Group/system:authenticated Group/system:nodes Group/gatehouse:grant:1 " + account, "", ""},
		{"", "Group/Team", "", `you may mean "team"`},
		{"", "User/team", "", "no User has that name"},
		{"", "Group/system:authenticatd", "", "no such group"},
		{"", "Group/system:serviceaccount:shop", "", "no such group"},
		{"", "User/system:authenticated", "", "kind Group"},
		{"", "User/system:serviceaccount:shop", "", "names no service account"},
		{"", "Group/gatehouse:admin", "", "not a role"},
		{"", "User/system:anonymous", "", "turned off"},
		{"authentication: {anonymous: {enabled: true}}", "User/system:anonymous", "Group/system:authenticated", ""},
		{"", "User/system:admin", "", "exempt"},
		{"", "Group/team", "User/member", "exempt"},
		{"", account, "Group/system:serviceaccounts:shop", "exempt"},
		{"", account, "Group/system:serviceaccounts:other", ""},
		{"", "Group/system:serviceaccounts:shop", "Group/system:serviceaccounts", "exempt"},
		{"login: {workloads: [{user: deployer}]}", "User/deployer", "", ""},
		{sso, "Group/contractors", "", `you may mean "sso:contractors"`},
		{sso, "Group/sso:contractors User/someone@example.com", "", ""},
		{sso, "User/someone", "", "no User has that name"},
		{sso, "Group/sso:dev", "User/member", ""},
		{sso, "Group/team", "Group/leads", `exempts nobody`},
		{ssoCAs, "Group/contractors User/someone", "", ""},
		{ssoCAs, "Group/team", "User/member", ""},
		{ssoCAs, "Group/dev", "", `you may mean "sso:dev"`},
		{issuer, "Group/anything User/ci:job", "", ""},
		{issuer, "User/job", "", `you may mean "ci:job"`},
	} {
		expectWarning(t, newChecker(t, c.settings), denying(c.who, c.except, component.Rule("get", "", "pods")), c.want)
	}
	onOwnAPI := denying(account, "", component.Rule("get", v1.GroupName, "users"))
	onOwnAPI.Spec.Clusters = []string{"gatehouse"}
	expectWarning(t, newChecker(t, ""), onOwnAPI, "only on its own cluster")
}

func TestEachOwnPathIsRefusedByItsOwnSpellingAlone(t *testing.T) {
	checker := newChecker(t, "")
	for _, request := range ownPaths() {
		for prefix, want := range map[string]string{"": "", "/gatehouse": fmt.Sprintf("write %q", request.Path)} {
			entry := rbacv1.PolicyRule{Verbs: []string{request.Verb}, NonResourceURLs: []string{prefix + request.Path}}
			expectWarning(t, checker, denying("Group/team", "", entry), want)
		}
	}
}

func TestARuleOnNamespacesReachesNothingOfTheGatewaysOwnGroup(t *testing.T) {
	rule := denying("Group/team", "", rbacv1.PolicyRule{Verbs: []string{"*"}, APIGroups: []string{v1.GroupName}, Resources: []string{"*"}})
	rule.Spec.Namespaces = []string{"shop"}
	expectWarning(t, newChecker(t, ""), rule, "outside the rule's namespaces")
	for _, r := range append(catalog.OwnAPI(), catalog.CheckedOnly(true)...) {
		if r.Group == v1.GroupName && r.Namespaced {
			t.Errorf("%s lies in namespaces, though Rules.ForOwnAPI takes the whole group to lie outside them", r.Name)
		}
	}
}

func TestAClusterWithoutDiscoveryMayHaveAnyGroupButTheGateways(t *testing.T) {
	for group, want := range map[string]string{"example.com": "", v1.GroupName: "belongs to the gateway's own API"} {
		rule := denying("Group/team", "", component.Rule("get", group, "users"))
		rule.Spec.Clusters = []string{"prod"}
		expectWarning(t, newChecker(t, ""), rule, want)
	}
}

func TestTheCheckIsBoundedAndSaysWhatItCouldNotDo(t *testing.T) {
	checker := newChecker(t, "")
	rule := denying("Group/team", "", component.Rule("get", v1.GroupName, strings.Repeat("things ", 1000)))
	if got := checker.Warnings(t.Context(), rule); len(got) != maxProblems+1 {
		t.Errorf("got %d warnings", len(got))
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if got := checker.Warnings(ended, rule); len(got) != 1 || !strings.Contains(got[0], "no time") {
		t.Errorf("got %q", got)
	}
	checker.Store = fakeStore{err: errors.New("etcd is down")}
	expectWarning(t, checker, denying("Group/team", "", component.Rule("get", "", "pods")), "could not be checked")
	if got := fmt.Sprint(checker.Findings(t.Context())); !strings.Contains(got, "warning they cannot be read") {
		t.Errorf("got %s", got)
	}
}

func TestTheDoctorNamesAPolicyWhoseHookIsLeftOut(t *testing.T) {
	checker := newChecker(t, "admission: {hooks: [NamespaceLifecycle]}")
	checker.Store = fakeStore{policies: []*v1.AdmissionPolicy{{ObjectMeta: metav1.ObjectMeta{Name: "p"}}}}
	if got := fmt.Sprint(checker.Findings(t.Context())); !strings.Contains(got, "admission policy p warning it has no effect") {
		t.Errorf("got %s", got)
	}
}

func (fakeStore) GrantPolicies(context.Context) ([]*v1.GrantPolicy, error) { return nil, nil }
