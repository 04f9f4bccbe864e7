package standalone

import (
	"io"
	"net/http"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAWriteThatMightCreateFailsWithItsDryRunOnlyIfTheRuleEnforces(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Query().Has("dryRun") {
			io.WriteString(w, "no object")
		}
	})
	for _, mode := range []string{"Warn", "Enforce"} {
		g.Deny(t, alice.Name, "mode: "+mode+`, rules: [{apiGroups: [""], resources: [configmaps], verbs: [create]}]`)
		g.As(t, alice).Send("PUT", ConfigMaps("n")+"/m", "{}").Is(t, map[string]int{"Warn": 200, "Enforce": 503}[mode])
	}
}
