package client

import (
	"context"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const grants = "grants"

// Grants is those of one user, or all that the caller may see.
func Grants(user string) Collection { return byField(grants, "spec.user", user) }

// RequestGrant asks for a role. With no cluster it asks in the context's.
func (c *Client) RequestGrant(ctx context.Context, spec v1.GrantSpec) (*v1.Grant, error) {
	spec.Cluster = c.Cluster(spec.Cluster)
	created := &v1.Grant{}
	return created, do(ctx, c.rest.Post().Resource(grants).Body(&v1.Grant{Spec: spec}), created)
}

// Grant reads one.
func (c *Client) Grant(ctx context.Context, name string) (*v1.Grant, error) {
	found := &v1.Grant{}
	return found, do(ctx, c.rest.Get().Resource(grants).Name(name), found)
}

// DecideGrant approves, denies or revokes one.
func (c *Client) DecideGrant(ctx context.Context, name string, spec v1.GrantDecisionSpec) (*v1.Grant, error) {
	decided := &v1.Grant{}
	return decided, do(ctx, c.rest.Post().Resource(grants).Name(name).SubResource("decision").Body(&v1.GrantDecision{Spec: spec}), decided)
}
