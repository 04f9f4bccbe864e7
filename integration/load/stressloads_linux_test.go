package load

import (
	"fmt"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// abuse is a load by which one caller could take the gateway from the others.
type abuse struct {
	name string
	// workers is for the full size. The small version has a tenth as many.
	workers  int
	interval time.Duration
	// want, if set, is how the job must end at least once in the small version.
	want string
	job  job
}

// abuses has, beside an input that is past a limit, one that is just under it and comes many at once. Each has a user of its own.
func (r *stressRig) abuses() []abuse {
	const often, yaml, merge = 100 * time.Millisecond, "application/yaml", "application/merge-patch+json"
	createToken := func(body, contentType string) job {
		return job{Token: r.addUser("nobody", "none").Token, Method: "POST", Path: TokensPath, Body: body, ContentType: contentType}
	}
	yamlNodes := func(count int) job { return createToken("spec: {scopes: ["+strings.Repeat("[], ", count)+"]}", yaml) }
	scopes := func(count int) job { return createToken(`{"spec":{"scopes":[`+repeated(`"s%d"`, count)+"]}}", "") }
	patchToken := func(body string) job {
		token := r.addUser("nobody", "none").Token
		return job{Token: token, Method: "PATCH", Path: TokensPath + "/" + NameOf(token), Body: body, ContentType: merge}
	}
	createMap := func(body string, stalls bool) job {
		return job{Token: r.addUser("editor", r.namespace).Token, Method: "POST", Path: ConfigMaps(r.namespace), Body: body, Stalls: stalls}
	}
	apply := func(nodes int) job {
		j := createMap("{apiVersion: v1, kind: ConfigMap, metadata: {name: large}, data: ["+strings.Repeat("abc,", nodes)+"]}", false)
		j.Method, j.Path, j.ContentType = "PATCH", j.Path+"/large?fieldManager=stress", "application/apply-patch+yaml"
		return j
	}
	headers := "GET / HTTP/1.1\r\nHost: a\r\n" + strings.ReplaceAll(repeated("h%x: 1", 89_000), ",", "\r\n")
	return []abuse{
		{"lists of 1,000 grants, one of a role that multiplies out", 10, often, "200", r.listGrants()},
		{"can-i --list of a role of 5,000 groups and resources", 10, often, "201", r.listRules()},
		{"tokens of 250,000 YAML nodes", 10, often, "413", yamlNodes(250_000)},
		{"tokens of 9,900 YAML nodes", 100, often, "400", yamlNodes(9_900)},
		{"patches nested 9,000 deep", 10, often, "413", patchToken(strings.Repeat(`{"a":`, 9000) + "1" + strings.Repeat("}", 9000))},
		{"tokens with 100,000 invalid scopes", 10, often, "413", scopes(100_000)},
		{"tokens with 9,900 invalid scopes", 100, often, "422", scopes(9_900)},
		{"judged applies of 3 MB of YAML", 20, often, "413", apply(750_000)},
		{"judged applies of 100,000 YAML nodes", 20, often, "", apply(100_000)},
		{"judged uploads that stall a byte short", 500, 2 * time.Second, "429", createMap(strings.Repeat(" ", 3_000_000), true)},
		{"connections with 890 KB of unfinished headers", 200, time.Second, closed, job{Body: headers}},
		{"idle sockets", 600, time.Second, "", job{}},
		{"edits of a token's annotations", 10, often / 10, "429", patchToken(`{"metadata":{"annotations":{"a":"%d` + long(7) + `"}}}`)},
		{"refused anonymous requests with long URIs", 66, often, "403",
			job{Method: "GET", Path: "/api/v1/pods?a=" + long(16), HTTP1: true}},
		{"CEL over 50,000 keys", 10, often, "",
			createMap(`{"metadata":{"name":"keys"},"data":{`+repeated(`"k%d":""`, 50_000)+`,"password":""}}`, false)},
	}
}

func long(kib int) string { return strings.Repeat("x", kib<<10) }

// repeated joins the texts that a format makes of the numbers below count.
func repeated(format string, count int) string {
	texts := make([]string, count)
	for i := range texts {
		texts[i] = fmt.Sprintf(format, i)
	}
	return strings.Join(texts, ",")
}

func wideRules(count int) []rbacv1.PolicyRule {
	words := strings.Split(repeated("w%d", count), ",")
	return []rbacv1.PolicyRule{{APIGroups: words, Resources: words, Verbs: words[:60], ResourceNames: words[:60]}}
}

func (r *stressRig) listGrants() job {
	t, owner := r.t, r.addUser("owner", "none")
	Must(SharedCluster(t).Admin.RbacV1().Roles(r.namespace).Create(t.Context(),
		&rbacv1.Role{ObjectMeta: metav1.ObjectMeta{Name: "wide"}, Rules: wideRules(60)}, metav1.CreateOptions{}))(t)
	Bind(t, r.namespace, "admin", User(owner.Name))
	ask := func(c *Caller, role string) error {
		return c.Send("POST", GrantsPath,
			fmt.Sprintf(`{"spec":{"namespace":%q,%s,"duration":"1h","reason":"r","lasting":true}}`, r.namespace, role)).Expect(201)
	}
	for i := range scaled(100) {
		asker := r.As(t, r.addUser("asker", "none"))
		for j := range 10 {
			role := `"role":"edit"`
			if i+j == 0 {
				role = `"role":"wide","roleKind":"Role"`
			}
			Eventually(t, func() error { return ask(asker, role) })
		}
		asker.Client.CloseIdleConnections()
	}
	r.As(t, owner).Get(GrantsPath).Is(t, 200, `"edit"`)
	return job{Token: owner.Token, Method: "GET", Path: GrantsPath}
}

func (r *stressRig) listRules() job {
	t, a, role := r.t, r.addUser("lister", "none"), Unique("wide")
	Must(SharedCluster(t).Admin.RbacV1().ClusterRoles().Create(t.Context(),
		&rbacv1.ClusterRole{ObjectMeta: metav1.ObjectMeta{Name: role}, Rules: wideRules(5000)}, metav1.CreateOptions{}))(t)
	Bind(t, r.namespace, role, User(a.Name))
	j := job{
		Token:  r.Scoped(t, a.Name, "role:"+role+":"+r.namespace, "user:check-access").Token,
		Method: "POST", Path: "/apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
		Body: fmt.Sprintf(`{"spec":{"namespace":%q}}`, r.namespace),
	}
	c := r.WithToken(t, j.Token)
	Eventually(t, func() error {
		return c.Send(j.Method, j.Path, j.Body).Expect(201, `"incomplete":true`, "ask about single rights")
	})
	return j
}
