package access

import (
	"net/netip"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// This file is a Request in the two parts that the history stores, so that it can be decided again. Their JSON is a stored format.

// PastCaller is who asked, with which limits, and from where. It holds no secret.
type PastCaller struct {
	User   *user.DefaultInfo `json:"user"`
	As     *Impersonation    `json:"as,omitempty"`
	Client netip.Addr        `json:"client,omitzero"`

	Kind        identity.Kind        `json:"kind"`
	Name        string               `json:"name,omitempty"`
	UserUID     types.UID            `json:"userUID,omitempty"`
	Scopes      []string             `json:"scopes,omitempty"`
	Clusters    []string             `json:"clusters,omitempty"`
	ClusterUIDs map[string]types.UID `json:"clusterUIDs,omitempty"`
	Issued      time.Time            `json:"issued,omitzero"`
	Agent       string               `json:"agent,omitempty"`
	BreakGlass  bool                 `json:"breakGlass,omitempty"`
}

// PastAction is what was asked, and where.
type PastAction struct {
	Target Target `json:"target"`
	Action Action `json:"action"`
	// Created is set for a PUT or an apply that has created its object.
	Created bool `json:"created,omitempty"`
}

// PastCaller returns that part of a request.
func (r *Request) PastCaller() PastCaller {
	c := &r.Caller.Credential
	past := PastCaller{
		User: r.Caller.User, As: r.As, Client: r.Context.Client, Kind: c.Kind, UserUID: c.UserUID, Agent: c.Agent, BreakGlass: c.BreakGlass,
	}
	if c.Limited() {
		past.Name, past.Scopes, past.Clusters, past.ClusterUIDs, past.Issued = c.Name, c.Scopes.Texts(), c.Clusters, c.ClusterUIDs, c.Issued
	}
	return past
}

// Caller is the reverse, without any grant.
func (p *PastCaller) Caller() *identity.Caller {
	return &identity.Caller{User: p.User, Circumstances: identity.Circumstances{Client: p.Client}, Credential: identity.Credential{
		Kind: p.Kind, Name: p.Name, UserUID: p.UserUID, Scopes: scope.ParseAll(p.Scopes), Clusters: p.Clusters, ClusterUIDs: p.ClusterUIDs,
		Issued: p.Issued, Agent: p.Agent, BreakGlass: p.BreakGlass,
	}}
}
