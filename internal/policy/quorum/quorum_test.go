package quorum

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func of(count int32, groups ...string) v1.Approvers {
	entry := v1.Approvers{Count: count}
	for _, group := range groups {
		entry.Subjects = append(entry.Subjects, rbacv1.Subject{Kind: rbacv1.GroupKind, Name: group})
	}
	return entry
}

// fewestMissing tries every way to count each person for one entry or none.
func fewestMissing(entries []v1.Approvers, people []*user.DefaultInfo) (fewest int32) {
	if len(people) == 0 {
		return total(entries)
	}
	fewest = fewestMissing(entries, people[1:])
	for i, entry := range entries {
		if entry.Count > 0 && Includes(entry.Subjects, people[0]) {
			rest := slices.Clone(entries)
			rest[i].Count--
			fewest = min(fewest, fewestMissing(rest, people[1:]))
		}
	}
	return fewest
}

func total(entries []v1.Approvers) (sum int32) {
	for _, entry := range entries {
		sum += entry.Count
	}
	return sum
}

func TestAsFewAreMissingAsAnyWayOfCountingLeaves(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	groups := func() []string { return []string{fmt.Sprint(random.IntN(5)), fmt.Sprint(random.IntN(5))} }
	var met int
	for range 2000 {
		var entries []v1.Approvers
		var people []*user.DefaultInfo
		for range 1 + random.IntN(3) {
			entries = append(entries, of(1+random.Int32N(2), groups()...))
		}
		for range random.IntN(7) {
			people = append(people, &user.DefaultInfo{Groups: groups()})
		}
		missing := Missing(entries, people)
		if want := fewestMissing(entries, people); total(missing) != want || (missing == nil) != (want == 0) {
			t.Fatalf("%v lacks %v of %v, want %d people", entries, missing, people, want)
		} else if want == 0 {
			met++
		}
	}
	if met < 200 || met > 1800 {
		t.Errorf("%d of the cases met their quorum, so they try only one side", met)
	}
}

func TestAnEntryThatWasStoredWithoutACountIsNeverMet(t *testing.T) {
	if Missing([]v1.Approvers{of(0, "a")}, []*user.DefaultInfo{{Groups: []string{"a"}}}) == nil {
		t.Error("it was met")
	}
}

func TestEntriesOfTheSameSubjectsMergeToTheHigherCount(t *testing.T) {
	first := []v1.Approvers{of(1, "a", "b"), of(2, "c")}
	got := Describe(Merge(first, []v1.Approvers{of(3, "b", "a"), of(1, "c"), of(1, "a")}))
	if want := `3 of the group "a" or the group "b", and 2 of the group "c", and 1 of the group "a"`; got != want || first[0].Count != 1 {
		t.Errorf("got %s, and the first became %v", got, first)
	}
}

func TestWhoseVoteCounts(t *testing.T) {
	account := &v1.Identity{Issuer: "https://issuer", Subject: "1"}
	users := map[string]*v1.User{}
	for _, name := range strings.Fields("asker alias first lead sponsor disabled outsider recreated") {
		users[name] = &v1.User{Spec: v1.UserSpec{Groups: []string{"leads"}}}
		users[name].Name = name
	}
	users["asker"].Spec.Identity, users["alias"].Spec.Identity = account, account
	users["disabled"].Spec.Disabled, users["outsider"].Spec.Groups, users["recreated"].UID = true, nil, "another"
	ballot := Ballot{
		Approvers: []v1.Approvers{of(2, "leads")}, Requester: v1.Principal{Name: "asker"}, NeedsPasskey: true,
		RequesterIssuers: []v1.Principal{{Name: "sponsor"}},
		Users:            func(_ context.Context, name string) (*v1.User, error) { return users[name], nil },
	}
	// vote takes the voter, and then the issuers of their credential.
	vote := func(people string) v1.Vote {
		names := strings.Fields(people)
		vote := v1.Vote{By: names[0], Passkey: people != "lead untouched"}
		for _, name := range names[1:] {
			vote.Issuers = append(vote.Issuers, v1.Principal{Name: name})
		}
		return vote
	}
	for people, want := range map[string]string{
		"lead": "met", "lead operator2": "met", "first": "missing",
		"asker": "they asked for it", "alias": "they asked for it", "lead asker": "who asked for it, issued",
		"lead first": "an earlier one counts", "lead operator": "an earlier one counts", "lead untouched": "no passkey",
		"sponsor": "counts as its requester", "lead sponsor": "counts as its requester",
		"disabled": "disabled or gone", "recreated": "disabled or gone", "gone": "disabled or gone", "outsider": "not among",
	} {
		_, tally, err := ballot.Cast(t.Context(), []v1.Vote{vote("first operator")}, vote(people))
		got := map[bool]string{true: "met", false: "missing"}[tally.Missing == nil]
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s: got %q, want %q", people, got, want)
		}
	}
}
