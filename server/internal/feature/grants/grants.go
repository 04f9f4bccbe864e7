// Package grants gives users a role in a cluster for a time.
//
// It trusts each cluster's policy to say who may approve, and the store to say what has been. A
// grant works only through its group, which the gateway adds to its user's requests while it is
// active by this replica's clock. So it ends on time whatever becomes of the cluster's binding,
// the leader or the store. Nothing that was asked for can change, and no final phase is left.
package grants

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Resource is the name in the own API.
const Resource = "grants"

// The annotations of a step's audit event.
const (
	nameNote  = "gatehouse.auth/grant"
	phaseNote = "gatehouse.auth/grant-phase"
	userNote  = "gatehouse.auth/grant-user"
)

// Cluster is one that takes grants.
type Cluster struct {
	Policy *access.Policy
	Name   string
	// Client is that of grant.Component.
	Client func() component.Client
	// DryRunAs creates an object as a caller, in a dry run.
	DryRunAs func(ctx context.Context, caller *identity.Caller, path string, object []byte) error
}

// Store is where grants are kept.
type Store interface {
	rest.StandardStorage
	ListPredicate(context.Context, storage.SelectionPredicate, *internalversion.ListOptions) (runtime.Object, error)
}

// Service is the grants of one gateway.
type Service struct {
	Settings func() config.Grants
	Store    Store
	Index    *Index
	// Changed is what the store calls too, with the effect on Index and on open streams.
	Changed func(name string, g *v1.Grant)
	Notices *Notices
	// Clusters returns those that take grants now. Cluster finds one, or with no name the default cluster; one
	// that takes none has only its Name.
	Clusters func() []Cluster
	Cluster  func(name string) (_ Cluster, takesGrants bool)
	User     Users
	// Issuers returns the other users who issued a credential, or one that led to it.
	Issuers func(context.Context, identity.Credential) ([]v1.Principal, error)
	// Own is the gateway's own policy.
	Own *access.Policy
	// Audit records a step that no request has caused.
	Audit func(verb, resource, name string, notes map[string]string)
	Log   *slog.Logger

	// counting holds from counting a user's grants to adding one.
	counting sync.Mutex
}

// Resources returns what the own API serves.
func (s *Service) Resources() map[string]rest.Storage {
	return map[string]rest.Storage{Resource: resource{s, s.Store}, Resource + "/decision": decisions{s}, "grantoffers": offers{s}}
}

func groupResource() schema.GroupResource {
	return v1.GroupVersion().WithResource(Resource).GroupResource()
}

// clusterOf finds the cluster that a stored grant was asked for, whatever that is called now.
func (s *Service) clusterOf(g *v1.Grant) (Cluster, bool) {
	if name, known := s.Index.Clusters.CurrentName(clusterid.OfGrant(g)); known {
		return s.Cluster(name)
	}
	return Cluster{}, false
}

func isOpen(g *v1.Grant) bool {
	return g.Status.Phase == v1.GrantPending || g.Status.Phase == v1.GrantActive
}

// isOverdue is true from a grant's end until the leader has written that down.
func isOverdue(g *v1.Grant) bool { return isOpen(g) && !time.Now().Before(g.Status.ExpiresAt.Time) }

func asGrant(obj runtime.Object, err error) (*v1.Grant, error) {
	g, ok := obj.(*v1.Grant)
	if err == nil && !ok {
		err = errors.New("the object is no grant")
	}
	return g, err
}

// advance takes a step from the phase in which a grant was judged, and tells of it.
func (s *Service) advance(ctx context.Context, judged *v1.Grant, step v1.GrantStep, dryRun []string) (*v1.Grant, error) {
	change := func(_ context.Context, _, stored runtime.Object) (runtime.Object, error) {
		g, err := asGrant(stored.DeepCopyObject(), nil)
		if err != nil || g.UID != judged.UID || g.Status.Phase != judged.Status.Phase || isOverdue(g) && step.Phase != v1.GrantExpired {
			return nil, apierrors.NewConflict(groupResource(), judged.Name, errors.New("it has just changed; look at it again"))
		}
		step.At = metav1.NewTime(time.Now().Truncate(time.Second))
		switch step.Phase {
		case v1.GrantActive:
			// Stored times have whole seconds; rounding down never outlasts what was approved.
			g.Status.ExpiresAt = metav1.NewTime(time.Now().Add(g.Spec.Duration.Duration).Truncate(time.Second))
			g.Status.NamespaceUID, g.Status.ApproverGroups = judged.Status.NamespaceUID, judged.Status.ApproverGroups
		case v1.GrantExpired:
			step.At, g.Status.Rules, g.Status.ApproverGroups = g.Status.ExpiresAt, nil, nil
		default:
			// The rules are most of a record, and the audit log has them.
			g.Status.ExpiresAt, g.Status.Rules, g.Status.ApproverGroups = step.At, nil, nil
		}
		g.Status.Phase, g.Status.Steps = step.Phase, append(g.Status.Steps, step)
		return g, nil
	}
	// A client that leaves must not come between a step and its notice.
	updated, _, err := s.Store.Update(request.WithNamespace(context.WithoutCancel(ctx), ""),
		judged.Name, rest.DefaultUpdatedObjectInfo(nil, change),
		rest.ValidateAllObjectFunc, rest.ValidateAllObjectUpdateFunc, false, &metav1.UpdateOptions{DryRun: dryRun})
	g, err := asGrant(updated, err)
	if err == nil && len(dryRun) == 0 {
		if !isOpen(g) {
			s.Changed(g.Name, g.DeepCopy()) // The store's watch may lag.
		}
		s.announce(ctx, g)
	}
	return g, err
}

func notesOf(g *v1.Grant) map[string]string {
	return map[string]string{nameNote: g.Name, phaseNote: string(g.Status.Phase), userNote: g.Spec.User}
}

func (s *Service) announce(ctx context.Context, g *v1.Grant) {
	for key, value := range notesOf(g) {
		auditnote.Add(ctx, key, value)
	}
	s.Notices.notify(g)
}
