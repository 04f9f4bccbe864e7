package approvals

import (
	"context"
	"errors"
	"fmt"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/approval"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// decisions is the subresource approvals/decision. Everyone may post to it, since the deny rules say who decides.
type decisions struct{ service *Service }

func (decisions) New() runtime.Object { return &v1.ApprovalDecision{} }
func (decisions) Destroy()            {}

func (d decisions) Create(
	ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	s := d.service
	caller, err := stored.Caller(ctx)
	decision, err := stored.As[*v1.ApprovalDecision](obj, err)
	if err != nil {
		return nil, err
	}
	spec := decision.Spec
	if spec.Action != v1.GrantApprove && spec.Action != v1.GrantDeny {
		return nil, call.BadRequest("spec.action is %.100q; it must be approve or deny", spec.Action)
	}
	a, err := s.Approvals.Get(ctx, name)
	if err == nil {
		err = s.checkDecision(ctx, caller, spec, a)
	}
	if err == nil {
		err = admit(ctx, decision)
	}
	if err != nil {
		return nil, err
	}
	if spec.Action == v1.GrantDeny {
		a, err = s.end(ctx, a, v1.ApprovalDenied, &v1.Vote{By: caller.User.Name, At: now(), Comment: spec.Comment}, options.DryRun)
	} else {
		a, err = s.approve(ctx, caller, spec, a, options.DryRun)
	}
	if err != nil {
		return nil, err
	}
	s.describeQuorum(ctx, a)
	a.Status.Votes = quorum.WithoutGroups(a.Status.Votes)
	return a, nil
}

// mayDecide fails unless a caller is one of the approvers, or the requester in person. Those may all deny.
func (s *Service) mayDecide(ctx context.Context, caller *identity.Caller, a *v1.Approval) error {
	switch {
	case isOwn(caller, a) && caller.Credential.Agent == "":
		return nil
	case len(a.Spec.Approvers) == 0 && caller.Credential.Agent == "":
		return quorum.Refusal("only the agent's owner decides it")
	}
	_, err := s.ballot(a).Admits(ctx, caller)
	return err
}

// checkDecision asks for the right first, so that a stranger learns nothing of an approval's phase.
func (s *Service) checkDecision(ctx context.Context, caller *identity.Caller, spec v1.ApprovalDecisionSpec, a *v1.Approval) error {
	switch err := s.mayDecide(ctx, caller, a); {
	case err != nil:
		return cannot(caller, spec.Action, a, err)
	case spec.Action == v1.GrantApprove && spec.UID == "":
		return call.BadRequest("approving needs spec.uid, that of the approval that was looked at")
	case spec.UID != "" && spec.UID != a.UID:
		return apierrors.NewConflict(groupResource(), a.Name, errors.New("it is another than the one that was looked at"))
	case !isOpen(a), spec.Action == v1.GrantApprove && a.Status.Phase != v1.ApprovalPending:
		return alreadyEnded(a)
	}
	return nil
}

// cannot takes any error but a ballot's refusal for an outage.
func cannot(caller *identity.Caller, action v1.GrantAction, a *v1.Approval, why error) error {
	if !errors.As(why, new(quorum.Refusal)) {
		return call.Unavailable("the approvers could not be read from the store; try again")
	}
	return apierrors.NewForbidden(groupResource(), a.Name, fmt.Errorf("user %q cannot %s it: %w", caller.Real().Name, action, why))
}

func (s *Service) approve(
	ctx context.Context, caller *identity.Caller, spec v1.ApprovalDecisionSpec, a *v1.Approval, dryRun []string,
) (*v1.Approval, error) {
	vote, err := s.voteOf(ctx, caller, spec, a)
	if err == nil {
		err = s.checkUnchanged(ctx, a, dryRun)
	}
	if err != nil {
		return nil, err
	}
	a, err = s.Approvals.Change(ctx, a, dryRun, func(a *v1.Approval) (err error) {
		if phaseOf(a) != v1.ApprovalPending {
			return alreadyEnded(a)
		}
		var tally quorum.Tally
		if isOwn(caller, a) && approval.LacksOwner(a) {
			// An owner's approval is apart from any quorum, in which a requester never counts.
			a.Status.Votes = append(a.Status.Votes, vote)
			tally, err = s.ballot(a).Count(ctx, a.Status.Votes)
		} else {
			a.Status.Votes, tally, err = s.ballot(a).Cast(ctx, a.Status.Votes, vote)
		}
		if err != nil {
			return cannot(caller, v1.GrantApprove, a, err)
		}
		if tally.Missing == nil && !approval.LacksOwner(a) {
			// From here on, the votes are those that have counted.
			a.Status.Votes = slices.DeleteFunc(a.Status.Votes, func(v v1.Vote) bool {
				return v.By != a.Spec.User && !quorum.HasVoted(tally.Counted, v.By)
			})
			a.Status.Phase, a.Status.ExpiresAt = v1.ApprovalApproved, metav1.NewTime(now().Add(usableTime))
		}
		return nil
	})
	if err == nil && len(dryRun) == 0 {
		s.announce(ctx, a)
	}
	return a, err
}

func (s *Service) voteOf(ctx context.Context, caller *identity.Caller, spec v1.ApprovalDecisionSpec, a *v1.Approval) (v1.Vote, error) {
	vote, err := quorum.VoteOf(caller)
	if err == nil {
		vote.Issuers, err = s.Directory.Issuers(ctx, caller.Credential)
	}
	// An agent can read its owner's kubeconfig, so neither that nor an earlier touch on it will do.
	if err == nil && isOwn(caller, a) && approval.LacksOwner(a) && spec.Passkey == nil {
		err = quorum.Refusal("an agent's owner must touch a passkey for this very request; " +
			"`gatehouse approval approve " + a.Name + "` opens the console for that")
	}
	if err != nil {
		return vote, cannot(caller, v1.GrantApprove, a, err)
	}
	vote.Comment, vote.Passkey = spec.Comment, spec.Passkey != nil
	if vote.Passkey {
		err = s.Passkeys.Confirm(ctx, spec.Passkey, a.UID)
	}
	return vote, err
}

// checkUnchanged ends an approval whose diff is no longer true.
func (s *Service) checkUnchanged(ctx context.Context, a *v1.Approval, dryRun []string) error {
	policy := s.policyOf(a)
	if policy == nil {
		return call.Unavailable("the cluster or the service of %s is gone, or out of reach", a.Name)
	}
	if changed, err := s.hasChanged(ctx, a, policy.Target); err != nil || !changed {
		return err
	}
	if _, err := s.end(ctx, a, v1.ApprovalOutdated, nil, dryRun); err != nil {
		return err
	}
	return apierrors.NewConflict(groupResource(), a.Name,
		errors.New("its object has changed since it was asked for, so it is outdated; the requester must repeat the request"))
}
