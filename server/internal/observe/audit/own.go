package audit

import (
	"net/http"
	"net/netip"
	"path"
	"time"

	"github.com/google/uuid"
	auditinternal "k8s.io/apiserver/pkg/apis/audit"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/request"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Own records what the gateway has done to one of its objects unasked.
func (l *Log) Own(verb, resource, name string, notes map[string]string) {
	if f := l.ownEvent(verb, resource, name, notes); f != nil {
		l.add(f, f.event())
	}
}

// ownEvent is nil if none is wanted.
func (l *Log) ownEvent(verb, resource, name string, notes map[string]string) *eventData {
	u, now := &user.DefaultInfo{Name: "system:gatehouse:" + resource}, time.Now()
	asked := authorizer.AttributesRecord{
		User:            u,
		Verb:            verb,
		ResourceRequest: true,
		APIGroup:        v1.GroupName,
		APIVersion:      "v1",
		Resource:        resource,
		Name:            name,
	}
	if l.isOff() || l.policy.EvaluatePolicyRule(asked).Level == auditinternal.LevelNone {
		return nil
	}
	return &eventData{
		level: auditv1.LevelMetadata, stage: auditv1.StageResponseComplete, received: now, noted: now,
		id: uuid.NewString(), verb: verb, uri: path.Join(routes.OwnAPI, "apis", v1.GroupName, "v1", resource, name),
		client: netip.IPv6Loopback(), peer: netip.IPv6Loopback(), route: routes.OwnAPI, notes: notes, code: http.StatusOK,
		info:   &request.RequestInfo{IsResourceRequest: true, APIGroup: v1.GroupName, APIVersion: "v1", Resource: resource, Name: name},
		caller: &identity.Caller{User: u, Credential: identity.Credential{Kind: identity.Loopback}},
	}
}
