package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestASuggestedPolicyCoversEveryKindOfServiceAndNotTheGateway(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Upgrade") == "" {
			return
		}
		if conn := SwitchProtocols(w, r); conn != nil {
			conn.Close()
		}
	})
	at := fmt.Sprintf("url: %q, caFile: %s", m.URL, WriteFile(t, "ca.crt", m.CA.Pair.Cert))
	e := newEnrollment(t, fmt.Sprintf(`
audit: {path: audit.log}
clusters: [{components: [{name: reader, rules: [{apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [get]}]}]}]
services:
- {name: app, %[1]s}
- {name: board, %[1]s, resourceAttributes: {apiGroup: example.com, resource: boards, name: main}}
- {name: roles, component: reader}
`, at))
	OK(t, e.run())
	g := e.start()
	a := g.NewAccount(t, "worker")
	c := g.As(t, a)
	OK(t, g.Admin().Own(t, "create", "clusterrolebinding", "wide", "--clusterrole", "gatehouse:admin", "--user", a.Name))
	work := func() error {
		return errors.Join(
			c.Get("/services/app/api/v1/query?query=up").Expect(200), c.Get("/services/app/doctor").Expect(200),
			c.Get("/services/app").Expect(200), c.Send("POST", "/services/board/save", "{}").Expect(200),
			c.Get("/services/board/view").Expect(200),
			c.Get("/services/roles/apis/rbac.authorization.k8s.io/v1/clusterroles/view").Expect(200))
	}
	Eventually(t, work)
	c.Raw("GET /services/app/ws", Upgrade()...).Is(t, 101)
	FindEvent(t, func() string { return g.AuditLog(t) }, "/services/app/ws", `"code":101`)
	FindEvent(t, func() string { return g.AuditLog(t) }, "/clusterroles/view", `"code":200`)
	suggested := a.CLI(t, "policy", "suggest", "--user", a.Name, "--audit", WriteFile(t, "audit.log", []byte(g.AuditLog(t))))
	Contains(t, OK(t, suggested), "- /services/app/api/v1/query\n", "- /services/app/doctor\n")
	Contains(t, suggested.Stderr, "for the gateway's own policy")
	Lacks(t, suggested.Stdout, "- /doctor", "*", "/services/board")

	OK(t, g.Admin().Own(t, "delete", "clusterrolebinding", "wide"))
	Eventually(t, func() error { return c.Get("/services/app/doctor").Expect(403) })
	OK(t, g.Admin().ApplyPolicy(t, suggested.Stdout))
	Eventually(t, work)
	c.Raw("GET /services/app/ws", Upgrade()...).Is(t, 101)
	c.Get("/gatehouse/doctor").Is(t, 403)
	c.Get("/services/app/other").Is(t, 403)
	c.Send("POST", "/services/app/doctor", "{}").Is(t, 403)
	c.Send("DELETE", "/services/board/view", "").Is(t, 403)
}
