package explain

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Reviews answers `gatehouse why` and `who-can`.
type Reviews struct {
	// PolicyOf finds the policy of a cluster, or of the own API, by name; empty means the default one.
	PolicyOf func(name string) (*access.Policy, error)
	// User returns nil if there is none of that name.
	User func(ctx context.Context, name string) (*v1.User, error)
	// Users and DenyRules read all that are stored, and Recording returns the rules that are in force.
	Users     func(context.Context) ([]*v1.User, error)
	DenyRules func(context.Context) ([]*v1.DenyRule, error)
	Recording func() []config.RecordingRule
	// LacksNamespace is true only if a destination is known to have no such namespace.
	LacksNamespace func(target access.Target, namespace string) bool
	// Admission names the admission policies that could refuse the verdict's action.
	// If anyone is true, that includes the policies that apply only to other callers.
	Admission func(v *access.Verdict, anyone bool) []string
	// WithGrants returns a caller as a cluster's routes would know them.
	WithGrants func(caller *identity.Caller, cluster string) *identity.Caller
	// GrantHolder reports whether a subject is a grant's group, and while that is active, whose.
	GrantHolder func(rbacv1.Subject) (user string, ofGrant bool)
}

// Resources returns what the own API serves.
func (r *Reviews) Resources() map[string]rest.Storage {
	return map[string]rest.Storage{
		"accessreviews": question[*v1.AccessReview]{"accessreview", func() *v1.AccessReview { return &v1.AccessReview{} }, r.why},
		"resourceaccessreviews": question[*v1.ResourceAccessReview]{
			"resourceaccessreview", func() *v1.ResourceAccessReview { return &v1.ResourceAccessReview{} }, r.whoCan,
		},
	}
}

// resolve finds a review's destination, and spells its action as that would.
func (r *Reviews) resolve(ctx context.Context, kind string, cluster *string, action *v1.Action) (*access.Policy, error) {
	var errs field.ErrorList
	policy, err := r.PolicyOf(*cluster)
	if err != nil {
		errs = append(errs, field.Invalid(field.NewPath("spec", "cluster"), *cluster, err.Error()))
	}
	if action.Verb == "" || (action.Resource == "") == (action.Path == "") {
		errs = append(errs, field.Required(field.NewPath("spec", "action"), "it needs a verb, and a resource or a path"))
	}
	if len(errs) > 0 {
		return nil, apierrors.NewInvalid(v1.GroupVersion().WithKind(kind).GroupKind(), "", errs)
	}
	*cluster = policy.Target.Cluster
	if err := policy.RBAC.Err(); err != nil {
		return nil, call.Unavailable("cluster %q: %v", *cluster, err)
	}
	if !policy.Catalog.Resolve(action) {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s has no resource %q; it is taken as it is written", *cluster, action.Resource))
	}
	if !policy.Catalog.KnowsVerb(action) {
		warning.AddWarning(ctx, "", fmt.Sprintf("no request for this has the verb %q; it is taken as it is written", action.Verb))
	}
	// Whoever may ask only about themselves must not learn which namespaces there are.
	if action.Namespace != "" && !selfservice.OnlyOwn(ctx) && r.LacksNamespace(policy.Target, action.Namespace) {
		warning.AddWarning(ctx, "", fmt.Sprintf("%s has no namespace %q; it is taken as it is written", *cluster, action.Namespace))
	}
	return policy, nil
}

// callerFor returns a user with the groups and grants in a cluster that the gateway can know. stored is their User, if any.
func (r *Reviews) callerFor(cluster, name string, stored *v1.User, groups ...string) *identity.Caller {
	u := &user.DefaultInfo{Name: name, Groups: slices.Clone(groups)}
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
		return &identity.Caller{
			User:       &user.DefaultInfo{Name: name, Groups: []string{user.AllUnauthenticated}},
			Credential: identity.Credential{Kind: identity.Anonymous},
		}
	}
	u.Groups = append(u.Groups, user.AllAuthenticated)
	caller := &identity.Caller{User: u, Credential: identity.Credential{BreakGlass: name == identity.Admin}}
	if stored != nil {
		caller.Credential.UserUID = stored.UID
	}
	return r.WithGrants(caller, cluster)
}

// whyShutOut says why no credential of a user works, if that is so. stored may be nil.
func whyShutOut(stored *v1.User) string {
	switch {
	case stored == nil:
	case stored.Spec.Disabled:
		return "the user is disabled"
	case stored.Spec.Identity != nil && stored.Status.Series == "":
		return "the user must first sign in with their provider"
	}
	return ""
}

// why answers an AccessReview.
func (r *Reviews) why(ctx context.Context, review *v1.AccessReview) error {
	asker, spec := call.From(ctx).Caller(), &review.Spec
	self := (spec.User == "" || spec.User == asker.User.Name) && len(spec.Groups) == 0
	if selfservice.OnlyOwn(ctx) && !self {
		return apierrors.NewForbidden(v1.GroupVersion().WithResource("accessreviews").GroupResource(), "", fmt.Errorf(
			`user %q may ask only about themselves; others need the verb "create" on accessreviews at the gateway`, asker.User.Name))
	}
	policy, err := r.resolve(ctx, "AccessReview", &spec.Cluster, &spec.Action)
	if err != nil {
		return err
	}
	subject, stored := r.WithGrants(asker, spec.Cluster), (*v1.User)(nil)
	spec.User = cmp.Or(spec.User, subject.User.Name)
	if !self {
		if stored, err = r.User(ctx, spec.User); err != nil {
			return err
		}
		subject = r.callerFor(spec.Cluster, spec.User, stored, spec.Groups...)
	}
	if subject, err = inCircumstances(subject, spec); err != nil {
		return err
	}
	policy, action := policy.Route(access.Action{Action: spec.Action})
	verdict, err := policy.Ask(ctx, access.Answer, subject, action)
	if err != nil {
		return err
	}
	spec.Groups = subject.User.Groups
	review.Status = describe(policy, &verdict)
	if verdict.Allowed {
		review.Status.Notes = append(review.Status.Notes, r.admissionNotes(&verdict, false)...)
	}
	switch {
	case whyShutOut(stored) != "":
		review.Status.Allowed, review.Status.Reason = false, whyShutOut(stored)
	case !self && stored == nil && !identity.IsSystem(spec.User):
		review.Status.Notes = append(review.Status.Notes,
			"the gateway has no User of this name, so it knows only the groups that were given")
	}
	return nil
}

// admissionNotes is all that a review can say of admission, which judges an object that the question does not have.
func (r *Reviews) admissionNotes(v *access.Verdict, anyone bool) (notes []string) {
	const mostNamed = 10
	names := r.Admission(v, anyone)
	for _, name := range names[:min(len(names), mostNamed)] {
		notes = append(notes, fmt.Sprintf("the admission policy %q may still refuse this, depending on the object", name))
	}
	if len(names) > mostNamed {
		notes = append(notes, fmt.Sprintf("%d more admission policies may refuse this", len(names)-mostNamed))
	}
	return notes
}

// inCircumstances returns a caller at the time and the address that a review asks about.
func inCircumstances(caller *identity.Caller, spec *v1.AccessReviewSpec) (_ *identity.Caller, err error) {
	asked := identity.Circumstances{Client: caller.Circumstances.Client, At: spec.At.Time}
	if spec.From != "" {
		if asked.Client, err = netip.ParseAddr(spec.From); err != nil {
			return nil, apierrors.NewInvalid(v1.GroupVersion().WithKind("AccessReview").GroupKind(), "",
				field.ErrorList{field.Invalid(field.NewPath("spec", "from"), spec.From, "must be one IP address")})
		}
	}
	return caller.In(asked), nil
}

func describe(policy *access.Policy, v *access.Verdict) v1.AccessReviewStatus {
	deciding := v.Deciding()
	asked := &deciding.Action
	subject := policy.UserIn(v.RunAs.Caller, asked.Namespace)
	status := v1.AccessReviewStatus{
		Allowed:    v.Allowed,
		Reason:     deciding.Reason(),
		Allowances: policy.Allowances(subject, asked.Attributes()),
	}
	if asked.Verb != v.Request.Action.Verb {
		status.Notes = append(status.Notes, fmt.Sprintf("a stream needs the verb %q as well", asked.Verb))
	}
	if !v.Allowed && len(status.Allowances) == 0 {
		status.Missing = new(ruleFor(asked.Action, asked.Verb))
		status.Notes = append(status.Notes, policy.NearMisses(subject, *asked.Attributes())...)
	}
	if v.Allowed && v.Waits() {
		status.Notes = append(status.Notes, v.WhyWaiting())
	}
	if v.View == access.Redacted {
		status.Notes = append(status.Notes, v.Must.Redact.Reason())
	}
	if v.WithholdsContent() {
		status.Notes = append(status.Notes,
			"the reply leaves out the object's content, which may not be read: "+v.Must.Read.Deciding().Reason())
	}
	for _, rule := range v.Trials() {
		status.Notes = append(status.Notes,
			fmt.Sprintf("the deny rule %q would refuse it, but is in the mode %s", rule.Name, rule.Spec.Mode))
	}
	return status
}
