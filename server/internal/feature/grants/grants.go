// Package grants gives users a role in a cluster for a time.
//
// It trusts the grant policies, and elsewhere each cluster's RBAC, to say who may approve, and the store to say what has been.
// A grant works only through its group, which the gateway adds to its user's requests while it is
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
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/explain"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
	"github.com/gatehouse/gatehouse/server/internal/observe/notices"
)

// Resource is the name in the own API.
const Resource = "grants"

// The annotations of a step's audit event.
const (
	nameNote  = auditnote.Grant
	phaseNote = "gatehouse.auth/grant-phase"
	userNote  = "gatehouse.auth/grant-user"
)

// Cluster is one that takes grants.
type Cluster struct {
	Policy *access.Policy
	Name   string
	// Client is that of grant.Component.
	Client func() component.Client
	// LacksNamespace is true only if the cluster is known to have none of that name.
	LacksNamespace func(name string) bool
	// DryRunAs creates an object as a caller, in a dry run.
	DryRunAs func(ctx context.Context, caller *identity.Caller, path string, object []byte) error
}

// Passkeys is what a grant policy's passkeyWithin needs.
type Passkeys interface {
	// LastTouch is zero for a credential that has never been verified.
	LastTouch(*identity.Credential) time.Time
	HowToTouch(*identity.Caller) string
	// Confirm fails unless a proof is the caller's touch for the object with a UID. It works once.
	Confirm(ctx context.Context, proof *v1.PasskeyProof, approves types.UID) error
}

// Service is the grants of one gateway.
type Service struct {
	Settings func() config.Grants
	Store    stored.Store
	Index    *Index
	Policies *Policies
	Passkeys Passkeys
	// Changed is what the store calls too, with the effect on Index and on open streams.
	Changed func(name string, g *v1.Grant)
	Notices *notices.Notices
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
	reader := stored.Reader[*v1.Grant]{
		Store: s.Store, Singular: "grant", UserOf: func(g *v1.Grant) string { return g.Spec.User }, Present: s.present,
	}
	return map[string]rest.Storage{
		Resource: resource{reader, s}, Resource + "/decision": decisions{s},
		"grantoffers": explain.Question("grantoffer", func() *v1.GrantOffer { return &v1.GrantOffer{} }, s.offer),
	}
}

func (s *Service) grants() stored.Kind[*v1.Grant] { return stored.Kind[*v1.Grant]{Store: s.Store} }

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

// advance takes a step from the phase in which a grant was judged, and tells of it.
func (s *Service) advance(ctx context.Context, judged *v1.Grant, step v1.GrantStep, dryRun []string) (*v1.Grant, error) {
	g, err := s.grants().Change(ctx, judged, dryRun, func(g *v1.Grant) error {
		// A denial wins over a last vote that came just before it.
		overtaken := step.Phase == v1.GrantDenied && mayStillBeDenied(g)
		if g.Status.Phase != judged.Status.Phase && !overtaken || isOverdue(g) && step.Phase != v1.GrantExpired {
			return justChanged(g)
		}
		step.At = metav1.NewTime(time.Now().Truncate(time.Second))
		switch step.Phase {
		case v1.GrantActive:
			// Stored times have whole seconds; rounding down never outlasts what was approved.
			g.Status.ExpiresAt = metav1.NewTime(time.Now().Add(g.Spec.Duration.Duration).Truncate(time.Second))
			g.Status.NamespaceUID, g.Status.ApproverGroups = judged.Status.NamespaceUID, judged.Status.ApproverGroups
			g.Status.Votes = judged.Status.Votes
		case v1.GrantExpired:
			step.At, g.Status.Rules = g.Status.ExpiresAt, nil
			hideGroups(g)
		default:
			// The rules are most of a record, and the audit log has them.
			g.Status.ExpiresAt, g.Status.Rules = step.At, nil
			hideGroups(g)
		}
		g.Status.Phase, g.Status.Steps = step.Phase, append(g.Status.Steps, step)
		return nil
	})
	if err == nil && len(dryRun) == 0 {
		if !isOpen(g) {
			s.Changed(g.Name, g.DeepCopy()) // The store's watch may lag.
		}
		s.announce(ctx, g)
	}
	return g, err
}

func justChanged(g *v1.Grant) error {
	return apierrors.NewConflict(groupResource(), g.Name, errors.New("it has just changed; look at it again"))
}

// mayStillBeDenied is true of an active grant that a quorum has approved.
func mayStillBeDenied(g *v1.Grant) bool {
	return g.Status.Phase == v1.GrantActive && len(g.Status.Votes) > 0
}

// hideGroups takes out what a grant keeps of its approvers for deny rules.
func hideGroups(g *v1.Grant) {
	g.Status.ApproverGroups, g.Status.Votes = nil, quorum.WithoutGroups(g.Status.Votes)
}
