package audit

import (
	"cmp"
	"net/http"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// eventData is all that an event is made from, save bodies.
type eventData struct {
	level           auditv1.Level
	stage           auditv1.Stage
	received, noted time.Time

	id, uri, verb, userAgent string
	client, peer             netip.Addr
	info                     *request.RequestInfo
	caller                   *identity.Caller
	as                       *access.Impersonation

	route  string
	target access.Target
	// authorizedAs is set where the URL does not show the resource.
	authorizedAs *v1.Action
	// decision is the verdict's word, or empty if there is no verdict.
	decision string
	deciding *access.Check
	narrowed bool
	notes    map[string]string
	// shown and underGrants are the annotations of those names. request is set for the history, if there is a verdict.
	shown, underGrants string
	request            *access.Request

	code    int
	refusal *metav1.Status
	proved  string
}

func (r *Record) eventData(stage auditv1.Stage, refusal *metav1.Status) eventData {
	c, v := r.call, r.call.Outcome()
	f := eventData{
		level: auditv1.Level(r.rule.Level), stage: stage, received: c.Access.Context.Time, noted: time.Now(),
		id: c.AuditID, uri: c.URI, verb: r.verb(), userAgent: c.Request.UserAgent(),
		client: c.Client(), peer: c.Peer, info: c.Info, caller: c.Caller(), as: c.Access.As,
		route: c.Route.Name, target: c.Access.Target, narrowed: v.View.Narrowed(), notes: c.Notes(),
		code: cmp.Or(c.Status(), http.StatusOK), refusal: refusal, proved: c.Proved,
	}
	if f.target.IsURLService() && c.Access.Action.Resource != "" {
		f.authorizedAs = new(c.Access.Action.Action)
	}
	if v.Decided() {
		f.decision, f.deciding = v.Word(), v.Deciding()
		f.shown, f.underGrants = shown(c, v), underGrants(v)
	}
	if v.Decided() && r.log.history != nil {
		f.request = new(c.Access)
	}
	return f
}

func (f *eventData) entry(line []byte) entry {
	return entry{line: line, user: cmp.Or(f.proved, budget.OwnerOf(f.caller, f.client).User)}
}
