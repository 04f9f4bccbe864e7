package client

import (
	"context"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const clusters = "clusters"

// Clusters is those that the caller sees and that a label selector, if there is one, matches.
func Clusters(labelSelector string) Collection {
	return Collection{resource: clusters, labels: labelSelector}
}

func optional(d time.Duration) *metav1.Duration {
	if d == 0 {
		return nil
	}
	return &metav1.Duration{Duration: d}
}

// AddCluster returns the new cluster's join token. With a ttl of zero the cluster stays.
func (c *Client) AddCluster(ctx context.Context, name string, labels map[string]string, ttl time.Duration) (v1.JoinTokenStatus, error) {
	cluster := &v1.Cluster{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: labels}, Spec: v1.ClusterSpec{TTL: optional(ttl)}}
	err := do(ctx, c.rest.Post().Resource(clusters).Body(cluster), cluster)
	return cluster.Status.JoinToken, err
}

// NewJoinToken replaces a cluster's. A ttl of zero means the default.
func (c *Client) NewJoinToken(ctx context.Context, name string, ttl time.Duration, revoke bool) (v1.JoinTokenStatus, error) {
	request := &v1.JoinTokenRequest{Spec: v1.JoinTokenRequestSpec{TTL: optional(ttl), Revoke: revoke}}
	err := do(ctx, c.rest.Post().Resource(clusters).Name(name).SubResource("token").Body(request), request)
	return request.Status, err
}

// RemoveCluster ends its tunnels and its grants.
func (c *Client) RemoveCluster(ctx context.Context, name string) error {
	return do(ctx, c.rest.Delete().Resource(clusters).Name(name), nil)
}
