package explain

import (
	"context"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// maxNames bounds the single objects that get answers of their own.
const maxNames = 200

// whoCan answers a ResourceAccessReview.
func (r *Reviews) whoCan(ctx context.Context, review *v1.ResourceAccessReview) error {
	spec := &review.Spec
	policy, err := r.resolve(ctx, "ResourceAccessReview", &spec.Cluster, &spec.Action)
	if err != nil {
		return err
	}
	if policy.Defers(&user.DefaultInfo{}) {
		warning.AddWarning(ctx, "", "this lists RBAC's subjects; the cluster's other authorizers may allow more")
	}
	s, err := r.newSurvey(ctx, spec.Cluster, policy)
	if err != nil {
		return err
	}
	var status v1.ResourceAccessReviewStatus
	if status.Allowances, err = s.allowances(ctx, spec.Action); err != nil {
		return err
	}
	if status.Related, err = s.related(ctx, spec.Action, status.Allowances); err != nil {
		return err
	}
	status.Incomplete = s.incomplete
	if s.incomplete != "" {
		warning.AddWarning(ctx, "", "the answer is incomplete: "+s.incomplete)
	}
	review.Status = status
	return s.warnOfOtherOutcomes(ctx, spec.Action)
}

// warnOfOtherOutcomes tells of requests that succeed without any of the listed bindings, or fail in spite of them.
func (s *survey) warnOfOtherOutcomes(ctx context.Context, question v1.Action) error {
	policy, action := s.policy.Route(access.Action{Action: question})
	verdict, err := policy.Ask(ctx, access.Survey, s.callerFor(s.cluster, anyMember, nil), action)
	if err != nil {
		return err
	}
	for _, note := range s.admissionNotes(&verdict, true) {
		warning.AddWarning(ctx, "", note)
	}
	switch verdict.View {
	case access.OwnObjects:
		warning.AddWarning(ctx, "", "others may do this for their own objects; ask about "+question.Resource+"/self for who may")
	case access.Projects:
		warning.AddWarning(ctx, "", "others get the project list: only the namespaces in which they have a right")
	case access.NoContent, access.Whole, access.Redacted, access.Namespaces:
	}
	if policy.AllNamespaces != nil && question.Namespace == "" && (question.Verb == "list" || question.Verb == "watch") {
		warning.AddWarning(ctx, "", "others may get it from the namespaces in which they have that right; ask about one with -n")
	}
	return nil
}

// related answers for the actions that reach the objects of a question in another way, or only some of them.
func (s *survey) related(ctx context.Context, question v1.Action, first []v1.Allowance) (related []v1.RelatedAccess, _ error) {
	if question.Path != "" {
		return nil, nil
	}
	verbs := []string{question.Verb}
	if question.Verb == "get" && question.Subresource == "" {
		verbs = append(verbs, "list", "watch")
	}
	earlier := answers{}
	earlier.keepNew(question, question.Name, first)
	for _, action := range s.variants(question, verbs) {
		allowances, err := s.allowances(ctx, action)
		if err != nil {
			return nil, err
		}
		fresh := earlier.keepNew(action, question.Name, allowances)
		if len(fresh) > 0 {
			related = append(related, v1.RelatedAccess{Action: action, Allowances: fresh})
		}
	}
	return related, nil
}

// variants returns a question with each of some verbs and, if it names no object, with each name that could change
// an answer. The question itself is not among them.
func (s *survey) variants(question v1.Action, verbs []string) (actions []v1.Action) {
	for _, verb := range verbs {
		action := question
		action.Verb = verb
		names := []string{question.Name}
		if question.Name == "" {
			names = append(names, s.namesFor(action)...)
		}
		for _, action.Name = range names {
			s.policy.Catalog.Locate(&action)
			if action != question {
				actions = append(actions, action)
			}
		}
	}
	return actions
}

// namesFor returns the objects that a role or a deny rule names for an action.
func (s *survey) namesFor(action v1.Action) []string {
	names := s.policy.AllowedNames(*(&access.Action{Action: action}).Attributes())
	for _, rule := range s.denyRules {
		for _, entry := range rule.Spec.Rules {
			denies, named := s.policy.WouldDeny(nil, entry), action
			for _, named.Name = range entry.ResourceNames {
				if denies(named) {
					names = append(names, named.Name)
				}
			}
		}
	}
	slices.Sort(names)
	names = slices.DeleteFunc(slices.Compact(names), func(name string) bool { return name == "" })
	if len(names) > maxNames {
		s.incomplete = fmt.Sprintf("rules name more than %d of these objects; ask about one by its name", maxNames)
	}
	return names[:min(len(names), maxNames)]
}

// answers is what has been said so far, by subject, binding and the name of the object.
type answers map[answerKey]answer

type answerKey struct {
	subject       rbacv1.Subject
	binding, name string
}

type answer struct {
	verb string
	v1.Allowance
}

func outcomeOf(a v1.Allowance) outcome { return outcome{a.RefusedBy, a.OnlyWhen, a.RedactedBy} }

// keepNew notes an action's allowances, and returns those that add something. asked is the question's own name.
func (a answers) keepNew(action v1.Action, asked string, allowances []v1.Allowance) (fresh []v1.Allowance) {
	for _, next := range allowances {
		key := answerKey{next.Subject, next.Binding, action.Name}
		earlier, found := a[key]
		if !found {
			earlier, found = a[answerKey{next.Subject, next.Binding, asked}]
		}
		sameOutcome := outcomeOf(earlier.Allowance).sameAs(outcomeOf(next)) &&
			slices.EqualFunc(earlier.Exceptions, next.Exceptions, func(x, y v1.Exception) bool {
				return x.Subject == y.Subject && x.OnlyWhen == y.OnlyWhen && x.RedactedBy == y.RedactedBy
			})
		// A binding that has been listed for get is not listed again for list or watch.
		if !found || earlier.verb == action.Verb && !sameOutcome {
			a[key], fresh = answer{action.Verb, next}, append(fresh, next)
		}
	}
	return fresh
}
