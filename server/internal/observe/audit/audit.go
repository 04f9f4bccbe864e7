// Package audit records requests as audit.k8s.io/v1 events, refusals included.
//
// It trusts nothing that a client sent: such text is cut to size and escaped, so an
// event is always one line of JSON. No credential enters an event, and a body that may
// hold one is never recorded. An event is either delivered or counted as dropped; in
// the strict mode a request goes on only once its first event has been delivered. No caller's events
// take the place of those of a user who has fewer waiting, and strangers' take no user's.
package audit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/google/uuid"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	k8saudit "k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// These are how long a request waits for its event in the strict mode.
const filePatience, webhookPatience = 3 * time.Second, 10 * time.Second

// Options is what a Log is made of.
type Options struct {
	config.Audit
	RequestTimeout time.Duration
	// Memory counts the events that wait.
	Memory *budget.Pool
	Log    *slog.Logger
}

// Log is the audit log. With no destination it records nothing.
type Log struct {
	policy  k8saudit.PolicyRuleEvaluator
	strict  bool
	options Options
	// queues are those of the file and the webhook. The history has its own, for which no request ever waits.
	queues  []*queue
	history *historySink
}

// New reads the policy and the webhook's kubeconfig. It writes nothing.
func New(options Options) (*Log, error) {
	settings := options.Audit
	l := &Log{strict: settings.Strict, options: options}
	var policyErr, webhookErr error
	l.policy, policyErr = readPolicy(settings.PolicyFile)
	if settings.Path != "" {
		l.queues = append(l.queues, newQueue("file", &file{settings: settings}, options, filePatience))
	}
	if settings.Webhook.Kubeconfig != "" {
		var hook *webhook
		hook, webhookErr = newWebhook(settings.Webhook.Kubeconfig, options.Log)
		l.queues = append(l.queues, newQueue("webhook", hook, options, webhookPatience))
	}
	return l, errors.Join(policyErr, webhookErr)
}

// Open makes sure that the file can be written.
func (l *Log) Open() error {
	for _, q := range l.queues {
		if err := q.sink.open(); err != nil {
			return err
		}
	}
	return nil
}

// Run delivers events until the context ends, and then what is still waiting.
func (l *Log) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, q := range l.queues {
		running.Go(func() { q.run(ctx) })
		running.Go(func() { q.sink.maintain(ctx) })
	}
	if l.history != nil {
		running.Go(func() { l.history.run(ctx) })
	}
	running.Wait()
}

func (l *Log) add(f *eventData, e *auditv1.Event) {
	if f.stage == auditv1.StageRequestReceived && len(l.queues) == 0 {
		return
	}
	line := toLine(e)
	for _, q := range l.queues {
		q.add(f.entry(line))
	}
	// The history takes a request's last event, and the first of a stream that has opened.
	opens := f.stage == auditv1.StageResponseStarted && f.code < http.StatusBadRequest
	isRefresh := f.notes[auditnote.ConsoleRefresh] != ""
	if l.history != nil && !isRefresh && (opens || f.stage == auditv1.StageResponseComplete || f.stage == auditv1.StagePanic) {
		l.history.add(f, history.NewEvent(line, e, f.request), line)
	}
}

// isOff reports whether there is no destination.
func (l *Log) isOff() bool { return len(l.queues) == 0 && l.history == nil }

// Dropped returns the counts of each destination.
func (l *Log) Dropped() map[string]history.Dropped {
	counts := map[string]history.Dropped{}
	for _, q := range l.queues {
		counts[q.name] = q.dropped()
	}
	if l.history != nil {
		counts[l.history.queue.name] = l.history.queue.dropped()
	}
	return counts
}

// Err is not nil while the strict mode refuses every request.
func (l *Log) Err() error {
	for _, q := range l.queues {
		if l.strict && q.isFailing() {
			return fmt.Errorf("the gateway cannot write to its audit %s, and audit.strict is set", q.name)
		}
	}
	return nil
}

// Record is the audit trail of one call. A nil Record records nothing.
type Record struct {
	log  *Log
	call *call.Call

	rule              *k8saudit.RequestAuditConfig
	request, response *body
	// stopNoting is set for a stream that the history is told of.
	stopNoting func()
}

// Begin gives a call the ID that it shares with the cluster's log.
func (l *Log) Begin(c *call.Call) *Record {
	if l.isOff() {
		return nil
	}
	c.AuditID = uuid.NewString()
	c.SetHeader(auditinternal.HeaderAuditID, c.AuditID)
	return &Record{log: l, call: c}
}

// Admit records that an authorized call is about to be handed off.
func (r *Record) Admit() error {
	if r == nil || !r.wanted() {
		return nil
	}
	switch {
	case !r.log.strict:
		r.emit(auditv1.StageRequestReceived, nil)
	case r.call.Route.Public:
		// Until then its event would be a stranger's, for which a flood leaves no room.
		r.call.OnProof(func(*user.DefaultInfo) error { return r.deliver() })
	default:
		if err := r.deliver(); err != nil {
			return err
		}
	}
	if r.call.LongRunning() {
		r.call.OnResponse(func() {
			r.emit(auditv1.StageResponseStarted, nil)
			r.noteWhileOpen()
		})
	}
	if !r.call.Effects.Has(effect.Streams) {
		r.captureBodies()
	}
	return nil
}

// deliver waits for the first event, whatever the policy omits: later events come too late to refuse.
func (r *Record) deliver() error {
	f := r.eventData(auditv1.StageRequestReceived, nil)
	event := f.entry(toLine(r.event(&f)))
	for _, q := range r.log.queues {
		if q.deliver(r.call.Context(), event) != nil {
			return call.Unavailable("the request was not carried out, " +
				"because the gateway cannot write its audit log and audit.strict is set")
		}
	}
	return nil
}

// End records how a call ended; refusal is the gateway's own, if there was one.
func (r *Record) End(refusal *metav1.Status, panicked bool) {
	if r != nil && r.stopNoting != nil {
		r.stopNoting()
	}
	switch {
	case r == nil || !r.wanted():
	case panicked:
		r.emit(auditv1.StagePanic, refusal)
	default:
		r.emit(auditv1.StageResponseComplete, refusal)
	}
}

func (r *Record) emit(stage auditv1.Stage, refusal *metav1.Status) {
	if slices.Contains(r.rule.OmitStages, auditinternal.Stage(stage)) {
		return
	}
	f := r.eventData(stage, refusal)
	r.log.add(&f, r.event(&f))
}

func (r *Record) event(f *eventData) *auditv1.Event {
	e := f.event()
	if f.stage != auditv1.StageRequestReceived {
		r.addBodies(e)
	}
	return e
}
