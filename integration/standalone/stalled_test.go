package standalone

import (
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// A shell that the review's timeout ends has that as its cause, so the cause shows that no review was waited for.
func TestADenyRuleEndsAShellWithoutWaitingForStalledReviews(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartGateway(t, "audit: {path: audit.log}\nclusters: [{kubeconfig: "+m.Kubeconfig+", authorization: {modes: [Upstream]}}]")
	var stalled atomic.Bool
	waiting := make(chan struct{}, 100)
	m.AnswerComponent("access-reviewer", func(w http.ResponseWriter, r *http.Request) {
		if stalled.Load() {
			waiting <- struct{}{}
			<-r.Context().Done()
			return
		}
		w.Header().Set("Content-Type", "application/json")
		io.WriteString(w, `{"apiVersion":"authorization.k8s.io/v1","kind":"SubjectAccessReview","status":{"allowed":true}}`)
	})
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		conn := SwitchProtocols(w, r)
		defer conn.Close()
		io.Copy(io.Discard, conn)
	})
	for name, c := range map[string]struct {
		headers       []string
		alreadyAsking bool
	}{
		"a shell":                          {},
		"while a review is waiting":        {alreadyAsking: true},
		"under --as":                       {headers: []string{"Impersonate-User: someone"}},
		"under --as, while one is waiting": {[]string{"Impersonate-User: someone"}, true},
	} {
		t.Run(name, func(t *testing.T) {
			stalled.Store(false)
			a := g.NewAccount(t, "user")
			shell, open := g.As(t, a).Dial(), LiveStreams{}
			opened := shell.Ask("GET "+ExecPath, Upgrade(c.headers...)...).Is(t, http.StatusSwitchingProtocols)
			Check(t, shell.SetDeadline(time.Time{}))
			open.Follow("shell", shell.Reader)
			stalled.Store(true)
			if c.alreadyAsking {
				g.As(t, g.Admin()).Send("PATCH", UsersPath+"/"+a.Name, `{"spec":{"groups":["more"]}}`, AsMerge).Is(t, 200)
				Receive(t, "a review", waiting)
			}
			rule := g.Deny(t, a.Name, `rules: [{apiGroups: [""], resources: [pods/exec], verbs: [create]}]`)
			open.AllEnd(t)
			Contains(t, g.EventOf(t, opened).Annotations["gatehouse.auth/closed"], rule)
			// A new one is refused without a review too.
			g.As(t, a).Raw("GET "+ExecPath, Upgrade(c.headers...)...).Is(t, 403, rule)
		})
	}
}
