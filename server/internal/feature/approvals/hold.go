package approvals

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/base32"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/approval"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// pollInterval is how often a held request looks at its approval, in memory.
const pollInterval = 25 * time.Millisecond

// Hold is the chain's stage. It returns nil once a call may go on.
func (s *Service) Hold(c *call.Call) error {
	if !c.Verdict.Waits() {
		return nil
	}
	if c.Access.Caller.Credential.Kind == identity.Anonymous {
		return c.Verdict.Overrule(c.Verdict.WhyWaiting()+", for which an anonymous caller cannot ask", access.DoNotRetry, "")
	}
	r, err := s.examine(c)
	if err != nil {
		return err
	}
	if r.needed.None() || r.IsDryRun {
		r.release()
		return nil
	}
	a, err := s.findOrMake(r)
	if err != nil {
		return err
	}
	auditnote.Add(c.Context(), nameNote, a.Name)
	if a, err = s.await(r, a); err != nil {
		return err
	}
	if phaseOf(a) != v1.ApprovalApproved {
		return s.refusal(r, a)
	}
	return s.use(r, a)
}

// findOrMake returns the one approval that a request and all its repeats share, on whichever replica.
func (s *Service) findOrMake(r *request) (*v1.Approval, error) {
	ctx, wanted := r.Context(), s.describe(r)
	defer s.holders.lock(wanted.Spec.User)()
	for _, a := range s.Index.of(wanted.Spec.User) {
		switch {
		case a.Status.Digest != wanted.Status.Digest:
		case a.Status.Phase == v1.ApprovalDenied && time.Since(a.Status.ExpiresAt.Time) < denialTime:
			return a, nil
		case !isOpen(a):
		case equality.Semantic.DeepEqual(a.Status.Object, wanted.Status.Object):
			return a, nil
		default:
			// Whoever thinks that their request is approved must learn why it is not.
			if outdated, err := s.end(ctx, a, v1.ApprovalOutdated, nil, nil); err == nil && a.Status.Phase == v1.ApprovalApproved {
				return outdated, nil
			}
		}
	}
	if why := s.whyNotAskable(wanted); why != "" {
		return nil, r.Verdict.Overrule(r.Verdict.WhyWaiting()+", and "+why, access.DoNotRetry, "")
	}
	details, err := r.details()
	if err != nil {
		return nil, err
	}
	if wanted.Status.Issuers, err = s.Directory.Issuers(ctx, r.Access.Caller.Credential); err != nil {
		return nil, storeError(err)
	}
	return s.create(ctx, wanted, details)
}

func (s *Service) whyNotAskable(a *v1.Approval) string {
	const maxActionBytes = 4 << 10
	switch action, _ := json.Marshal(a.Spec.Action); {
	case a.Spec.NeedsOwner && s.Passkeys.WhyNoTouch(a.Status.UserUID) != "":
		return "that needs a passkey: " + s.Passkeys.WhyNoTouch(a.Status.UserUID)
	case !quorum.Satisfiable(a.Spec.Approvers, a.Spec.User):
		return "nobody could satisfy that, since neither does the requester count, nor anyone twice"
	case len(action) > maxActionBytes:
		return "its path is longer than the 4 KiB that an approval can hold"
	}
	return s.whyNoRoom(&a.Spec)
}

// create names an approval by its request, so that two replicas that make it at once make the same.
func (s *Service) create(ctx context.Context, a *v1.Approval, details string) (*v1.Approval, error) {
	object, _ := json.Marshal(a.Status.Object) // Strings cannot fail.
	for repeat := 0; ctx.Err() == nil; repeat++ {
		hash := sha256.Sum256(fmt.Appendf(object, "%s %d", a.Status.Digest, repeat))
		a.Name = "approval-" + strings.ToLower(base32.StdEncoding.EncodeToString(hash[:])[:10])
		if s.Index.get(a.Name) != nil && !isOpen(s.Index.get(a.Name)) {
			continue
		}
		// First, so that nobody is asked about what they cannot see. The digest in its name keeps it from replacing another request's.
		if err := s.Vault.Keep(ctx, detailsName(a), []byte(details), detailsTime); err != nil {
			return nil, storeError(err)
		}
		made, err := s.Approvals.Create(ctx, a.DeepCopy(), nil)
		if err == nil {
			s.announce(ctx, made)
			return made, nil
		} else if apierrors.IsAlreadyExists(err) {
			made, err = s.Approvals.Get(ctx, a.Name)
		}
		if err != nil {
			return nil, storeError(err)
		} else if made.Status.Digest == a.Status.Digest && isOpen(made) &&
			equality.Semantic.DeepEqual(made.Status.Object, a.Status.Object) {
			return made, nil
		}
	}
	return nil, ctx.Err()
}

func detailsName(a *v1.Approval) string { return Resource + "/" + a.Name + "/" + a.Status.Digest }

// storeError keeps a client from taking the store's words for the cluster's, save those of a limit.
func storeError(err error) error {
	if call.IsPastLimit(err) {
		return err
	}
	return call.Unavailable("the request needs approval, and was not carried out: the gateway's store did not take the approval: %v", err)
}

// await returns an approval once it is no longer pending, or the request cannot be held any longer.
func (s *Service) await(r *request, a *v1.Approval) (*v1.Approval, error) {
	// RFC 7240. It is for a program that would rather have the link at once.
	if r.Request.Header.Get("Prefer") == "wait=0" {
		return a, nil
	}
	leave := s.holders.enter(budget.OwnerOf(r.Access.Caller, r.Client()))
	if leave == nil {
		return a, nil
	}
	defer leave()
	// A client that says how long it waits must get the link before then.
	patience, err := time.ParseDuration(r.Request.URL.Query().Get("timeout"))
	if err != nil || patience <= 0 {
		patience = time.Hour
	}
	for phaseOf(a) == v1.ApprovalPending && time.Since(r.Access.Context.Time) < min(s.Gateway.HoldTime(), patience/4*3) {
		if !sleep.For(r.Context(), pollInterval) {
			return nil, context.Cause(r.Context())
		}
		if latest := s.Index.get(a.Name); latest != nil && latest.UID == a.UID {
			a = latest
		}
	}
	return a, nil
}

// use spends an approval on its request.
func (s *Service) use(r *request, a *v1.Approval) error {
	ctx := r.Context()
	if err := s.Gateway.DecideAgain(r.Call, r.needed); err != nil {
		return err
	}
	if !r.Verdict.Awaited(r.Creates).None() {
		return r.Verdict.Overrule("the rules have changed while it waited, and now "+r.Verdict.WhyWaiting()+
			". Repeat it to ask for that", access.ApprovalEnded, a.Name)
	}
	phase := v1.ApprovalUsed
	if changed, err := s.hasChanged(ctx, a, r.Access.Target); err != nil || ctx.Err() != nil {
		return cmp.Or(context.Cause(ctx), err)
	} else if changed {
		phase = v1.ApprovalOutdated
	}
	ended, err := s.end(ctx, a, phase, nil, nil)
	if apierrors.IsConflict(err) {
		// A denial has come first, or a repeat of this request.
		if ended, err = s.Approvals.Get(ctx, a.Name); err == nil {
			return s.refusal(r, ended)
		}
	}
	if err != nil {
		return storeError(err)
	} else if phase != v1.ApprovalUsed {
		return s.refusal(r, ended)
	}
	for _, vote := range ended.Status.Votes {
		auditnote.Add(ctx, approverNote, vote.By)
	}
	r.release()
	return nil
}

// hasChanged reports whether an approval's object is no longer as it was shown.
func (s *Service) hasChanged(ctx context.Context, a *v1.Approval, target access.Target) (bool, error) {
	shown := a.Status.Object
	if shown == nil {
		return false, nil
	}
	present, err := s.stateOf(ctx, target, a.Spec.Action, shown.APIVersion)
	return *present != *shown, err
}

// refusal tells a person and a program what has become of a request that may not go on, and what to do next.
func (s *Service) refusal(r *request, a *v1.Approval) error {
	const askAgain = " Nothing was done. Repeat the request to ask again"
	switch phaseOf(a) {
	case v1.ApprovalPending, v1.ApprovalApproved:
	case v1.ApprovalDenied:
		return r.Verdict.Overrule(fmt.Sprintf("it needed approval, as %s. %s", a.Name,
			approval.Denial(cmp.Or(a.Status.Denial, &v1.Vote{}))), access.DoNotRetry, a.Name)
	case v1.ApprovalUsed:
		return r.Verdict.Overrule(fmt.Sprintf("a repeat of this request has used its approval %s, and went on in its place", a.Name),
			access.ApprovalEnded, a.Name)
	case v1.ApprovalOutdated:
		return r.Verdict.Overrule(fmt.Sprintf("its object has changed since its approval %s was asked for.", a.Name)+askAgain,
			access.ApprovalEnded, a.Name)
	default:
		return r.Verdict.Overrule(fmt.Sprintf("its approval %s has expired, or its credential has ended.", a.Name)+askAgain,
			access.ApprovalEnded, a.Name)
	}
	if s.Gateway.HoldTime() == 0 {
		// client-go sends it again, and another replica goes on holding it.
		stopping := call.Refusal(http.StatusServiceUnavailable, metav1.StatusReasonServiceUnavailable,
			"the gateway is shutting down. Nothing was done; repeat the request, which waits for approval as %s", a.Name)
		stopping.ErrStatus.Details = &metav1.StatusDetails{RetryAfterSeconds: 1}
		return stopping
	}
	a = a.DeepCopy()
	s.describeQuorum(r.Context(), a)
	why := fmt.Sprintf("it waits for approval, as %s, and nothing was done.%s To decide: %s. Once it is approved, repeat "+
		"exactly this request with this credential, and it passes once",
		a.Name, quorum.Progress(a.Status.Votes, approval.StillNeeded(a)), s.whereToDecide(a))
	if !a.Spec.NeedsOwner && a.Spec.Cluster != routes.OwnAPIName {
		why += fmt.Sprintf(". For many writes, such as Helm's, ask for a grant; that helps where the deny rules %q have liftedByGrant",
			a.Spec.Rules)
	}
	return r.Verdict.Overrule(why, access.ApprovalPending, a.Name)
}
