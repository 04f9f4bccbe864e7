package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// anyMember stands for a member of a group whom no rule names.
	anyMember = "system:any member"
	// These bound the search for exceptions in one review: its work, and the size of its answer.
	maxDecisions  = 1_000_000
	maxExceptions = 10_000
)

// survey is one who-can. It reads no rule's meaning: rules only suggest whom to ask the policy about.
type survey struct {
	*Reviews
	cluster   string
	policy    *access.Policy
	denyRules []*v1.DenyRule
	// stored is by name, and members by group.
	stored  map[string]*v1.User
	members map[string][]*v1.User
	// named is whom deny rules and recording rules name, save stored users.
	named []policycache.Subject

	decisions, exceptions int
	// incomplete says which limit was met, if any.
	incomplete string
}

func (r *Reviews) newSurvey(ctx context.Context, cluster string, policy *access.Policy) (*survey, error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	users, usersErr := r.Users(ctx)
	denyRules, rulesErr := r.DenyRules(ctx)
	if err := cmp.Or(usersErr, rulesErr); call.IsPastLimit(err) {
		return nil, err
	} else if err != nil {
		return nil, call.Unavailable("the gateway cannot read its users and deny rules, because its store is out of reach; try again")
	}
	s := &survey{
		Reviews: r, cluster: cluster, policy: policy, denyRules: denyRules,
		stored: map[string]*v1.User{}, members: map[string][]*v1.User{user.AllAuthenticated: users},
	}
	for _, u := range users {
		s.stored[u.Name] = u
		for _, group := range u.AllGroups() {
			s.members[group] = append(s.members[group], u)
		}
	}
	var named []rbacv1.Subject
	for _, rule := range denyRules {
		named = append(append(named, rule.Spec.Subjects...), rule.Spec.ExceptSubjects...)
	}
	for _, rule := range r.Recording() {
		subjects, except := rule.Subjects()
		named = append(append(named, subjects...), except...)
	}
	s.named = slices.DeleteFunc(policycache.SubjectsOf("", named), func(n policycache.Subject) bool {
		return !n.Group && s.stored[n.Name] != nil
	})
	return s, nil
}

// allowances returns each binding that allows an action, with what its subject then gets.
func (s *survey) allowances(ctx context.Context, question v1.Action) ([]v1.Allowance, error) {
	policy, action := s.policy.Route(access.Action{Action: question})
	p := &poll{survey: s, policy: policy, action: action}
	all := policy.Allowances(nil, action.Attributes())
	// A subject gets the same answer whichever binding names it.
	answered := map[rbacv1.Subject]*v1.Allowance{}
	for i := range all {
		allowance := &all[i]
		holder, ofGrant := s.GrantHolder(allowance.Subject)
		if holder != "" {
			allowance.Subject = rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: holder}
		} else if ofGrant {
			allowance.RefusedBy = "it is the group of no active grant of this gateway"
			continue
		}
		if same := answered[allowance.Subject]; same != nil {
			allowance.RefusedBy, allowance.OnlyWhen, allowance.RedactedBy = same.RefusedBy, same.OnlyWhen, same.RedactedBy
			allowance.Exceptions = same.Exceptions
			s.exceptions += len(same.Exceptions)
			continue
		}
		subject := policycache.SubjectsOf("", []rbacv1.Subject{allowance.Subject})[0]
		own := p.outcomeFor(ctx, subject)
		allowance.RefusedBy, allowance.OnlyWhen, allowance.RedactedBy = own.refusedBy, own.onlyWhen, own.redactedBy
		allowance.Exceptions = p.exceptionsIn(ctx, subject, own)
		answered[allowance.Subject] = allowance
	}
	return all, p.err
}

// poll asks about one action.
type poll struct {
	*survey
	policy *access.Policy
	action access.Action
	// err is the first failure, after which nothing more is asked.
	err error
}

// outcome is what someone gets. Its zero value is that they are always allowed.
type outcome struct{ refusedBy, onlyWhen, redactedBy string }

// sameAs takes all refusals as one.
func (o outcome) sameAs(other outcome) bool {
	return (o.refusedBy == "") == (other.refusedBy == "") && o.onlyWhen == other.onlyWhen && o.redactedBy == other.redactedBy
}

// outcomeFor asks about someone who is all of some subjects, of which at most one is a user.
func (p *poll) outcomeFor(ctx context.Context, subjects ...policycache.Subject) outcome {
	name, groups := anyMember, []string(nil)
	for _, subject := range subjects {
		if subject.Group {
			groups = append(groups, subject.Name)
		} else {
			name = subject.Name
		}
		if subject.Group && strings.HasPrefix(subject.Name, serviceaccount.ServiceAccountGroupPrefix) {
			groups = append(groups, serviceaccount.AllServiceAccountsGroup)
		}
	}
	if why := whyShutOut(p.stored[name]); why != "" || p.err != nil {
		return outcome{refusedBy: why}
	}
	p.decisions++
	conditions := sets.New[string]()
	caller := p.callerFor(p.cluster, name, p.stored[name],
		groups...).In(identity.Circumstances{Assume: func(met string) { conditions.Insert(met) }})
	verdict, err := p.policy.Ask(ctx, access.Survey, caller, p.action)
	p.err = cmp.Or(err, budget.Pace(ctx, perQuestion), ctx.Err())
	switch deciding := verdict.Deciding(); {
	case verdict.Allowed && verdict.View != access.Namespaces:
		allowed := outcome{onlyWhen: strings.Join(sets.List(conditions), ", and ")}
		if verdict.View == access.Redacted {
			allowed.redactedBy = verdict.Must.Redact.Reason()
		}
		return allowed
	case deciding.LacksRight() && deciding.Action.Verb != p.action.Verb:
		return outcome{refusedBy: fmt.Sprintf("a stream needs the verb %q as well", deciding.Action.Verb)}
	default:
		return outcome{refusedBy: deciding.Reason()}
	}
}

// exceptionsIn finds those within a subject who do not get the subject's own answer. A stored user is named unless
// the subject's answer, with its exceptions for groups, is right for them.
func (p *poll) exceptionsIn(ctx context.Context, subject policycache.Subject, own outcome) (found []v1.Exception) {
	ofGroups := map[string]outcome{}
	note := func(who policycache.Subject, expected []outcome, caller ...policycache.Subject) {
		if !p.withinLimits() {
			return
		}
		got := p.outcomeFor(ctx, caller...)
		if slices.ContainsFunc(expected, func(o outcome) bool { return !o.sameAs(got) }) {
			found = append(found, v1.Exception{Subject: who.RBAC(), RefusedBy: got.refusedBy, OnlyWhen: got.onlyWhen,
				RedactedBy: got.redactedBy})
			p.exceptions++
			if who.Group {
				ofGroups[who.Name] = got
			}
		}
	}
	for _, other := range p.named {
		if p.mayBeBoth(subject, other) {
			note(other, []outcome{own}, subject, other)
		}
	}
	if !subject.Group {
		return found
	}
	for _, u := range p.members[subject.Name] {
		var expected []outcome
		for _, group := range u.AllGroups() {
			if o, isException := ofGroups[group]; isException {
				expected = append(expected, o)
			}
		}
		if expected == nil {
			expected = []outcome{own}
		}
		note(policycache.Subject{Name: u.Name}, expected, policycache.Subject{Name: u.Name})
	}
	return found
}

func (s *survey) withinLimits() bool {
	if s.decisions < maxDecisions && s.exceptions < maxExceptions {
		return true
	}
	s.incomplete = fmt.Sprintf("the search for exceptions stops at %d of them, or after %d decisions; "+
		"ask about one user with `gatehouse why`", maxExceptions, maxDecisions)
	return false
}

// mayBeBoth reports whether one caller may be two subjects, where the gateway cannot look that up.
func (s *survey) mayBeBoth(a, b policycache.Subject) bool {
	if !a.Group {
		a, b = b, a
	}
	switch {
	case !a.Group, a == b, a.Name == user.AllUnauthenticated, b.Name == user.AllUnauthenticated, !b.Group && s.stored[b.Name] != nil:
		return false
	case b.Group:
		// Kubernetes' own groups overlap only where one lies within another.
		return !identity.IsSystem(a.Name) && !identity.IsSystem(b.Name) ||
			a.Name == user.AllAuthenticated || strings.HasPrefix(b.Name, a.Name+":")
	case identity.IsSystem(b.Name):
		// The groups of a service account follow from its name, and a node's are those of all nodes.
		return slices.Contains(s.callerFor(s.cluster, b.Name, nil).User.Groups, a.Name) ||
			a.Name == user.NodesGroup && strings.HasPrefix(b.Name, "system:node:")
	}
	return a.Name == user.AllAuthenticated || !identity.IsSystem(a.Name)
}
