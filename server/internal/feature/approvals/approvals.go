// Package approvals holds one request until people have approved it.
//
// It trusts the verdict to say who must approve, and the store to put each step in order. An approval binds one
// credential, one request and one version of its object, and lets that request through once. It gives no right: the
// request is authenticated and decided again before it runs. Only a client that is still waiting causes a write.
package approvals

import (
	"context"
	"fmt"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/approval"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
	"github.com/gatehouse/gatehouse/server/internal/observe/notices"
)

// Resource is the name in the own API.
const Resource = "approvals"

const (
	// pendingTime is how long an approval waits for people, and usableTime how long it then waits for its request.
	pendingTime, usableTime = time.Hour, 30 * time.Minute
	// denialTime is how long a repeat gets the same denial. kubectl exec, for one, tries twice.
	denialTime = time.Minute
	// detailsTime and retention are how long the diff and the record are kept.
	detailsTime, retention = 24 * time.Hour, 7 * 24 * time.Hour
)

// The annotations of audit events.
const (
	nameNote     = auditnote.Approval
	phaseNote    = "gatehouse.auth/approval-phase"
	approverNote = "gatehouse.auth/approved-by"
)

// Passkeys is what the approval of an agent's owner needs.
type Passkeys interface {
	// WhyNoTouch is empty if a User can touch a passkey.
	WhyNoTouch(user types.UID) string
	// Confirm fails unless a proof is the caller's touch for the object with a UID. It works once.
	Confirm(ctx context.Context, proof *v1.PasskeyProof, approves types.UID) error
}

// Gateway is what approvals need of the destinations and the chain.
type Gateway interface {
	// PolicyOf returns a service's, or else a cluster's or the own API's. It is nil if that is gone.
	PolicyOf(cluster, service string) *access.Policy
	// ReadObject returns nil if a destination has nothing at a path.
	ReadObject(ctx context.Context, target access.Target, path string) (*unstructured.Unstructured, error)
	// DecideAgain authenticates a call anew, and gives it the verdict that it gets with some approvals.
	DecideAgain(c *call.Call, approved identity.Approvals) error
	// WithGrants returns a caller as a cluster's routes would know them.
	WithGrants(caller *identity.Caller, cluster string) *identity.Caller
	// HoldTime is the longest that a request is held. It is zero while the gateway shuts down.
	HoldTime() time.Duration
}

// Directory is what approvals need of the store beside their own objects.
type Directory interface {
	User(ctx context.Context, name string) (*v1.User, error)
	Token(ctx context.Context, name string) (*v1.AccessToken, error)
	Issuers(context.Context, identity.Credential) ([]v1.Principal, error)
}

// Service is the approvals of one gateway.
type Service struct {
	Approvals stored.Kind[*v1.Approval]
	Index     *Index
	Vault     stored.Vault
	Directory Directory
	Gateway   Gateway
	Clusters  *clusterid.Directory
	Passkeys  Passkeys
	// Key hashes requests, so that no body can be guessed from its digest. Every replica has the same.
	Key []byte
	// ConsoleURL is empty if there is none.
	ConsoleURL string
	Notices    *notices.Notices
	// Audit records a step that no request has caused, and Count is told of each step.
	Audit func(verb, resource, name string, notes map[string]string)
	Count func(v1.ApprovalPhase)

	holders holders
}

// Resources returns what the own API serves.
func (s *Service) Resources() map[string]rest.Storage {
	reader := stored.Reader[*v1.Approval]{
		Store: s.Approvals.Store, Singular: "approval", UserOf: func(a *v1.Approval) string { return a.Spec.User }, Present: s.present,
	}
	return map[string]rest.Storage{Resource: resource{reader, s}, Resource + "/decision": decisions{s}}
}

func groupResource() schema.GroupResource {
	return v1.GroupVersion().WithResource(Resource).GroupResource()
}

func now() metav1.Time { return metav1.NewTime(time.Now().Truncate(time.Second)) }

// phaseOf does not wait for the leader to write an expiry down.
func phaseOf(a *v1.Approval) v1.ApprovalPhase {
	if approval.IsOpen(a) && !time.Now().Before(a.Status.ExpiresAt.Time) {
		return v1.ApprovalExpired
	}
	return a.Status.Phase
}

func isOpen(a *v1.Approval) bool { return approval.IsOpen(a) && phaseOf(a) != v1.ApprovalExpired }

func alreadyEnded(a *v1.Approval) error {
	return apierrors.NewConflict(groupResource(), a.Name, fmt.Errorf("it is already %s", strings.ToLower(string(phaseOf(a)))))
}

// end takes an open approval to a final phase, and tells of that. denial may be nil.
func (s *Service) end(ctx context.Context, a *v1.Approval, phase v1.ApprovalPhase, denial *v1.Vote, dryRun []string) (*v1.Approval, error) {
	ended, err := s.Approvals.Change(ctx, a, dryRun, func(a *v1.Approval) error {
		if !approval.IsOpen(a) || phase != v1.ApprovalExpired && !isOpen(a) ||
			phase == v1.ApprovalUsed && a.Status.Phase != v1.ApprovalApproved {
			return alreadyEnded(a)
		}
		a.Status.Phase, a.Status.ExpiresAt, a.Status.Denial = phase, now(), denial
		return nil
	})
	if err == nil && len(dryRun) == 0 {
		s.announce(ctx, ended)
	}
	return ended, err
}

// announce tells the audit log and the metrics of a step, and the chat of those that people care about.
func (s *Service) announce(ctx context.Context, a *v1.Approval) {
	s.Count(a.Status.Phase)
	auditnote.Add(ctx, nameNote, a.Name)
	auditnote.Add(ctx, phaseNote, string(a.Status.Phase))
	if !approval.IsOpen(a) && a.Status.Phase != v1.ApprovalDenied {
		return
	}
	a = a.DeepCopy()
	s.describeQuorum(ctx, a)
	a.Status.Votes, a.Status.Digest, a.Status.Identity, a.Status.Issuers = quorum.WithoutGroups(a.Status.Votes), "", v1.Identity{}, nil
	text := approval.State(a)
	if a.Status.Phase == v1.ApprovalPending {
		text += " To decide: " + s.whereToDecide(a)
	}
	s.Notices.Send(notices.Notice{Text: text, Approval: a})
}

// whereToDecide has a link that signs nobody in.
func (s *Service) whereToDecide(a *v1.Approval) string {
	command := "gatehouse approval show " + a.Name
	if s.ConsoleURL == "" {
		return command
	}
	return s.ConsoleURL + "/#/" + routes.RequestPage + a.Name + " or " + command
}

// Reconcile is the leader's part, until the context ends. It only tidies: no approval's end waits for it.
func (s *Service) Reconcile(ctx context.Context) {
	// A failure is left for the next time; the store reports its own outages.
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		for _, a := range s.Index.all() {
			switch {
			case ctx.Err() != nil:
				return
			case approval.IsOpen(a) && (!isOpen(a) || s.hasLostToken(ctx, a)):
				if _, err := s.end(ctx, a, v1.ApprovalExpired, nil, nil); err == nil {
					s.Audit("expire", Resource, a.Name, map[string]string{nameNote: a.Name, phaseNote: string(v1.ApprovalExpired)})
				}
			case !approval.IsOpen(a) && time.Since(a.Status.ExpiresAt.Time) > retention:
				_ = s.Approvals.Delete(ctx, a)
			}
		}
	}, time.Second)
}

// hasLostToken spares people the requests of an agent that has ended.
func (s *Service) hasLostToken(ctx context.Context, a *v1.Approval) bool {
	kind, name := identity.SplitID(a.Spec.Credential)
	if kind != identity.Token {
		return false
	}
	token, err := s.Directory.Token(ctx, name)
	return token == nil && err == nil
}
