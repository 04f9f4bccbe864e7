package harness

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
)

const AuditEverything = "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules:\n- level: RequestResponse\n"

func (g *Gateway) AuditLog(t testing.TB) string {
	return ReadFile(t, filepath.Join(g.Dir, "audit.log"))
}

// FindEvent waits for a line that holds all the parts, and reads it strictly.
func FindEvent(t testing.TB, log func() string, parts ...string) (event auditv1.Event) {
	t.Helper()
	Eventually(t, func() error {
		for line := range strings.Lines(log()) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				decoder := json.NewDecoder(strings.NewReader(line))
				decoder.DisallowUnknownFields()
				return decoder.Decode(&event)
			}
		}
		return fmt.Errorf("no audit event holds %q", parts)
	})
	Equal(t, event.APIVersion+" "+event.Kind, "audit.k8s.io/v1 Event")
	return event
}

func LastEventOf(t testing.TB, log func() string, r Reply) auditv1.Event {
	t.Helper()
	Check(t, r.Err)
	Equal(t, len(r.Header["Audit-Id"]), 1)
	return FindEvent(t, log, `"auditID":"`+r.Header.Get("Audit-Id")+`"`, `"stage":"ResponseComplete"`)
}

func (g *Gateway) EventOf(t testing.TB, r Reply) auditv1.Event {
	t.Helper()
	return LastEventOf(t, func() string { return g.AuditLog(t) }, r)
}
