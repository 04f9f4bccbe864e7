package server

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// finishCall answers a call that a stage refused, and audits, counts and logs it.
func (g *gateway) finishCall(p *chainState, err error, panicked any) {
	c := p.call
	// The proxy panics this way to break off a reply that it cannot complete.
	aborted := panicked == http.ErrAbortHandler //nolint:errorlint // net/http compares it the same way.
	if panicked != nil && !aborted {
		err, aborted = fmt.Errorf("panic: %v\n%s", panicked, debug.Stack()), c.Status() != 0
	}
	var refusal *metav1.Status
	var refusedAt string
	if err != nil && !errors.Is(err, call.ErrAnswered) {
		if !errors.As(err, new(*apierrors.StatusError)) && (c.Context().Err() == nil || panicked != nil) {
			g.log.Error("a request failed", "error", identity.Redact(err.Error()))
		}
		refusal, refusedAt = c.Refuse(err), p.stage
		if refusedAt == authorizeStage && c.Verdict.RefusesImpersonation() {
			refusedAt = impersonateStage
		}
	}
	// The series of a route that a reload has removed must not come back.
	if exists, _ := g.destinations.Current().Serves(c); exists {
		g.monitor.requests.Count(c, refusedAt)
	}
	refresh := g.features.console.noteRefresh(c)
	if !refresh {
		g.features.console.count(c)
		g.countMatches(p)
	}
	p.trace.End(c, refusedAt)
	p.audit.End(refusal, panicked != nil && panicked != http.ErrAbortHandler) //nolint:errorlint // As above.
	if g.log.Enabled(context.Background(), slog.LevelDebug) {
		// The query is left out: exec's holds a command line.
		fields := []any{
			"method", c.Request.Method, "path", identity.Redact(c.Request.URL.Path),
			"to", c.Access.Target.String(), "client", c.Client(), "status", c.Status(),
		}
		if caller := c.Caller(); caller != nil {
			fields = append(fields, "user", caller.User.Name, "credential", caller.Credential.ID())
		}
		if refusal != nil {
			fields = append(fields, "refusal", refusal.Message)
		}
		g.log.Debug("request", fields...)
	}
	if aborted {
		panic(http.ErrAbortHandler)
	}
}
