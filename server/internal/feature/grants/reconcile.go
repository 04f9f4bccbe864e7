package grants

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
)

const (
	interval = 500 * time.Millisecond
	// retryPause follows a failure in a cluster, and orphanInterval is the time between two searches for orphaned bindings.
	retryPause     = 30 * time.Second
	orphanInterval = 5 * time.Minute
	// retention is how long a grant stays listed after its end.
	retention = 30 * 24 * time.Hour
)

// Reconcile is the leader's part, until the context ends. It only tidies and tells: no grant's end waits for it.
func (s *Service) Reconcile(ctx context.Context) {
	var running sync.WaitGroup
	running.Go(func() { wait.UntilWithContext(ctx, s.reconcileRecords, interval) })
	running.Go(func() { wait.UntilWithContext(ctx, s.removeOrphanedBindings, orphanInterval) })
	failed := map[types.UID]time.Time{}
	wait.UntilWithContext(ctx, func(ctx context.Context) { s.reconcileBindings(ctx, failed) }, interval)
	running.Wait()
}

// reconcileRecords leaves a failure for the next time; the store reports its own outages.
func (s *Service) reconcileRecords(ctx context.Context) {
	for _, g := range s.Index.all() {
		switch {
		case ctx.Err() != nil:
			return
		case isOverdue(g):
			if ended, err := s.advance(ctx, g, v1.GrantStep{Phase: v1.GrantExpired}, nil); err == nil {
				s.Audit("expire", Resource, g.Name, notesOf(ended))
			}
		case isOpen(g) && s.Index.Clusters.Replaced(clusterid.OfGrant(g)):
			_ = s.revoke(ctx, g, "its cluster has been removed, or its name now leads to another cluster")
		case g.Status.Phase == v1.GrantActive:
			if why := s.whyForfeited(ctx, g); why != "" {
				_ = s.revoke(ctx, g, why)
			}
		case !isOpen(g) && time.Since(g.Status.ExpiresAt.Time) > retention:
			if err := s.grants().Delete(ctx, g); apierrors.IsNotFound(err) {
				s.Changed(g.Name, nil)
			}
		}
	}
}

// whyForfeited is empty unless an active grant's user has lost what the grant rests on.
func (s *Service) whyForfeited(ctx context.Context, g *v1.Grant) string {
	switch u, err := s.User.requesterOf(ctx, g); {
	case err != nil:
	case u == nil:
		return "its user has been deleted"
	case s.Index.isOffCall(g, identity.UserOf(u).Groups):
		return "its user is no longer on call for it"
	}
	return ""
}

// revoke ends a grant in the gateway's own name.
func (s *Service) revoke(ctx context.Context, g *v1.Grant, why string) error {
	ended, err := s.advance(ctx, g, v1.GrantStep{Phase: v1.GrantRevoked, Comment: why}, nil)
	if err == nil {
		s.Audit("revoke", Resource, g.Name, notesOf(ended))
	}
	return err
}

// reconcileBindings makes the clusters agree with the grants. A pending one's binding may be an approval under way.
func (s *Service) reconcileBindings(ctx context.Context, failed map[types.UID]time.Time) {
	maps.DeleteFunc(failed, func(_ types.UID, at time.Time) bool { return time.Since(at) > retryPause })
	for _, g := range s.Index.all() {
		cluster, served := s.clusterOf(g)
		if _, waiting := failed[g.UID]; waiting || !served || cluster.Policy.RBAC.Err() != nil {
			continue
		}
		if err := s.reconcileBinding(ctx, cluster, g); err != nil && ctx.Err() == nil {
			failed[g.UID] = time.Now()
			s.Log.Warn("cannot keep a grant's binding; one that is left over opens nothing",
				"grant", g.Name, "cluster", cluster.Name, "error", err)
		}
	}
}

func (s *Service) reconcileBinding(ctx context.Context, cluster Cluster, g *v1.Grant) error {
	switch bound := isBound(cluster, g); {
	case g.Status.Phase == v1.GrantActive && !isOverdue(g) && !bound:
		return s.rebind(ctx, cluster, g)
	case bound && (!isOpen(g) || isOverdue(g)):
		ctx, cancel := context.WithTimeout(ctx, callTimeout)
		defer cancel()
		return unbind(ctx, cluster, g.Spec.Namespace, grant.Group(g))
	}
	return nil
}

// rebind puts a binding back, unless it went with its namespace. Nobody in the next one of that name has approved it.
func (s *Service) rebind(ctx context.Context, cluster Cluster, g *v1.Grant) error {
	uid, err := namespaceOf(ctx, cluster, g)
	switch {
	// Format 1 allows a grant without the UID.
	case err == nil && uid == cmp.Or(g.Status.NamespaceUID, uid):
		return bind(ctx, cluster, g)
	case err != nil && !errors.Is(err, errNoNamespace):
		return err
	}
	return s.revoke(ctx, g, errNoNamespace.Error())
}

// removeOrphanedBindings deletes the bindings of grants that are gone, as after a restore.
func (s *Service) removeOrphanedBindings(ctx context.Context) {
	open := map[string]bool{}
	for _, g := range s.Index.all() {
		open[grant.Group(g)] = isOpen(g)
	}
	// The first look comes as the gateway starts.
	patience, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	for _, cluster := range s.Clusters() {
		policy := cluster.Policy.RBAC
		_ = wait.PollUntilContextCancel(patience, interval, true, func(context.Context) (bool, error) { return policy.Err() == nil, nil })
		for _, b := range policy.AllBindings() {
			if strings.HasPrefix(b.Name, grant.GroupPrefix) && !open[b.Name] {
				ctx, cancel := context.WithTimeout(ctx, callTimeout)
				if hasEnded(ctx, cluster, b.Namespace, b.Name) {
					_ = unbind(ctx, cluster, b.Namespace, b.Name) // Or the next time.
				}
				cancel()
			}
		}
	}
}
