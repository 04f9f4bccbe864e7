package registry

import (
	"context"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
	"github.com/gatehouse/gatehouse/internal/routes"
)

const (
	maxClusters = 10_000
	// A join token lasts for joinTokenLife, unless another time is asked for.
	joinTokenLife, maxJoinTokenLife = time.Hour, 30 * 24 * time.Hour
)

// Clusters is the stored Cluster objects. What is live about them, and the clusters of the configuration file,
// only the server knows, so it puts its own resource in front of this one.
type Clusters struct {
	*store[*v1.Cluster]
	registry *Registry
}

func (r *Registry) clusterKind() kind[*v1.Cluster] {
	return kind[*v1.Cluster]{
		name:      v1.GroupVersion().WithKind("Cluster").GroupKind(),
		resource:  ClustersResource,
		newObject: func() *v1.Cluster { return &v1.Cluster{} },
		newList:   func() runtime.Object { return &v1.ClusterList{} },
		prepare:   prepareCluster,
		validate:  r.validateCluster,
		authorize: func(ctx context.Context, c, old *v1.Cluster) error {
			changed := labelPairs(c)
			if old != nil {
				changed = changed.SymmetricDifference(labelPairs(old))
			}
			if old != nil && c.Spec.TTL != nil && (old.Spec.TTL == nil || c.Spec.TTL.Duration < old.Spec.TTL.Duration) {
				needed := right{verb: "delete", resource: ownResource(ClustersResource), name: c.Name}
				if err := r.require(ctx, needed, fmt.Sprintf("setting or shortening the TTL of cluster %q", c.Name)); err != nil {
					return err
				}
			}
			return r.requireLabels(ctx, changed, fmt.Sprintf("changing the labels of cluster %q", c.Name))
		},
		// A change of labels may, and so may one of the connectors' key.
		revokes: func(c *v1.Cluster) bool { return c.Status.UID != "" },
		table:   clusterTable(),
	}
}

func clusterTable() table[*v1.Cluster] {
	return table[*v1.Cluster]{
		{name: "Connected", description: "Whether the gateway serves it.", cell: func(c *v1.Cluster) string {
			return map[bool]string{true: "Yes", false: "No"}[c.Status.Connected]
		}},
		{name: "Last seen", description: "When the gateway last reached it.", cell: func(c *v1.Cluster) string {
			switch {
			case c.Status.LastSeen.IsZero():
				return "never"
			case c.Status.Connected:
				return "now"
			}
			return duration.HumanDuration(time.Since(c.Status.LastSeen.Time)) + " ago"
		}},
		{name: "Version", description: "Its Kubernetes.", cell: func(c *v1.Cluster) string { return listCell(c.Status.Version) }},
		{name: "Access", description: "What you can do there.",
			cell: func(c *v1.Cluster) string { return listCell(string(c.Status.Access)) }},
		{name: "Labels", description: "What selectors match.", cell: func(c *v1.Cluster) string {
			return listCell(sets.List(labelPairs(c))...)
		}},
		{name: "Source", description: "Where it comes from.", wide: true,
			cell: func(c *v1.Cluster) string { return string(c.Status.Source) }},
		{name: "Mirror age", description: "How far the mirror of its RBAC may lag.", wide: true, cell: func(c *v1.Cluster) string {
			if c.Status.MirrorAge == nil {
				return listCell()
			}
			return duration.HumanDuration(c.Status.MirrorAge.Duration)
		}},
		{name: "Expires", description: "When it is removed.", wide: true, cell: func(c *v1.Cluster) string {
			if c.Status.ExpiresAt.IsZero() {
				return listCell()
			}
			return expiry(c.Status.ExpiresAt)
		}},
		{name: "Message", description: "Why it is not connected.", wide: true, cell: func(c *v1.Cluster) string {
			return listCell(c.Status.Message)
		}},
	}
}

// prepareCluster keeps of a new object's status only what Create has put there.
func prepareCluster(c, old *v1.Cluster) {
	if old != nil {
		c.Status, c.CreationTimestamp = old.Status, old.CreationTimestamp
	}
	c.Status.Source, c.Status.ExpiresAt = v1.ClusterOfConnector, metav1.Time{}
	if ttl := c.Spec.TTL; ttl != nil {
		c.Status.ExpiresAt = metav1.NewTime(c.CreationTimestamp.Add(ttl.Duration).Truncate(time.Second))
	}
}

func (r *Registry) validateCluster(c, old *v1.Cluster) field.ErrorList {
	name, spec := field.NewPath("metadata", "name"), field.NewPath("spec")
	errs := slices.Concat(
		r.needFormat2(field.NewPath("kind"), "Cluster", ""),
		rbaccheck.Invalid(name, c.Name, validation.IsDNS1123Subdomain(c.Name)),
		selector.ValidateLabels(field.NewPath("metadata", "labels"), c.Labels),
	)
	if c.Name == routes.OwnAPIName {
		errs = append(errs, field.Invalid(name, c.Name, "is the context of the gateway's own API; choose another"))
	}
	if old == nil && len(r.options.Clusters()) >= maxClusters {
		errs = append(errs, field.Forbidden(name, fmt.Sprintf("the gateway has %d clusters, which is the most; remove some", maxClusters)))
	}
	if c.Spec.TTL != nil && c.Spec.TTL.Duration < time.Second {
		errs = append(errs, field.Invalid(spec.Child("ttl"), c.Spec.TTL.Duration.String(), "must be at least 1s"))
	}
	modes, at := c.Spec.Authorization.Modes, spec.Child("authorization", "modes")
	withoutRBAC := len(modes) > 0 && !slices.Contains(modes, "RBAC")
	if projects := c.Spec.Projects; projects.AllNamespaces && (withoutRBAC || projects.Enabled != nil && !*projects.Enabled) {
		errs = append(errs, field.Forbidden(spec.Child("projects", "allNamespaces"), "needs projects.enabled, and RBAC among the modes"))
	}
	for i, mode := range modes[:min(len(modes), maxErrors)] {
		errs = append(errs, rbaccheck.OneOf(at.Index(i), mode, "Node", "RBAC", "Upstream")...)
		if slices.Contains(modes[:i], mode) {
			errs = append(errs, field.Duplicate(at.Index(i), mode))
		}
	}
	if slices.Equal(modes, []string{"Node"}) {
		errs = append(errs, field.Invalid(at, modes, "needs RBAC or Upstream, or no user could be let through"))
	}
	return errs
}

func labelPairs(c *v1.Cluster) sets.Set[string] {
	pairs := sets.New[string]()
	for key, value := range c.Labels {
		pairs.Insert(labels.Set{key: value}.String())
	}
	return pairs
}

// requireLabels guards removals too: without a label, a cluster sheds the rules that select it.
func (r *Registry) requireLabels(ctx context.Context, pairs sets.Set[string], action string) error {
	for _, pair := range sets.List(pairs) {
		if err := r.require(ctx, right{verb: "assign", resource: ownResource("clusterlabels"), name: pair}, action); err != nil {
			return err
		}
	}
	return nil
}

func newJoinToken(life time.Duration) (secret string, stored v1.JoinTokenStatus) {
	secret, hash := identity.NewToken()
	return secret, v1.JoinTokenStatus{Hash: hash, ExpiresAt: metav1.NewTime(time.Now().Add(life).Truncate(time.Second))}
}

// Create returns the cluster with its first join token.
func (s Clusters) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	c := as[*v1.Cluster](obj).DeepCopy()
	secret, token := newJoinToken(joinTokenLife)
	c.Status = v1.ClusterStatus{JoinToken: token}
	created, err := s.store.Create(ctx, c, admit, options)
	if err == nil && !dryrun.IsDryRun(options.DryRun) {
		as[*v1.Cluster](created).Status.JoinToken.Token = secret
	}
	return created, err
}

// Update drops the status that a client sends. A cluster that it creates, as an apply may, has no join token yet.
func (s Clusters) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	withoutStatus := rest.WrapUpdatedObjectInfo(update, func(_ context.Context, obj, _ runtime.Object) (runtime.Object, error) {
		as[*v1.Cluster](obj).Status = v1.ClusterStatus{}
		return obj, nil
	})
	return s.store.Update(ctx, name, withoutStatus, admitCreate, admit, mayCreate, options)
}

// IssueJoinToken replaces a cluster's join token. Whoever joins with it gets all that the cluster's labels
// stand for, so it takes the right to assign them.
func (s Clusters) IssueJoinToken(ctx context.Context, name string, spec v1.JoinTokenRequestSpec, dryRun bool) (v1.JoinTokenStatus, error) {
	life := joinTokenLife
	if spec.TTL != nil {
		life = spec.TTL.Duration
	}
	if life < time.Second || life > maxJoinTokenLife {
		return v1.JoinTokenStatus{}, invalid(v1.GroupVersion().WithKind("JoinTokenRequest").GroupKind(), name,
			field.ErrorList{field.Invalid(field.NewPath("spec", "ttl"), life.String(), "must be between 1s and 30 days")})
	}
	secret, token := newJoinToken(life)
	err := s.Change(ctx, name, func(c *v1.Cluster) error {
		if err := s.registry.requireLabels(ctx, labelPairs(c), fmt.Sprintf("a join token for cluster %q", name)); err != nil || dryRun {
			return err
		}
		c.Status.JoinToken = token
		if spec.Revoke {
			c.Status.ConnectorKey = ""
		}
		return nil
	})
	if !dryRun {
		token.Token = secret
	}
	return token, err
}
