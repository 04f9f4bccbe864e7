package audit

import (
	"cmp"
	"net/http"
	"net/netip"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// facts is all that an event is made from, save bodies. Nothing that it points to changes any more,
// so it may outlive its call.
type facts struct {
	level           auditv1.Level
	stage           auditv1.Stage
	received, noted time.Time

	id, uri, verb, userAgent string
	client, peer             netip.Addr
	info                     *request.RequestInfo
	caller                   *identity.Caller
	requested                *user.DefaultInfo

	route, componentCluster, component string
	decision                           authz.Decision
	forbidden                          bool
	notes                              map[string]string

	code    int
	refusal *metav1.Status
}

func (r *Record) facts(stage auditv1.Stage, refusal *metav1.Status) facts {
	c := r.call
	return facts{
		level: auditv1.Level(r.rule.Level), stage: stage, received: r.received, noted: time.Now(),
		id: c.AuditID, uri: c.URI, verb: r.verb(), userAgent: c.Request.UserAgent(),
		client: c.Client, peer: c.Peer, info: c.Info, caller: c.Caller, requested: c.Requested,
		route: c.Route, componentCluster: c.ComponentCluster, component: c.Component,
		decision: c.Decision, forbidden: c.Forbidden, notes: c.Notes.Copy(),
		code: cmp.Or(c.Status(), http.StatusOK), refusal: refusal,
	}
}
