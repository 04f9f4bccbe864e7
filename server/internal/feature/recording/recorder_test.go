package recording

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// stalledStore begins recordings, and then answers no write.
type stalledStore struct {
	terms   recorded.Terms
	writing chan struct{}
	deleted int
}

func (s *stalledStore) Begin(_ context.Context, _ *v1.Recording, _ []byte, terms recorded.Terms) (recorded.Writer, error) {
	s.terms = terms
	return s, nil
}
func (s *stalledStore) Delete(context.Context, string) error {
	s.deleted++
	return nil
}
func (*stalledStore) Flush(context.Context) error { return nil }
func (*stalledStore) Close(string) error          { return nil }
func (s *stalledStore) Write(ctx context.Context, _ []byte) error {
	close(s.writing)
	<-ctx.Done()
	return ctx.Err()
}

func newRecorder() (*Recorder, *stalledStore) {
	store := &stalledStore{writing: make(chan struct{})}
	settings := config.Recording{MaxSessionMiB: new(1), MaxUserMiB: new(1), MaxTotalMiB: new(1)}
	return New(Options{
		Store: store, Settings: func() config.Recording { return settings }, Log: slog.New(slog.DiscardHandler),
		Session: func(*call.Call) (v1.Session, bool) {
			return v1.Session{Status: v1.SessionStatus{Action: v1.Action{Subresource: "exec"}}}, true
		},
	}), store
}

func execOnCall(t *testing.T, r *Recorder, command string) *call.Call {
	c := call.New(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), "GET", "/?command="+command, nil))
	c.Access.Caller, c.Access.Action.Upgrade = &identity.Caller{User: &user.DefaultInfo{Name: "bo"}}, call.WebSocket
	c.Info, c.Effects = &request.RequestInfo{Resource: "pods", Subresource: "exec", Namespace: "a"}, effect.RunsCommand
	c.Verdict.Must.Record = access.Recording{Recorded: true, Required: true, OnCall: true}
	if err := r.Run(c); err != nil {
		t.Fatal(err)
	}
	return c
}

func TestRefusedSessionsAreDeletedWithinABudgetOfBytes(t *testing.T) {
	for command, want := range map[string]int{
		"sh":                                   discardBurst / minDiscardBytes,
		strings.Repeat("x", 2*minDiscardBytes): discardBurst/(2*minDiscardBytes) - 1,
	} {
		synctest.Test(t, func(t *testing.T) {
			r, store := newRecorder()
			for range 200 {
				c := execOnCall(t, r, command)
				c.Writer().WriteHeader(http.StatusNotFound)
				c.Finish()
			}
			if store.deleted != want {
				t.Errorf("with a command of %d bytes, %d were deleted and not %d", len(command), store.deleted, want)
			}
		})
	}
}

func TestEndingACallWaitsForNoStoreAndPassesNothingUnrecorded(t *testing.T) {
	r, store := newRecorder()
	c := execOnCall(t, r, "sh")
	defer c.Finish()
	if err := c.Tap.Accept(http.Header{}); err != nil || store.terms.TotalBytes != 1<<20 {
		t.Fatalf("%v; one who is on call has %d bytes", err, store.terms.TotalBytes)
	}
	_, fromServer := c.Tap.Follow(strings.NewReader(""), io.NopCloser(strings.NewReader("\x82\x02\x01a")))
	go func() {
		<-store.writing
		c.End(errors.New("revoked"))
	}()
	if passed, err := io.ReadAll(fromServer); len(passed) > 0 || !errors.Is(err, context.Canceled) {
		t.Fatalf("%q, %v", passed, err)
	}
}

func TestKubectlRunIsWarnedOnlyIfItWaitsToAttach(t *testing.T) {
	for verb, want := range map[string]bool{"watch": true, "create": false} {
		in := &call.Call{Request: &http.Request{Header: http.Header{"Kubectl-Command": {"kubectl run"}}}}
		in.Info = &request.RequestInfo{Resource: "pods", Namespace: "a", Verb: verb}
		if got := precedesShell(in); got != want {
			t.Errorf("%s: got %t", verb, got)
		}
	}
}
