package client

import (
	"cmp"
	"context"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Sessions is the open streams, of one user or of all that the caller may see.
func Sessions(user string) Collection { return byField("sessions", "status.user", user) }

// KillSession ends an open stream.
func (c *Client) KillSession(ctx context.Context, name string) error {
	return do(ctx, c.rest.Delete().Resource("sessions").Name(name), nil)
}

// Why asks about one user. With no cluster it asks about the context's.
func (c *Client) Why(ctx context.Context, spec v1.AccessReviewSpec) (*v1.AccessReview, error) {
	spec.Cluster = c.Cluster(spec.Cluster)
	answer := &v1.AccessReview{}
	return answer, do(ctx, c.rest.Post().Resource("accessreviews").Body(&v1.AccessReview{Spec: spec}), answer)
}

// WhoCan asks about everyone. With no cluster it asks about the context's.
func (c *Client) WhoCan(ctx context.Context, spec v1.ResourceAccessReviewSpec) (*v1.ResourceAccessReview, error) {
	spec.Cluster = c.Cluster(spec.Cluster)
	answer := &v1.ResourceAccessReview{}
	return answer, do(ctx, c.rest.Post().Resource("resourceaccessreviews").Body(&v1.ResourceAccessReview{Spec: spec}), answer)
}

// Cluster returns the named cluster, or else the context's, if its path names one.
func (c *Client) Cluster(named string) string {
	return cmp.Or(named, c.cluster)
}
