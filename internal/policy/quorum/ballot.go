package quorum

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// maxVotes bounds a record. It is more than one rule's entries can ask for.
const maxVotes = 100

// Users finds one by name, and returns nil if there is none.
type Users func(ctx context.Context, name string) (*v1.User, error)

// Ballot is one thing that people vote on.
type Ballot struct {
	Approvers []v1.Approvers
	Requester v1.Principal
	// RequesterIssuers issued the credential that asked, and so could have asked themselves.
	RequesterIssuers []v1.Principal
	// NeedsPasskey leaves out the votes that were cast without one.
	NeedsPasskey bool
	Users        Users
}

// Tally is the state of a ballot.
type Tally struct {
	// Counted are the votes that count, with their voters' present groups.
	Counted []v1.Vote
	// Missing is nil once the quorum is met.
	Missing []v1.Approvers
	// uncounted has the reason for each other vote, by its voter's name.
	uncounted map[string]string
}

// Count goes by the Users as they are now, so someone who has been disabled or has left their group no longer counts.
func (b Ballot) Count(ctx context.Context, votes []v1.Vote) (Tally, error) {
	tally := Tally{uncounted: map[string]string{}}
	requester, err := b.resolve(ctx, b.Requester)
	if err != nil {
		return tally, err
	}
	var voters []*user.DefaultInfo
	var seen []v1.Principal
	for _, vote := range votes {
		voter, people, err := b.peopleBehind(ctx, vote)
		if err != nil {
			return tally, err
		}
		if why := b.whyUncounted(vote, voter, people, seen, requester); why != "" {
			tally.uncounted[vote.By] = why
			continue
		}
		vote.Groups = voter.Groups
		tally.Counted, voters, seen = append(tally.Counted, vote), append(voters, voter), append(seen, people...)
	}
	tally.Missing = Missing(b.Approvers, voters)
	return tally, nil
}

// peopleBehind returns a vote's voter, or nil if they are shut out. The people are the voter, and then those who issued their credential.
func (b Ballot) peopleBehind(ctx context.Context, vote v1.Vote) (voter *user.DefaultInfo, people []v1.Principal, _ error) {
	u, err := b.Users(ctx, vote.By)
	if err != nil || u == nil || u.UID != vote.UserUID || u.Spec.Disabled || u.Status.Refusal != "" {
		return nil, nil, err
	}
	for _, person := range append([]v1.Principal{{Name: vote.By}}, vote.Issuers...) {
		if person, err = b.resolve(ctx, person); err != nil {
			return nil, nil, err
		}
		people = append(people, person)
	}
	return identity.UserOf(u), people, nil
}

func (b Ballot) whyUncounted(vote v1.Vote, voter *user.DefaultInfo, people, seen []v1.Principal, requester v1.Principal) string {
	const cure = "; use a sign-on, or a credential that someone else has issued"
	switch {
	case voter == nil:
		return "their User is disabled or gone"
	case isSame(people[0], requester):
		return "they asked for it"
	case !Names(b.Approvers, voter):
		return "they are not among its approvers, who are " + Describe(b.Approvers)
	case b.NeedsPasskey && !vote.Passkey:
		return "they have touched no passkey for it"
	}
	for _, person := range people {
		if isSame(person, requester) {
			return fmt.Sprintf("%q, who asked for it, issued this credential or one that led to it", person.Name) + cure
		}
		if slices.ContainsFunc(b.RequesterIssuers, func(issuer v1.Principal) bool { return isSame(person, issuer) }) {
			return fmt.Sprintf("%q issued the credential that asked for it, and so counts as its requester; "+
				"the requester needs a sign-on, or a credential from someone else", person.Name)
		}
		if slices.ContainsFunc(seen, func(other v1.Principal) bool { return isSame(person, other) }) {
			return fmt.Sprintf("a vote also counts as that of whoever issued its credential, and an earlier one counts as that of %q. "+
				"Each approver needs a sign-on, or a credential from an issuer of their own or from %s", person.Name, identity.Admin)
		}
	}
	return ""
}

// resolve adds a person's account at the provider, whose ID tokens may be mapped to another name.
func (b Ballot) resolve(ctx context.Context, person v1.Principal) (v1.Principal, error) {
	if person.Identity != (v1.Identity{}) {
		return person, nil
	}
	u, err := b.Users(ctx, person.Name)
	if u != nil && u.Spec.Identity != nil {
		person.Identity = *u.Spec.Identity
	}
	return person, err
}

func isSame(a, b v1.Principal) bool {
	return a.Name == b.Name || a.Identity != (v1.Identity{}) && a.Identity == b.Identity
}

// Refusal says why a vote would not count.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Cast returns the votes with one more, in place of any earlier one of that voter. It fails with a Refusal if that would not count.
func (b Ballot) Cast(ctx context.Context, votes []v1.Vote, vote v1.Vote) ([]v1.Vote, Tally, error) {
	votes = append(slices.DeleteFunc(slices.Clone(votes), func(earlier v1.Vote) bool { return earlier.By == vote.By }), vote)
	if len(votes) > maxVotes {
		return nil, Tally{}, Refusal(fmt.Sprintf("it already has %d votes, which is the most", maxVotes))
	}
	tally, err := b.Count(ctx, votes)
	if why := tally.uncounted[vote.By]; err == nil && why != "" {
		err = Refusal(why)
	}
	return votes, tally, err
}

// VoteOf returns a caller's vote, without its issuers. It fails with a Refusal for a credential that cannot vote.
func VoteOf(caller *identity.Caller) (v1.Vote, error) {
	self, hasUser := caller.Self()
	switch {
	case caller.Impersonator != nil:
		return v1.Vote{}, Refusal("nobody decides under --as")
	case caller.Credential.Agent != "":
		return v1.Vote{}, Refusal("an agent cannot decide")
	case !hasUser:
		return v1.Vote{}, Refusal("a vote needs a credential that is bound to a User, such as one from `gatehouse login`")
	}
	return v1.Vote{By: caller.User.Name, UserUID: self, At: metav1.NewTime(time.Now().Truncate(time.Second))}, nil
}

// Admits returns a caller's vote if they are one of the approvers, whatever their credential's issuers and the other votes.
func (b Ballot) Admits(ctx context.Context, caller *identity.Caller) (v1.Vote, error) {
	vote, err := VoteOf(caller)
	if err == nil {
		b.NeedsPasskey = false
		_, _, err = b.Cast(ctx, nil, vote)
	}
	return vote, err
}

// Voters words who has cast some votes.
func Voters(votes []v1.Vote) string {
	names := make([]string, len(votes))
	for i, vote := range votes {
		names[i] = strconv.Quote(vote.By)
	}
	return strings.Join(names, ", ")
}

// HasVoted reports whether some votes have one of a user's.
func HasVoted(votes []v1.Vote, name string) bool {
	return slices.ContainsFunc(votes, func(vote v1.Vote) bool { return vote.By == name })
}

// Progress words who has approved and who is still needed, as sentences that each begin with a space.
func Progress(votes []v1.Vote, needed string) (text string) {
	if len(votes) > 0 {
		text = " Approved by " + Voters(votes) + "."
	}
	if needed != "" {
		text += " It needs " + needed + "."
	}
	return text
}

// WithoutGroups returns votes without what only administrators may see.
func WithoutGroups(votes []v1.Vote) []v1.Vote {
	votes = slices.Clone(votes)
	for i := range votes {
		votes[i].Groups, votes[i].Issuers = nil, nil
	}
	return votes
}
