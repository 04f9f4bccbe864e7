package grants

import (
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/lazy"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// approverLookup is how long a request waits for an approver's User who is not in the cache.
const approverLookup = 500 * time.Millisecond

// Index is every stored grant, with the active ones by user, which are read without a lock. Its
// zero value is empty.
type Index struct {
	// OnCallEntries returns grants.onCall. An on-call grant counts only while one of them offers it to its holder.
	OnCallEntries func() []config.OnCall
	User          Users
	// Clusters may be nil; grants then go by the clusters' names alone.
	Clusters *clusterid.Directory

	mu     sync.Mutex
	byName map[string]*v1.Grant
	active lazy.Index[map[types.UID][]*v1.Grant]
}

// Set adds or replaces a grant, or with nil removes it. It returns the user who may have lost a right.
func (x *Index) Set(name string, g *v1.Grant) (affectedUser string) {
	affectedUser = x.set(name, g)
	if affectedUser != "" || g != nil && g.Status.Phase == v1.GrantActive {
		x.active.Change(func() {})
	}
	return affectedUser
}

func (x *Index) set(name string, g *v1.Grant) (affectedUser string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byName == nil {
		x.byName = map[string]*v1.Grant{}
	}
	switch old := x.byName[name]; {
	case old == nil:
	case g != nil && g.UID == old.UID && isOpen(g) && !isOpen(old):
		return "" // Its end was known before the watch had come this far.
	case old.Status.Phase == v1.GrantActive:
		affectedUser = old.Spec.User
	}
	delete(x.byName, name)
	if g != nil && g.DeletionTimestamp == nil {
		g.ObjectMeta = metav1.ObjectMeta{Name: g.Name, UID: g.UID, CreationTimestamp: g.CreationTimestamp}
		x.byName[name] = g
	}
	return affectedUser
}

func (x *Index) activeByUser() map[types.UID][]*v1.Grant {
	active := map[types.UID][]*v1.Grant{}
	grants := slices.DeleteFunc(x.all(), func(g *v1.Grant) bool { return g.Status.Phase != v1.GrantActive || g.Status.UserUID == "" })
	slices.SortFunc(grants, func(a, b *v1.Grant) int { return strings.Compare(a.Name, b.Name) })
	for _, g := range grants {
		active[g.Status.UserUID] = append(active[g.Status.UserUID], g)
	}
	return active
}

func (x *Index) all() []*v1.Grant {
	x.mu.Lock()
	defer x.mu.Unlock()
	return slices.Collect(maps.Values(x.byName))
}

// Holder reports whether a subject is a grant's group, and while that is active, whose.
func (x *Index) Holder(subject rbacv1.Subject) (user string, ofGrant bool) {
	if subject.Kind != rbacv1.GroupKind || !strings.HasPrefix(subject.Name, grant.GroupPrefix) {
		return "", false
	}
	for _, g := range x.all() {
		if grant.Group(g) == subject.Name && g.Status.Phase == v1.GrantActive && !isOverdue(g) {
			user = g.Spec.User
		}
	}
	return user, true
}

// OnCall reports whether a caller has an on-call grant in a cluster, with this credential or
// another. One who cannot be told from its holder counts too.
func (x *Index) OnCall(ctx context.Context, caller *identity.Caller, cluster string) bool {
	for _, held := range x.active.Get(x.activeByUser) {
		for _, g := range held {
			if !g.Spec.OnCall || g.Spec.Cluster != cluster && !x.isFor(g, cluster) || isOverdue(g) {
				continue
			}
			if asked, err := x.User.includeRequester(ctx, g, caller.Principal()); asked || err != nil {
				return true
			}
		}
	}
	return false
}

// Apply returns a caller with their active grants in a cluster.
func (x *Index) Apply(caller *identity.Caller, cluster string) *identity.Caller {
	return x.apply(caller, func(g *v1.Grant) bool { return x.isFor(g, cluster) })
}

// Reapply is Apply for an open stream, which keeps only the grants that it began with: whether
// it is recorded was decided then.
func (x *Index) Reapply(caller *identity.Caller, began []*v1.Grant) *identity.Caller {
	return x.apply(caller, func(g *v1.Grant) bool {
		return slices.ContainsFunc(began, func(first *v1.Grant) bool { return first.UID == g.UID })
	})
}

func (x *Index) apply(caller *identity.Caller, counts func(*v1.Grant) bool) *identity.Caller {
	// An agent has its owner's standing rights only.
	if caller.Impersonator != nil || caller.Credential.Agent != "" {
		return caller
	}
	for _, g := range x.active.Get(x.activeByUser)[caller.Credential.UserUID] {
		if counts(g) && !x.isOffCall(g, caller.User.Groups) && time.Now().Before(g.Status.ExpiresAt.Time) {
			// Copies, since a caller may be shared.
			with, u := *caller, *caller.User
			u.Groups = append(slices.Clip(u.Groups), grant.Group(g))
			with.User, with.Grants = &u, append(slices.Clip(with.Grants), x.withApproverGroups(g))
			with.Credential.RecheckBy(g.Status.ExpiresAt.Time)
			caller = &with
		}
	}
	return caller
}

// isFor reports whether a name leads to the cluster that a grant was asked for.
func (x *Index) isFor(g *v1.Grant, cluster string) bool {
	return x.Clusters.Opens(clusterid.OfGrant(g), cluster)
}

// isOffCall is true of an on-call grant that no entry offers to its holder any more. The entries go by today's
// names, so it is false while the grant's cluster is not known under one.
func (x *Index) isOffCall(g *v1.Grant, groups []string) bool {
	if !g.Spec.OnCall {
		return false
	}
	name, known := x.Clusters.CurrentName(clusterid.OfGrant(g))
	spec := g.Spec
	spec.Cluster = name
	return known && checkOnCall(x.OnCallEntries(), &spec, groups) != nil
}

// withApproverGroups completes a grant that was stored without them, as format 1 allows, from the approver's
// User. If there is none they stay unknown, and the grant lifts no deny rule.
func (x *Index) withApproverGroups(g *v1.Grant) *v1.Grant {
	approver := grant.Approver(g)
	if approver == "" || len(g.Status.ApproverGroups) > 0 {
		return g
	}
	completed := *g
	if approver == identity.Admin {
		completed.Status.ApproverGroups = []string{user.SystemPrivilegedGroup}
		return &completed
	}
	ctx, cancel := context.WithTimeout(context.Background(), approverLookup)
	defer cancel()
	if u, err := x.User(ctx, approver); err == nil && u != nil {
		completed.Status.ApproverGroups = identity.UserOf(u).Groups
	}
	return &completed
}
