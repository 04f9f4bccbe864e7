// Package quorum says whether enough different people have approved something.
//
// It trusts the stored Users and the votes that it is given. One person counts once, whatever
// their credentials and groups, and whoever asked never counts.
package quorum

import (
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

// The limits of one rule's or one policy's approvers.
const maxEntries, maxSubjects, maxCount = 8, 200, 10

// Includes reports whether a user is among some subjects.
func Includes(subjects []rbacv1.Subject, u *user.DefaultInfo) bool {
	return slices.ContainsFunc(subjects, func(s rbacv1.Subject) bool {
		return s.Kind == rbacv1.UserKind && s.Name == u.Name || s.Kind == rbacv1.GroupKind && slices.Contains(u.Groups, s.Name)
	})
}

// Names reports whether any entry names a user.
func Names(entries []v1.Approvers, u *user.DefaultInfo) bool {
	return slices.ContainsFunc(entries, func(entry v1.Approvers) bool { return Includes(entry.Subjects, u) })
}

// Merge adds another rule's entries. Two for the same subjects become the one with the higher count.
func Merge(entries, more []v1.Approvers) []v1.Approvers {
	entries = slices.Clone(entries)
	for _, entry := range more {
		at := indexOf(entries, entry)
		if at < 0 {
			entries = append(entries, entry)
		} else {
			entries[at].Count = max(entries[at].Count, entry.Count)
		}
	}
	return entries
}

func indexOf(entries []v1.Approvers, entry v1.Approvers) int {
	subjects := sets.New(entry.Subjects...)
	return slices.IndexFunc(entries, func(other v1.Approvers) bool { return subjects.Equal(sets.New(other.Subjects...)) })
}

// Missing returns what is left of some entries once each person has been counted for at most one.
// Someone who is in two teams is counted for the one that needs them.
func Missing(entries []v1.Approvers, people []*user.DefaultInfo) (missing []v1.Approvers) {
	counted := make([][]*user.DefaultInfo, len(entries))
	// place finds room for a person, if need be by moving another on: an augmenting path of a bipartite matching.
	var place func(person *user.DefaultInfo, tried []bool) bool
	place = func(person *user.DefaultInfo, tried []bool) bool {
		for i, entry := range entries {
			if tried[i] || !Includes(entry.Subjects, person) {
				continue
			}
			tried[i] = true
			if len(counted[i]) < int(entry.Count) {
				counted[i] = append(counted[i], person)
				return true
			}
			for at, other := range counted[i] {
				if place(other, tried) {
					counted[i][at] = person
					return true
				}
			}
		}
		return false
	}
	for _, person := range people {
		place(person, make([]bool, len(entries)))
	}
	for i, entry := range entries {
		// A count below one can only have been stored past the API, and is never met.
		if len(counted[i]) < int(entry.Count) || entry.Count < 1 {
			entry.Count -= int32(len(counted[i])) //nolint:gosec // It is at most Count.
			missing = append(missing, entry)
		}
	}
	return missing
}

// Describe words some entries, such as `2 of the group "leads" and 1 of the user "ann" or the user "ben"`.
func Describe(entries []v1.Approvers) string {
	const shown = 5
	var parts []string
	for _, entry := range entries {
		var names []string
		for _, s := range entry.Subjects[:min(len(entry.Subjects), shown)] {
			names = append(names, fmt.Sprintf("the %s %q", strings.ToLower(s.Kind), s.Name))
		}
		if len(entry.Subjects) > shown {
			names = append(names, fmt.Sprint(len(entry.Subjects)-shown, " more"))
		}
		if len(names) == 1 && entry.Subjects[0].Kind == rbacv1.UserKind {
			parts = append(parts, names[0])
		} else {
			parts = append(parts, fmt.Sprintf("%d of %s", entry.Count, strings.Join(names, " or ")))
		}
	}
	return strings.Join(parts, ", and ")
}

// Validate refuses entries that nobody could meet.
func Validate(path *field.Path, entries []v1.Approvers) (errs field.ErrorList) {
	switch {
	case len(entries) == 0:
		return field.ErrorList{field.Required(path, "name who must approve, and how many of them")}
	case len(entries) > maxEntries:
		return field.ErrorList{field.TooMany(path, len(entries), maxEntries)}
	}
	for i, entry := range entries {
		errs = append(errs, ValidatePeople(path.Index(i).Child("subjects"), entry.Subjects)...)
		if entry.Count < 1 || entry.Count > maxCount {
			errs = append(errs, field.Invalid(path.Index(i).Child("count"), entry.Count,
				fmt.Sprintf("say how many of them must approve, from 1 to %d", maxCount)))
		}
		if len(errs) == 0 && indexOf(entries, entry) < i {
			errs = append(errs, field.Forbidden(path.Index(i), "an earlier entry has the same subjects; raise its count instead"))
		}
	}
	if len(errs) == 0 && !Satisfiable(entries, "") {
		errs = append(errs, field.Forbidden(path, "nobody could satisfy it: it asks for more people than it names, "+
			"and one person counts for one entry only"))
	}
	return errs
}

// ValidatePeople checks subjects who need a User, as requesters of grants and approvers do.
func ValidatePeople(path *field.Path, subjects []rbacv1.Subject) (errs field.ErrorList) {
	switch {
	case len(subjects) == 0:
		return field.ErrorList{field.Required(path, "name users or groups")}
	case len(subjects) > maxSubjects:
		return field.ErrorList{field.TooMany(path, len(subjects), maxSubjects)}
	}
	for i, s := range subjects {
		faults := rbaccheck.Subject(path.Index(i), s, true)
		switch name, everyone := path.Index(i).Child("name"), s.Kind == rbacv1.GroupKind && s.Name == user.AllAuthenticated; {
		case len(faults) > 0:
			errs = append(errs, faults...)
		case s.Name == "*":
			errs = append(errs, field.Invalid(name, s.Name, "is no wildcard; for everyone, name the group system:authenticated"))
		case s.Kind == rbacv1.ServiceAccountKind, !everyone && identity.CheckName(s.Name) != nil:
			errs = append(errs, field.Invalid(name, identity.Excerpt(s.Name, 100),
				"can match nobody: it must be a User of the gateway, and so no service account, agent or system: name"))
		}
	}
	return errs
}

// Satisfiable reports whether enough people could exist, without one user. A group can have any number.
func Satisfiable(entries []v1.Approvers, without string) bool {
	named, closed := sets.New[string](), []v1.Approvers(nil)
	for _, entry := range entries {
		if !slices.ContainsFunc(entry.Subjects, func(s rbacv1.Subject) bool { return s.Kind == rbacv1.GroupKind }) {
			closed = append(closed, entry)
			for _, s := range entry.Subjects {
				named.Insert(s.Name)
			}
		}
	}
	var people []*user.DefaultInfo
	for name := range named.Delete(without) {
		people = append(people, &user.DefaultInfo{Name: name})
	}
	return Missing(closed, people) == nil
}
