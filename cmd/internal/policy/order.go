package policy

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
)

// copyLabel marks the copy of a restriction that is in force during an apply; its value is the set's name.
const copyLabel = v1.GroupName + "/policy-copy"

// order returns the writes that make the changes, such that after each of them the policy allows
// only requests that the old policy or the new one allows:
//
//  1. Every new restriction comes into force beside the old ones. For a changed one, a copy does.
//  2. RBAC changes, and nobody holds a rule that they neither held before nor hold afterwards.
//  3. The old restrictions change or go, and then the copies go.
func order(before state, changes []change, set string) []change {
	var added, giving, updated, removed []change
	for _, c := range changes {
		switch {
		case !c.kind().Restricts:
			giving = append(giving, c)
		case c.old == nil:
			added = append(added, c)
		case c.new == nil:
			removed = append(removed, c)
		default:
			updated = append(updated, c)
		}
	}
	// A single update goes from the old policy to the new one by itself.
	if len(updated)+len(giving) > 1 {
		for _, c := range updated {
			standIn := copyOf(c.new, set)
			if before[standIn.Key()] == nil {
				added = append(added, change{new: standIn, place: c.place})
				removed = append(removed, change{old: standIn, place: c.place})
			}
		}
	}
	return slices.Concat(added, orderRights(before, giving), updated, removed, leftoverCopies(before, set))
}

func leftoverCopies(before state, set string) (deletions []change) {
	for _, o := range before.sorted() {
		if o.Labels[copyLabel] == set {
			deletions = append(deletions, change{old: o, place: "deleting " + o.Key().String() + ", which an interrupted apply has left"})
		}
	}
	return deletions
}

// copyOf is named by its content, so that a repeated apply finds the copy that the first has left.
func copyOf(restriction *manifest.Object, set string) *manifest.Object {
	const maxPrefix = 200
	prefix := strings.TrimRight(restriction.Name[:min(len(restriction.Name), maxPrefix)], ".-")
	digest := sha256.Sum256([]byte(text(restriction)))
	standIn := *restriction
	standIn.ObjectMeta = metav1.ObjectMeta{
		Name:        fmt.Sprintf("%s-applying-%x", prefix, digest[:5]),
		Labels:      maps.Clone(restriction.Labels),
		Annotations: restriction.Annotations,
	}
	delete(standIn.Labels, setLabel)
	standIn.Labels[copyLabel] = set
	return &standIn
}

// orderRights always takes the first change that gives nobody too much. Deletions come last in the
// list, so a right that both policies give is kept throughout wherever that is possible.
func orderRights(before state, pending []change) (steps []change) {
	now, allowed := maps.Clone(before), before.rights()
	maps.Copy(allowed, before.after(pending).rights())
	for len(pending) > 0 {
		var step change
		at := slices.IndexFunc(pending, func(c change) bool { return !awaitsRole(c, now, pending) && now.keepsWithin(allowed, c) })
		if at >= 0 {
			step = pending[at]
			pending = slices.Delete(pending, at, at+1)
		} else {
			step = narrowOne(pending)
		}
		now.put(step.key(), step.new)
		steps = append(steps, step)
	}
	return steps
}

// awaitsRole is true of a binding whose role is still to be made. Only those who may bind it could write that.
func awaitsRole(c change, now state, pending []change) bool {
	return c.new != nil && c.new.IsBinding() && now[c.new.Role()] == nil &&
		slices.ContainsFunc(pending, func(other change) bool { return other.key() == c.new.Role() })
}

// keepsWithin reports whether the state would give only allowed rights after a change.
func (s state) keepsWithin(allowed map[right]rbacv1.PolicyRule, c change) bool {
	if c.new == nil || !c.kind().IsRBAC() {
		return true
	}
	defer s.put(c.key(), s[c.key()])
	s.put(c.key(), c.new)
	for _, binding := range s.bindingsOn(c.new) {
		for right := range s.rightsBy(binding) {
			if _, found := allowed[right]; !found {
				return false
			}
		}
	}
	return true
}

// narrowOne is for changes that wait for each other, as when a role gains a rule while its binding
// swaps one subject for another. It returns a step that only takes away, and has the pending change go
// on from there. Once all are narrowed, nothing of the old policy is left that the new one lacks, and
// every change can be made. So there always is one to narrow.
func narrowOne(pending []change) change {
	// Bindings first: that takes nothing from those who stay.
	for i, c := range slices.Backward(pending) {
		narrower, differs := narrowed(c)
		if differs {
			pending[i].old = narrower
			return change{old: c.old, new: narrower, place: c.place}
		}
	}
	panic("policy: no change can be made or narrowed")
}

// narrowed returns a changing object without what its new version may lack, or nil for none of it.
func narrowed(c change) (_ *manifest.Object, differs bool) {
	switch {
	case c.old == nil:
		return nil, false
	case c.replaces():
		return nil, true
	}
	narrower := *c.old
	narrower.Rules, narrower.AggregationRule = nil, nil
	narrower.Subjects = slices.DeleteFunc(slices.Clone(c.old.Subjects), func(s rbacv1.Subject) bool {
		return !slices.Contains(c.new.Subjects, s)
	})
	return &narrower, text(&narrower) != text(c.old)
}
