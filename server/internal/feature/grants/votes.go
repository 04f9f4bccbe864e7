package grants

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// This file is the decision about a grant that policies cover.

// termsFor returns nil where the cluster's own rule holds.
func (s *Service) termsFor(cluster Cluster, spec *v1.GrantSpec, requester *user.DefaultInfo) *terms {
	if cluster.Policy == nil || spec.OnCall {
		return nil
	}
	at := place{cluster: cluster.Name, namespace: spec.Namespace, labels: cluster.Policy.Labels, clusters: s.Index.Clusters}
	return s.Policies.termsAt(at, spec, requester, s.Settings().MaxDuration.Duration())
}

// termsOf is termsFor for a stored grant, by the policies and the requester as they are now.
func (s *Service) termsOf(ctx context.Context, g *v1.Grant) (*terms, error) {
	if len(s.Policies.all()) == 0 {
		return nil, nil
	}
	u, err := s.User.requesterOf(ctx, g)
	if err != nil {
		return nil, err
	}
	requester := &user.DefaultInfo{}
	if u != nil {
		requester = identity.UserOf(u)
	}
	cluster, _ := s.clusterOf(g)
	return s.termsFor(cluster, &g.Spec, requester), nil
}

func (s *Service) ballot(g *v1.Grant, t *terms) quorum.Ballot {
	return quorum.Ballot{
		Approvers: t.approvers, Requester: v1.Principal{Name: g.Spec.User}, RequesterIssuers: g.Status.Issuers,
		NeedsPasskey: t.passkeyWithin > 0, Users: quorum.Users(s.User),
	}
}

// describeQuorum fills in who must still approve a pending grant. It returns the votes that count, and the policies' passkeyWithin.
func (s *Service) describeQuorum(ctx context.Context, g *v1.Grant) (counted []v1.Vote, passkeyWithin time.Duration) {
	if g.Status.Phase != v1.GrantPending {
		return nil, 0
	}
	t, _ := s.termsOf(ctx, g)
	if t == nil {
		return nil, 0
	}
	tally, err := s.ballot(g, t).Count(ctx, g.Status.Votes)
	if err != nil {
		tally.Missing = t.approvers
	}
	g.Status.Policies, g.Status.Needed = t.policies, tally.Missing
	return tally.Counted, t.passkeyWithin
}

func (s *Service) isTouched(caller *identity.Caller, within time.Duration) bool {
	return time.Since(s.Passkeys.LastTouch(&caller.Credential)) < within
}

// isApprover fails unless the policies let a caller approve or deny a grant.
func (s *Service) isApprover(ctx context.Context, caller *identity.Caller, g *v1.Grant, t *terms) error {
	if len(t.approvers) == 0 {
		return t.refusal
	}
	_, err := s.ballot(g, t).Admits(ctx, caller)
	return unlessRefusal(err)
}

// unlessRefusal takes any other error of a ballot for an outage.
func unlessRefusal(err error) error {
	if err == nil || errors.As(err, new(quorum.Refusal)) {
		return err
	}
	return call.Unavailable("the approvers could not be read from the store; try again")
}

// vote adds a caller's approval, and starts the grant if that completes the quorum.
func (s *Service) vote(
	ctx context.Context, g *v1.Grant, t *terms, caller *identity.Caller, decision v1.GrantDecisionSpec, dryRun []string,
) (*v1.Grant, error) {
	vote, err := s.voteOf(ctx, g, t, caller, decision)
	if err != nil {
		return nil, err
	}
	var tally quorum.Tally
	g, err = s.grants().Change(ctx, g, dryRun, func(g *v1.Grant) (err error) {
		if g.Status.Phase != v1.GrantPending || isOverdue(g) {
			return justChanged(g)
		}
		if g.Status.Votes, tally, err = s.ballot(g, t).Cast(ctx, g.Status.Votes, vote); err != nil {
			return forbidden(caller, v1.GrantApprove, g, unlessRefusal(err))
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if tally.Missing != nil {
		if len(dryRun) == 0 {
			s.announce(ctx, g)
		}
		return g, nil
	}
	g.Status.Votes, g.Status.ApproverGroups = tally.Counted, caller.User.Groups
	cluster, _ := s.clusterOf(g)
	active, err := s.activate(ctx, cluster, g, nil, v1.GrantStep{Phase: v1.GrantActive, By: vote.By, Comment: vote.Comment}, dryRun)
	if apierrors.IsConflict(err) {
		// Another last vote may have come at the same time.
		if now, _ := s.grants().Get(ctx, g.Name); now != nil && now.UID == g.UID && now.Status.Phase == v1.GrantActive {
			return now, nil
		}
	}
	return active, err
}

func (s *Service) voteOf(
	ctx context.Context, g *v1.Grant, t *terms, caller *identity.Caller, decision v1.GrantDecisionSpec,
) (vote v1.Vote, err error) {
	if vote, err = quorum.VoteOf(caller); err != nil {
		return vote, err
	}
	if vote.Issuers, err = s.Issuers(ctx, caller.Credential); err != nil {
		return vote, unlessRefusal(err)
	}
	vote.Comment, vote.Passkey = decision.Comment, decision.Passkey != nil || s.isTouched(caller, t.passkeyWithin)
	switch {
	case decision.Passkey != nil:
		err = s.Passkeys.Confirm(ctx, decision.Passkey, g.UID)
	case t.passkeyWithin > 0 && !vote.Passkey:
		err = forbidden(caller, v1.GrantApprove, g, fmt.Errorf("the grant policies %q ask each approver for a touch of a passkey, "+
			"within %s. %s", t.policies, t.passkeyWithin, s.Passkeys.HowToTouch(caller)))
	}
	return vote, err
}
