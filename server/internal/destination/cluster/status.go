package cluster

import (
	"cmp"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// Describe brings a Cluster's status up to what this replica knows now. Its message may name addresses and accounts.
func (c *Cluster) Describe(status *v1.ClusterStatus) {
	rbac := c.policy.RBAC
	status.UID, status.Version = c.UID(), cmp.Or(c.policy.Catalog.Version(), status.Version)
	status.Message, status.MirrorAge, status.Connectors = c.Unreachable(), nil, 0
	var seen time.Time
	if rbac.HasBeenRead() {
		age := rbac.Age().Truncate(time.Second)
		status.MirrorAge, seen = &metav1.Duration{Duration: age}, time.Now().Add(-age)
	}
	if c.joined != nil {
		status.Connectors, seen = int32(c.joined.link.State().Connectors), c.joined.lastSeen() //nolint:gosec // There are few.
	}
	status.Connected = status.Message == ""
	if status.Connected || status.Connectors > 0 {
		seen = time.Now()
	}
	status.LastSeen = metav1.NewTime(seen.Truncate(time.Second))
}

// IsAway reports whether the cluster lacks the connector that it needs.
func (c *Cluster) IsAway() bool { return c.joined != nil && c.joined.link.State().Connectors == 0 }

// Unreachable says why the cluster's mirror is not current, or is empty. It may name addresses and accounts.
func (c *Cluster) Unreachable() string {
	if c.IsAway() {
		return c.joined.whyAway()
	}
	if err := cmp.Or(c.policy.RBAC.LastFailure(), c.policy.RBAC.Err()); err != nil {
		return "its RBAC cannot be mirrored: " + identity.Printable(identity.Excerpt(err.Error(), 500))
	}
	return ""
}

// WithoutCredential names the components that have none.
func (c *Cluster) WithoutCredential() (names []string) {
	for _, m := range c.membersInUse() {
		if c.upstream.Get().accounts[m.Name].origin == absent {
			names = append(names, m.Name)
		}
	}
	return names
}
