package client

import (
	"context"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const approvals = "approvals"

// Approvals is those of one user, or all that the caller may see.
func Approvals(user string) Collection { return byField(approvals, "spec.user", user) }

// Approval reads one, with its details.
func (c *Client) Approval(ctx context.Context, name string) (*v1.Approval, error) {
	found := &v1.Approval{}
	return found, do(ctx, c.rest.Get().Resource(approvals).Name(name), found)
}

// DecideApproval approves or denies one.
func (c *Client) DecideApproval(ctx context.Context, name string, spec v1.ApprovalDecisionSpec) (*v1.Approval, error) {
	decided, post := &v1.Approval{}, c.rest.Post().Resource(approvals).Name(name).SubResource("decision")
	return decided, do(ctx, post.Body(&v1.ApprovalDecision{Spec: spec}), decided)
}
