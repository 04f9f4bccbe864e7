package cluster

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// bindRule gives subjects one rule on config maps in a namespace, and returns the name of the role and the binding.
func bindRule(t *testing.T, namespace string, verbs, names []string, subjects ...rbacv1.Subject) string {
	t.Helper()
	rbac, meta := SharedCluster(t).Admin.RbacV1(), metav1.ObjectMeta{Name: Unique("maps")}
	rule := rbacv1.PolicyRule{APIGroups: []string{""}, Resources: []string{"configmaps"}, Verbs: verbs, ResourceNames: names}
	role := &rbacv1.Role{ObjectMeta: meta, Rules: []rbacv1.PolicyRule{rule}}
	Must(rbac.Roles(namespace).Create(t.Context(), role, metav1.CreateOptions{}))(t)
	Must(rbac.RoleBindings(namespace).Create(t.Context(), &rbacv1.RoleBinding{
		ObjectMeta: meta, RoleRef: rbacv1.RoleRef{Kind: "Role", Name: meta.Name}, Subjects: subjects,
	}, metav1.CreateOptions{}))(t)
	return meta.Name
}

// awaitRoles returns once the gateway and the API server have seen every role and binding that was made before.
func awaitRoles(t *testing.T, g *Gateway, namespace string) {
	t.Helper()
	witness := g.NewAccount(t, "witness")
	bindRule(t, namespace, []string{"list"}, nil, User(witness.Name))
	g.As(t, witness).AwaitRight(namespace)
}

// member is a stored user.
type member struct {
	*Caller
	name   string
	groups []string
}

func (m member) is(s rbacv1.Subject) bool {
	return s.Kind == "User" && s.Name == m.name || s.Kind == "Group" && slices.Contains(m.groups, s.Name)
}

// isAllowedBy reads an answer as the API's documentation says to.
func (m member) isAllowedBy(allowances []v1.Allowance) bool {
	return slices.ContainsFunc(allowances, func(a v1.Allowance) bool {
		refusal := a.RefusedBy
		for _, kind := range []string{"Group", "User"} {
			for _, e := range a.Exceptions {
				if e.Subject.Kind == kind && m.is(e.Subject) {
					refusal = e.RefusedBy
				}
			}
		}
		return m.is(a.Subject) && refusal == ""
	})
}

// allowancesFor returns an answer's entries for one object.
func allowancesFor(status v1.ResourceAccessReviewStatus, verb, name string) []v1.Allowance {
	all := slices.Clone(status.Allowances)
	for _, related := range status.Related {
		if related.Action.Verb != verb || related.Action.Name != name {
			continue
		}
		for _, a := range related.Allowances {
			all = slices.DeleteFunc(all, func(old v1.Allowance) bool { return old.Subject == a.Subject && old.Binding == a.Binding })
			all = append(all, a)
		}
	}
	return all
}

func TestWhoCanEqualsWhatEachStoredUsersRequestsGet(t *testing.T) {
	t.Parallel()
	g, random := StartGateway(t, "", "--upstream-kubeconfig", Enrolled(t)), rand.New(rand.NewPCG(15, 10))
	admin, groups := g.As(t, g.Admin()), []string{Unique("red"), Unique("green"), Unique("blue")}
	subjects := []rbacv1.Subject{Group(groups[0]), Group(groups[1]), Group(groups[2])}
	var members []member
	// One user for each set of the groups. The last is disabled.
	for set := range 9 {
		m := member{name: Unique("member")}
		for i, group := range groups {
			if (set+set/8)&(1<<i) != 0 {
				m.groups = append(m.groups, group)
			}
		}
		m.Caller = g.WithToken(t, CreateToken(admin, g.AddUser(t, m.name, m.groups...)).Token(t))
		m.groups = append(m.groups, "system:authenticated")
		members, subjects = append(members, m), append(subjects, User(m.name), Group(pick(random, m.groups...)))
	}
	OK(t, g.Admin().CLI(t, "user", "disable", members[8].name))
	// A binding to everyone would show in the project lists of other tests.
	bindable := slices.DeleteFunc(slices.Clone(subjects), func(s rbacv1.Subject) bool { return s.Name == "system:authenticated" })
	someNames := func() []string { return pick(random, nil, some(random, 2, "a", "b")) }

	seen := map[string]int{}
	for range 3 {
		namespace := NewNamespace(t)
		for range 5 {
			bindRule(t, namespace, some(random, 2, "get", "list", "delete"), someNames(), some(random, 2, bindable...)...)
		}
		awaitRoles(t, g, namespace)
		for range 8 {
			for range 3 {
				rule := v1.DenyRule{ObjectMeta: metav1.ObjectMeta{Name: Unique("deny")}, Spec: v1.DenyRuleSpec{
					Subjects: some(random, 2, subjects...), Namespaces: pick(random, nil, []string{namespace}, []string{"default"}),
					Mode: pick(random, v1.ModeEnforce, v1.ModeEnforce, v1.ModeEnforce, v1.ModeWarn),
					Rules: []rbacv1.PolicyRule{{
						APIGroups: []string{""}, Resources: []string{"configmaps"},
						Verbs: some(random, 2, "get", "list", "delete", "*"), ResourceNames: someNames(),
					}},
				}}
				rule.Spec.ExceptSubjects = slices.DeleteFunc(some(random, 3, subjects...), func(s rbacv1.Subject) bool {
					return s.Name == "system:authenticated" || slices.Contains(rule.Spec.Subjects, s)
				})
				admin.Send("POST", OwnPath+"denyrules", string(Must(json.Marshal(rule))(t))).Is(t, 201)
			}
			compareWhoCan(t, admin, namespace, members, seen)
			admin.Send("DELETE", OwnPath+"denyrules", "").Is(t, 200)
		}
	}
	for _, kind := range []string{"allowed", "refused", "User allowed", "User refused", "Group allowed", "Group refused", "named", "list"} {
		if seen[kind] == 0 {
			t.Errorf("the seed gives no case of %q: %v", kind, seen)
		}
	}
}

func compareWhoCan(t *testing.T, admin *Caller, namespace string, members []member, seen map[string]int) {
	t.Helper()
	word := map[bool]string{true: "allowed", false: "refused"}
	whoCan := func(verb, name string) v1.ResourceAccessReviewStatus {
		body := fmt.Sprintf(`{"spec":{"action":{"verb":%q,"resource":"configmaps","namespace":%q,"name":%q}}}`, verb, namespace, name)
		status := Decode[v1.ResourceAccessReview](t, admin.Send("POST", OwnPath+"resourceaccessreviews", body).Is(t, 201).Body).Status
		for _, a := range status.Allowances {
			for _, e := range a.Exceptions {
				seen[e.Subject.Kind+" "+word[e.RefusedBy == ""]]++
			}
		}
		return status
	}
	gets := func(m member, verb, name string) bool {
		method, path := "GET", ConfigMaps(namespace)+"/"+name
		switch verb {
		case "delete":
			method = "DELETE"
		case "list":
			path = ConfigMaps(namespace) + map[bool]string{true: "?fieldSelector=metadata.name=" + name}[name != ""]
		}
		code := m.Send(method, path, "").Code
		if !slices.Contains([]int{200, 404, 401, 403}, code) {
			t.Fatalf("%s %s gives %d", method, path, code)
		}
		return code == 200 || code == 404
	}
	for _, verb := range []string{"get", "list", "delete"} {
		general := whoCan(verb, "")
		for _, name := range []string{"a", "b", map[bool]string{false: "other"}[verb == "list"]} {
			exact := whoCan(verb, name)
			for _, m := range members {
				got := gets(m, verb, name)
				seen[word[got]]++
				if m.isAllowedBy(exact.Allowances) != got {
					t.Fatalf("%s %q is %s to %s in %q; who-can with that name says %+v", verb, name, word[got], m.name, m.groups, exact)
				}
				// A list that names an object passes a rule on other names, which the answer for the whole list cannot show.
				if (verb != "list" || name == "") && m.isAllowedBy(allowancesFor(general, verb, name)) != got {
					t.Fatalf("%s %q is %s to %s in %q; who-can without a name says %+v", verb, name, word[got], m.name, m.groups, general)
				}
				if verb != "list" && got != m.isAllowedBy(general.Allowances) {
					seen["named"]++
				}
			}
		}
	}
	reading := whoCan("get", "")
	for _, m := range members {
		if !m.isAllowedBy(reading.Allowances) {
			got := gets(m, "list", "")
			Equal(t, m.isAllowedBy(allowancesFor(reading, "list", "")), got)
			seen[map[bool]string{true: "list"}[got]]++
		}
	}
}

func TestWhoCanNamesExceptionsNamesAndLists(t *testing.T) {
	t.Parallel()
	addr, namespace := Must(Lab(t).FreeAddr())(t), NewNamespace(t)
	g := StartGateway(t, fmt.Sprintf("console: {listen: %q}", addr), "--upstream-kubeconfig", Enrolled(t))
	admin := g.Admin()
	for name, group := range map[string]string{"spared": "art", "stopped": "art", "barred": "law", "plain": "law"} {
		g.AddUser(t, name, group)
	}
	all := "RoleBinding/" + namespace + "/" + bindRule(t, namespace, []string{"get", "list"}, nil, Group("art"), Group("law"))
	bindRule(t, namespace, []string{"get"}, []string{"one"}, Group("narrow"))
	bindRule(t, namespace, []string{"list", "watch"}, nil, Group("listers"))
	awaitRoles(t, g, namespace)
	for name, spec := range map[string]string{
		"artists": "subjects: [{kind: Group, name: art}], " +
			"exceptSubjects: [{kind: User, name: spared}, {kind: Group, name: leads}], " + ReadMaps,
		"barred": "subjects: [{kind: User, name: barred}], " + ReadMaps,
		"vault": `subjects: [{kind: Group, name: law}], ` +
			`rules: [{apiGroups: [""], resources: [configmaps], resourceNames: [vault], verbs: [get]}]`,
	} {
		OK(t, admin.OwnFile(t, DenyManifest(name, spec), "create"))
	}

	who := admin.CLI(t, "who-can", "get", "cm", "-n", namespace)
	rows := map[string]string{}
	for _, row := range regexp.MustCompile(`(?m)^(\S+) +\S+ +\S+ +(.*)$`).FindAllStringSubmatch(OK(t, who), -1) {
		rows[row[1]] = row[2]
	}
	for subject, limits := range map[string]string{
		"User/spared":          "as Group/art",
		"Group/leads":          "only if also Group/art",
		"Group/law":            `except Group/art, User/barred; other than "vault"`,
		"Group/narrow":         `only "one"; except Group/art`,
		"Group/listers":        "by list; except Group/art, Group/law",
		"Group/system:masters": "<none>",
		"Group/art":            "", "User/stopped": "", "User/plain": "",
	} {
		Equal(t, subject+": "+rows[subject], subject+": "+limits)
	}
	Contains(t, who.Stderr, "Not Group/art, except Group/leads, User/spared, despite "+all+`: the deny rule "artists"`,
		`Not User/barred: the deny rule "barred"`, "Not Group/law, despite "+all+` (only "vault"): the deny rule "vault"`)
	Lacks(t, who.Stderr, "Warning")

	g.Deny(t, "plain", `rules: [{apiGroups: [gatehouse.auth], resources: [grantoffers], verbs: [create]}]`)
	Contains(t, columns(OK(t, admin.CLI(t, "who-can", "create", "grantoffers", "--cluster", "gatehouse"))),
		"Group/system:authenticated ClusterRoleBinding/gatehouse:self-service ClusterRole/gatehouse:self-service except User/plain")

	b := StartBrowser(t)
	b.SignIn(admin)
	b.Press("Who can")
	b.Enter("verb", "get", "resource", "cm", "namespace", namespace)
	b.Press("Ask")
	b.Sees("Allowed for spared", "Allowed if also in leads", "Refused for barred", "get configmaps one in", "narrow", "list configmaps in")
	b.Inspect("who-exceptions")
	b.Enter("verb", "gte", "namespace", "no-such-place")
	b.Press("Ask")
	b.Sees(`has the verb "gte"`, `no namespace "no-such-place"`)
}

func TestAQuestionAboutWhatDoesNotExistGetsAWarning(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	for question, want := range map[string]string{
		"gte pods": `verb "gte"`, "GET pods": `verb "GET"`, "exec pods": `verb "exec"`, "list pods/exec": `verb "list"`,
		"create /metrics": `verb "create"`, "watch sessions --cluster gatehouse": `verb "watch"`,
		"get pods -n no-such-place": `no namespace "no-such-place"`, "get roles -n no-such-place --cluster gatehouse": "no namespace",
		"get pods -n default": "", "bind clusterroles": "", "post /metrics": "", "* pods": "", "get nodes -n no-such-place": "",
	} {
		for _, command := range []string{"who-can", "why"} {
			result := g.Admin().CLI(t, append([]string{command}, strings.Fields(question)...)...)
			OK(t, result)
			Contains(t, result.Stderr, want)
			Equal(t, strings.Contains(result.Stderr, "as it is written"), want != "")
		}
	}
	Contains(t, g.Admin().CLI(t, "who-can", "list", "namespaces").Stderr, "others get the project list")
	Contains(t, g.Admin().CLI(t, "who-can", "list", "tokens", "--cluster", "gatehouse").Stderr, "accesstokens/self")
	// A tenant cannot probe for namespaces.
	own := g.NewAccount(t, "tenant").CLI(t, "why", "get", "pods", "-n", "no-such-place")
	Contains(t, OK(t, own), "No: ")
	Lacks(t, own.Stderr, "namespace")
}
