package approvals

import (
	"cmp"
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/approval"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// resource is approvals. Only the gateway writes them.
type resource struct {
	stored.Reader[*v1.Approval]
	service *Service
}

// Get adds the details.
func (r resource) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	a, err := stored.As[*v1.Approval](r.Reader.Get(ctx, name, options))
	if err != nil {
		return nil, err
	}
	caller, err := stored.Caller(ctx)
	if err != nil {
		return nil, err
	}
	a.Status.DetailsWithheld = r.service.whyWithheld(ctx, caller, a)
	if a.Status.DetailsWithheld != "" {
		return a, nil
	}
	details, err := r.service.Vault.Recall(ctx, detailsName(a))
	switch {
	case err != nil:
		return nil, call.Unavailable("the details of %s could not be read from the store: %v", name, err)
	case details == nil && !isOpen(a):
		a.Status.DetailsWithheld = "they are kept for a day"
	}
	a.Status.Details = string(details)
	return a, budget.Take(ctx, 4*len(details))
}

// present completes an approval for a reader, and reports whether they may see it.
func (s *Service) present(ctx context.Context, caller *identity.Caller, a *v1.Approval) bool {
	a.Status.Phase = phaseOf(a)
	counted := s.describeQuorum(ctx, a)
	if isOpen(a) && s.mayDecide(ctx, caller, a) == nil {
		a.Status.PasskeyRequired = isOwn(caller, a) && approval.LacksOwner(a)
		// Someone whose vote counts may give it again, if the quorum has been met in another way than by a vote.
		waitsForOthers := quorum.HasVoted(counted, caller.User.Name) && approval.StillNeeded(a) != ""
		if a.Status.PasskeyRequired || !isOwn(caller, a) && a.Status.Phase == v1.ApprovalPending && !waitsForOthers {
			a.Status.Actions = []v1.GrantAction{v1.GrantApprove}
		}
		a.Status.Actions = append(a.Status.Actions, v1.GrantDeny)
	}
	decided := caller.Impersonator == nil &&
		(quorum.HasVoted(a.Status.Votes, caller.User.Name) || a.Status.Denial != nil && a.Status.Denial.By == caller.User.Name)
	if selfservice.OnlyOwn(ctx) {
		a.Status.Votes = quorum.WithoutGroups(a.Status.Votes)
	}
	return !selfservice.OnlyOwn(ctx) || isOwn(caller, a) || decided || len(a.Status.Actions) > 0
}

// isOwn is true of the requester, and of their agents.
func isOwn(caller *identity.Caller, a *v1.Approval) bool {
	return caller.Impersonator == nil && caller.User.Name == a.Spec.User && caller.Credential.UserUID == a.Status.UserUID &&
		(a.Status.UserUID != "" || caller.Credential.Kind == kindOf(a) && caller.Credential.Identity == a.Status.Identity)
}

func kindOf(a *v1.Approval) identity.Kind {
	kind, _ := identity.SplitID(a.Spec.Credential)
	return kind
}

func (s *Service) ballot(a *v1.Approval) quorum.Ballot {
	return quorum.Ballot{
		Approvers: a.Spec.Approvers, Requester: v1.Principal{Name: a.Spec.User, Identity: a.Status.Identity},
		RequesterIssuers: a.Status.Issuers, Users: s.Directory.User,
	}
}

// describeQuorum fills in who must still approve, and returns the votes that count.
func (s *Service) describeQuorum(ctx context.Context, a *v1.Approval) []v1.Vote {
	if a.Status.Phase != v1.ApprovalPending {
		return nil
	}
	tally, err := s.ballot(a).Count(ctx, a.Status.Votes)
	if err != nil {
		tally.Missing = a.Spec.Approvers
	}
	a.Status.Needed = tally.Missing
	return tally.Counted
}

// policyOf finds the destination that an approval is for, whatever that is called now. It is nil if that is gone.
func (s *Service) policyOf(a *v1.Approval) *access.Policy {
	name, found := a.Spec.Cluster, true
	if name != routes.OwnAPIName {
		name, found = s.Clusters.CurrentName(clusterid.Pin{Name: name, UID: a.Status.ClusterUID, Made: a.CreationTimestamp.Time})
	}
	if !found {
		return nil
	}
	return s.Gateway.PolicyOf(name, a.Spec.Service)
}

// whyWithheld is empty if a reader may read an approval's object, and so its details.
func (s *Service) whyWithheld(ctx context.Context, reader *identity.Caller, a *v1.Approval) string {
	policy := s.policyOf(a)
	if policy == nil {
		return "its cluster or service is gone, or out of reach"
	}
	read := access.Action{Action: readOf(a.Spec.Action)}
	if read.Path == "" && read.Name == "" {
		read.Verb = "list"
	}
	verdict, err := policy.Ask(ctx, access.Answer, s.Gateway.WithGrants(reader, policy.Target.Cluster), read)
	// A secret's diff has no values, but says which of them change. Its writer could test guesses by that.
	redactedAnyway := verdict.View == access.Redacted && read.Resource == "secrets" && reader.Real().Name != a.Spec.User &&
		reader.Credential.Agent == ""
	const may = "only those who may read the object see them: "
	switch {
	case err != nil:
		return "the gateway cannot tell whether you may read the object: " + err.Error()
	case verdict.View == access.Whole && !verdict.Waits(), redactedAnyway && !verdict.Waits():
		return ""
	case verdict.View == access.Redacted && !verdict.Waits():
		return may + verdict.Must.Redact.Reason()
	case verdict.Allowed:
		return may + cmp.Or(verdict.WhyWaiting(), "you may read only some such objects")
	}
	return may + verdict.Deciding().Reason()
}
