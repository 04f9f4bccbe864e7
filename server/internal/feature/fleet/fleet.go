// Package fleet is the resource clusters, and the way in for connectors.
//
// It trusts the stored Cluster objects. A connector proves only which of them it belongs to: the
// name and the labels are the object's. A join token works once, on whichever replica, and a
// cluster's UID is fixed by its first join.
package fleet

import (
	"context"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/proxy/tunnel"
)

// Resource is the name in the own API.
const Resource = "clusters"

// Cluster is one that this replica serves.
type Cluster interface {
	Policy() *access.Policy
	// Object is nil for a cluster of the configuration file.
	Object() *v1.Cluster
	Describe(*v1.ClusterStatus)
}

// Store is where Cluster objects are kept.
type Store interface {
	rest.StandardStorage
	ListPredicate(context.Context, storage.SelectionPredicate, *internalversion.ListOptions) (runtime.Object, error)
	// Change is the gateway's own update. It calls change again after a conflict.
	Change(ctx context.Context, name string, change func(*v1.Cluster) error) error
	IssueJoinToken(ctx context.Context, name string, spec v1.JoinTokenRequestSpec, dryRun bool) (v1.JoinTokenStatus, error)
}

// Service is the fleet of one gateway.
type Service struct {
	Store   Store
	Tunnels *tunnel.Table
	// Find returns nil for a name that is not served, and Joined the clusters of all objects.
	Find   func(name string) Cluster
	Joined func() []Cluster
	// Configured returns the clusters of the configuration file as new objects.
	Configured func() []v1.Cluster
	// Reserve keeps a cluster's UID from other joins until release. It returns a name that the cluster has already, or "".
	Reserve func(context.Context, types.UID) (name string, release func(), _ error)
	// SharesMark returns a context that the gateway has without any Cluster object, and whose mark a name would have too, or "".
	SharesMark func(name string) string
	// Access says what a caller can do in a cluster.
	Access func(*identity.Caller, *access.Policy) v1.ClusterAccess
	// Unready returns why no connector should attach to this replica now, or nil.
	Unready func() error
	// Audit records what no user has asked for.
	Audit func(verb, resource, name string, notes map[string]string)
	Log   *slog.Logger

	writeBuffers sync.Pool
}

// Resources returns what the own API serves.
func (s *Service) Resources() map[string]rest.Storage {
	return map[string]rest.Storage{Resource: resource{s, s.Store}, Resource + "/token": joinTokens{s}}
}

func groupResource() schema.GroupResource {
	return v1.GroupVersion().WithResource(Resource).GroupResource()
}

const (
	// settleTime is how long connectors get to find a new leader before it stores that they are away.
	settleTime = 30 * time.Second
	// lastSeenInterval is how far a stored lastSeen may lag, should every replica be killed.
	lastSeenInterval = 15 * time.Minute
)

// Lead removes the clusters whose TTL has ended, and stores what watches and a later start should know of the others.
// It leaves a failure for the next time; the store reports its own outages.
func (s *Service) Lead(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { wait.UntilWithContext(ctx, s.removeExpired, 500*time.Millisecond) })
	began := time.Now()
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, c := range s.Joined() {
			s.storeStatus(ctx, c, time.Since(began) > settleTime)
		}
	}, time.Second)
}

func hasExpired(object *v1.Cluster) bool {
	return !object.Status.ExpiresAt.IsZero() && !time.Now().Before(object.Status.ExpiresAt.Time)
}

func (s *Service) removeExpired(ctx context.Context) {
	for _, c := range s.Joined() {
		if object := c.Object(); hasExpired(object) {
			// Its TTL may just have been extended.
			stillExpired := func(_ context.Context, stored runtime.Object) error {
				if now, ok := stored.(*v1.Cluster); !ok || !hasExpired(now) {
					return apierrors.NewConflict(groupResource(), object.Name, nil)
				}
				return nil
			}
			if _, _, err := s.Store.Delete(request.WithNamespace(ctx, ""), object.Name, stillExpired, &metav1.DeleteOptions{}); err == nil {
				s.Audit("expire", Resource, object.Name, nil)
				s.Log.Info("removed a cluster at the end of its TTL", "cluster", object.Name)
			}
		}
	}
}

func (s *Service) storeStatus(ctx context.Context, c Cluster, settled bool) {
	object := c.Object()
	stored, now := &object.Status, object.Status
	c.Describe(&now)
	mayBeComing := !settled && now.MirrorAge == nil
	if mayBeComing || ctx.Err() != nil ||
		now.Connected == stored.Connected && now.Version == stored.Version && now.LastSeen.Sub(stored.LastSeen.Time) < lastSeenInterval {
		return
	}
	_ = s.Store.Change(ctx, object.Name, func(latest *v1.Cluster) error {
		if latest.UID == object.UID {
			latest.Status.Connected, latest.Status.Version, latest.Status.LastSeen = now.Connected, now.Version, now.LastSeen
		}
		return nil
	})
}
