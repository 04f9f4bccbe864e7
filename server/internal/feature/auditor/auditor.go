// Package auditor answers from the history: what happened, what a change of the policy would do, and which rights are unused.
//
// It trusts the verdict to say whose events a caller may see. Whatever covers everyone also takes the right to list the whole history.
// It changes nothing, and each answer says what the history lacks.
package auditor

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// Service is the answers of one gateway.
type Service struct {
	// History is nil if it is off.
	History *history.History
	// OmitsRequests is set if an audit policy of the operator's own decides what the history gets.
	OmitsRequests bool
	Rules         *access.Rules
	Own           *access.Policy
	// PolicyOf finds a cluster's or the own API's by name; empty means the default one. Clusters returns the names.
	PolicyOf func(name string) (*access.Policy, error)
	Clusters func() []string
	Users    func(context.Context) ([]*v1.User, error)
	// WithGrants returns a caller as a cluster's routes would know them.
	WithGrants func(caller *identity.Caller, cluster string) *identity.Caller
	// GrantHolder reports whether a subject is a grant's group, and while that is active, whose.
	GrantHolder func(rbacv1.Subject) (user string, ofGrant bool)
	// Check gives an object of one of the gateway's own resources its defaults, and validates it.
	Check func(ctx context.Context, resource string, object runtime.Object) error
	Log   *slog.Logger

	searches, jobs places
}

// Paths returns what the own API serves.
func (s *Service) Paths() map[string]func(*call.Call) error {
	return map[string]func(*call.Call) error{
		"GET " + historyapi.Search:      s.search,
		"GET " + historyapi.Export:      s.job(s.export),
		"GET " + historyapi.Access:      s.job(s.report),
		"POST " + historyapi.Simulation: s.job(s.simulate),
	}
}

func (s *Service) requireHistory() error {
	if s.History == nil {
		return call.NotFound("this gateway keeps no history; set history.enabled in its configuration, and restart it")
	}
	return nil
}

// explain keeps the database's own words, which may name its host and its user, from the client.
func (s *Service) explain(ctx context.Context, err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, history.ErrExpired):
		return call.Unavailable("%v", err)
	case ctx.Err() != nil:
		return context.Cause(ctx)
	}
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok {
		return refusal
	}
	s.Log.Error("cannot read the history", "error", err)
	return call.Unavailable("the history's database is out of reach, or cannot be read; `gatehouse doctor` and the gateway's log say why")
}

// places counts what each caller has under way on this replica.
type places struct {
	mu    sync.Mutex
	taken map[budget.Owner]int
	all   int
}

// take fails if the caller has, or all have, the most.
func (p *places) take(c *call.Call, what string, forOne, forAll int) (leave func(), _ error) {
	who := budget.OwnerOf(c.Caller(), c.Client())
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.taken[who] >= forOne || p.all >= forAll {
		return nil, apierrors.NewTooManyRequests(fmt.Sprintf("a replica works on at most %d %s of one user, and %d in all; "+
			"try again when one has ended", forOne, what, forAll), 1)
	}
	if p.taken == nil {
		p.taken = map[budget.Owner]int{}
	}
	p.taken[who]++
	p.all++
	return func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.all--
		p.taken[who]--
		if p.taken[who] == 0 {
			delete(p.taken, who)
		}
	}, nil
}

// job serves an answer that covers everyone, and may take long. An error after its first line becomes its last line.
func (s *Service) job(answer func(*call.Call, *lines) error) func(*call.Call) error {
	return func(c *call.Call) error {
		ctx, list := c.Context(), v1.Action{Verb: "list", APIGroup: v1.GroupName, Resource: historyapi.Resource}
		verdict, err := s.Own.Ask(ctx, access.Answer, c.Caller(), access.Action{Action: list})
		if err != nil {
			return err
		} else if verdict.View != access.Whole || verdict.Waits() {
			return call.Forbidden(`user %q may not read everyone's history; that needs the verb "list" on %s at the gateway, `+
				"as in the role gatehouse:auditor", c.Caller().User.Name, historyapi.Resource)
		}
		leave, err := s.jobs.take(c, "exports, simulations and reports", 2, 4)
		if err != nil {
			return err
		}
		defer leave()
		done, err := budget.Turn(ctx)
		if err != nil {
			return err
		}
		defer done()
		out := &lines{call: c}
		if err = s.explain(ctx, answer(c, out)); err != nil && c.Status() != 0 {
			_ = out.send(historyapi.Message{Error: err.Error()}) // It fails only if the client has gone.
		}
		return err
	}
}

// lines is an answer of one JSON value on each line.
type lines struct {
	call    *call.Call
	flushed time.Time
}

func (l *lines) write(line []byte) error {
	w := l.call.Writer()
	if l.call.Status() == 0 {
		w.Header().Set("Content-Type", "application/jsonl")
		w.Header().Set("Cache-Control", "no-store")
	}
	_, err := w.Write(append(line, '\n'))
	if control := http.NewResponseController(w); err == nil && time.Since(l.flushed) > time.Second {
		// A client that stops reading must not keep its place. The console's connection has deadlines of its own.
		l.flushed, _, _ = time.Now(), control.SetWriteDeadline(time.Now().Add(2*time.Minute)), control.Flush()
	}
	return err
}

func (l *lines) send(message historyapi.Message) error {
	line, err := json.Marshal(message)
	if err != nil {
		return err
	}
	return l.write(line)
}

func (s *Service) export(c *call.Call, out *lines) error {
	q, err := readQuery(c, "since", "until", "timeZone")
	if err = cmp.Or(err, s.requireHistory()); err != nil {
		return err
	}
	return s.History.Export(c.Context(), q.period, out.write)
}
