package ownapi

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// question is a resource that is only ever created, and never stored.
type question[T runtime.Object] struct {
	singular string
	empty    func() T
	answer   func(context.Context, T) error
}

func (q question[T]) New() runtime.Object     { return q.empty() }
func (question[T]) Destroy()                  {}
func (question[T]) NamespaceScoped() bool     { return false }
func (q question[T]) GetSingularName() string { return q.singular }

func (q question[T]) Create(ctx context.Context, obj runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	asked, ok := obj.(T)
	if !ok || call.From(ctx) == nil {
		return nil, errors.New("a question came without its call")
	}
	return asked, q.answer(ctx, asked)
}

// understand finds a review's destination, and spells its action as that would.
func (a *API) understand(ctx context.Context, kind string, cluster *string, action *v1.Action) (call.Decider, error) {
	var errs field.ErrorList
	name, destination, err := a.options.Destination(*cluster)
	if err != nil {
		errs = append(errs, field.Invalid(field.NewPath("spec", "cluster"), *cluster, err.Error()))
	}
	if action.Verb == "" || (action.Resource == "") == (action.Path == "") {
		errs = append(errs, field.Required(field.NewPath("spec", "action"), "it needs a verb, and a resource or a path"))
	}
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(v1.GroupVersion().WithKind(kind).GroupKind(), "", errs)
	}
	if err := destination.Authorizer().Policy.Err(); err != nil {
		return nil, call.Unavailable("cluster %q: %v", name, err)
	}
	if *cluster = name; !destination.Catalog().Resolve(action) {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s has no resource %q; it is taken as it is written", name, action.Resource))
	}
	return destination, nil
}

// knownAs returns a user with the groups that the gateway can know, and their User, if any.
func (a *API) knownAs(ctx context.Context, name string, groups ...string) (*identity.Caller, *v1.User, error) {
	u := &user.DefaultInfo{Name: name, Groups: slices.Clone(groups)}
	stored, err := a.options.Store.User(ctx, name)
	namespace, _, notAccount := serviceaccount.SplitUsername(name)
	switch {
	case stored != nil:
		u.UID, u.Groups = string(stored.UID), append(u.Groups, stored.AllGroups()...)
	case notAccount == nil:
		u.Groups = append(u.Groups, serviceaccount.MakeGroupNames(namespace)...)
	case name == identity.Admin:
		u.Groups = append(u.Groups, user.SystemPrivilegedGroup)
	}
	if name == user.Anonymous || slices.Contains(groups, user.AllUnauthenticated) {
		return &identity.Caller{User: &user.DefaultInfo{Name: name, Groups: []string{user.AllUnauthenticated}}, Credential: identity.Credential{Kind: identity.Anonymous}}, nil, err
	}
	u.Groups = append(u.Groups, user.AllAuthenticated)
	return &identity.Caller{User: u}, stored, err
}

// why answers an AccessReview.
func (a *API) why(ctx context.Context, review *v1.AccessReview) error {
	asker, spec := call.From(ctx), &review.Spec
	self := (spec.User == "" || spec.User == asker.Caller.User.Name) && len(spec.Groups) == 0
	if !self && asker.Decision.Narrowed {
		return apierrors.NewForbidden(v1.GroupVersion().WithResource("accessreviews").GroupResource(), "", fmt.Errorf(
			`user %q may ask only about themselves; others need the verb "create" on accessreviews at the gateway`, asker.Caller.User.Name))
	}
	destination, err := a.understand(ctx, "AccessReview", &spec.Cluster, &spec.Action)
	if err != nil {
		return err
	}
	subject, stored := asker.Caller, (*v1.User)(nil)
	if spec.User == "" {
		spec.User = subject.User.Name
	}
	if !self {
		if subject, stored, err = a.knownAs(ctx, spec.User, spec.Groups...); err != nil {
			return err
		}
	}
	if stored != nil {
		subject.Credential.UserUID = stored.UID
	}
	subject = a.options.WithGrants(subject, spec.Cluster)
	asked := call.Ask(subject.User, spec.Action)
	decision, err := destination.Decide(ctx, subject, &asked)
	if err != nil {
		return err
	}
	spec.Groups = subject.User.Groups
	review.Status = explain(destination.Authorizer(), subject, asked, decision, spec.Action)
	switch {
	case stored != nil && stored.Spec.Disabled:
		review.Status.Allowed, review.Status.Reason = false, "the user is disabled"
	case !self && stored == nil && !identity.IsSystem(spec.User):
		review.Status.Notes = append(review.Status.Notes, "the gateway has no User of this name, so it knows only the groups that were given")
	}
	return nil
}

func explain(authorizer *authz.Authorizer, subject *identity.Caller, asked call.Question, decision authz.Decision, action v1.Action) v1.AccessReviewStatus {
	status := v1.AccessReviewStatus{
		Allowed: decision.Allowed, Reason: decision.Reason(), Allowances: authorizer.Allowances(subject.User, &asked.AttributesRecord),
	}
	if asked.Verb != action.Verb {
		status.Notes = append(status.Notes, fmt.Sprintf("a stream needs the verb %q as well", asked.Verb))
	}
	if !decision.Allowed && len(status.Allowances) == 0 {
		status.Missing = new(call.RuleFor(action, asked.Verb))
		status.Notes = append(status.Notes, authorizer.NearMisses(subject.User, asked.AttributesRecord)...)
	}
	for _, rule := range decision.Notices {
		status.Notes = append(status.Notes, fmt.Sprintf("the deny rule %q would refuse it, but is in the mode %s", rule.Name, rule.Spec.Mode))
	}
	return status
}

// whoCan answers a ResourceAccessReview.
func (a *API) whoCan(ctx context.Context, review *v1.ResourceAccessReview) error {
	spec := &review.Spec
	destination, err := a.understand(ctx, "ResourceAccessReview", &spec.Cluster, &spec.Action)
	if err != nil {
		return err
	}
	if destination.Authorizer().Defers(&user.DefaultInfo{}) {
		warning.AddWarning(ctx, "", "this lists RBAC's subjects; the cluster's other authorizers may allow more")
	}
	request := call.Ask(nil, spec.Action).AttributesRecord
	review.Status.Allowances = destination.Authorizer().Allowances(nil, &request)
	for i := range review.Status.Allowances {
		allowance := &review.Status.Allowances[i]
		holder, ofGrant := a.options.GrantHolder(allowance.Subject)
		if holder != "" {
			allowance.Subject = rbacv1.Subject{Kind: rbacv1.UserKind, APIGroup: rbacv1.GroupName, Name: holder}
		} else if ofGrant {
			allowance.RefusedBy = "it is the group of no active grant of this gateway"
			continue
		}
		name, groups := allowance.Subject.Name, []string(nil)
		switch allowance.Subject.Kind {
		case rbacv1.ServiceAccountKind:
			name = serviceaccount.MakeUsername(allowance.Subject.Namespace, name)
		case rbacv1.GroupKind:
			name, groups = "system:a member of "+strings.ReplaceAll(name, "/", " "), []string{name}
		}
		subject, stored, err := a.knownAs(ctx, name, groups...)
		if err != nil {
			return err
		}
		if stored != nil {
			subject.Credential.UserUID = stored.UID
			subject = a.options.WithGrants(subject, spec.Cluster)
		}
		asked := call.Ask(subject.User, spec.Action)
		asked.Final = false
		switch decision, err := destination.Decide(ctx, subject, &asked); {
		case err != nil:
			return err
		case stored != nil && stored.Spec.Disabled:
			allowance.RefusedBy = "the user is disabled"
		case decision.LacksRight() && !ofGrant:
			allowance.RefusedBy = fmt.Sprintf("a stream needs the verb %q as well", asked.Verb)
		case !decision.Allowed:
			allowance.RefusedBy = decision.Reason()
		}
	}
	return nil
}
