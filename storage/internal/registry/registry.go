// Package registry defines the resources of the own API on k8s.io/apiserver's
// generic registry: what is valid, what more than RBAC a write needs, and how
// each is shown.
//
// It trusts that the caller in a request's context is authenticated, and that the
// chain has authorized the request's verb. Every further check fails closed, and
// no object that holds a gateway token is stored.
package registry

import (
	"context"
	"errors"
	"fmt"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/trial"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// The names of the resources, which are their folders in etcd too.
const (
	UsersResource       = "users"
	TokensResource      = "accesstokens"
	RevocationsResource = "certificaterevocations"
	DenyRulesResource   = "denyrules"
	SSHKeysResource     = "sshkeys"

	GrantsResource        = "grants"
	GrantPoliciesResource = "grantpolicies"
	ApprovalsResource     = "approvals"
	PasskeysResource      = "passkeys"
	ClustersResource      = "clusters"
	FleetBindingsResource = "fleetbindings"
	// RecordingsFolder holds all that is stored of recordings.
	RecordingsFolder          = "recordings"
	CertificatesResource      = "certificates"
	AdmissionPoliciesResource = "admissionpolicies"
)

// Policy is the gateway's own RBAC policy.
type Policy interface {
	Allows(caller *identity.Caller, request *authorizer.AttributesRecord) (bool, error)
	Rules(u user.Info, namespace string) ([]rbacv1.PolicyRule, error)
}

// Options is what the resources need.
type Options struct {
	Client *etcd.Client
	Policy Policy
	CA     func() *pki.CA
	// UserWritten may be nil.
	UserWritten func(ctx context.Context, user, old *v1.User)
	// MaxTTL is the longest life of a credential.
	MaxTTL time.Duration
	// The rest are as in package storage.
	LoginLimits func() (maxAge, confirmWithin time.Duration)
	Clusters    func() []string
	// ClusterDirectory may be nil.
	ClusterDirectory *clusterid.Directory
	MayServe         func(group, resource string) bool
	// ClusterScoped is true only if a resource is known to lie outside namespaces.
	ClusterScoped   func(group, resource string) bool
	ShedRule        func(was, wouldBe *user.DefaultInfo) string
	CheckExpression func(string) error
	PoliciesOff     bool
	RuleWarnings    func(context.Context, runtime.Object) []string
	Written         func(etcd.Write)
	Revoked         func(fingerprint string) bool
}

// Registry holds the resources.
type Registry struct {
	Scheme *runtime.Scheme
	// Resources is keyed by API group, then by resource.
	Resources map[string]map[string]rest.Storage

	options       Options
	users         *store[*v1.User]
	tokens        *tokens
	sshKeys       *sshKeys
	certificates  *store[*v1.Certificate]
	revocations   *store[*v1.CertificateRevocation]
	fleetBindings *store[*v1.FleetBinding]
	grantPolicies *store[*v1.GrantPolicy]
}

// New builds every resource.
func New(options Options) (*Registry, error) {
	scheme, err := newScheme()
	if err != nil {
		return nil, err
	}
	r := &Registry{Scheme: scheme, options: options}
	var errs [14]error
	var denyRules *store[*v1.DenyRule]
	var policies *store[*v1.AdmissionPolicy]
	var grants *store[*v1.Grant]
	var approvals *store[*v1.Approval]
	var passkeys *store[*v1.Passkey]
	var clusters *store[*v1.Cluster]
	var rbac map[string]rest.Storage
	r.users, errs[0] = newStore(r, r.userKind())
	r.tokens, errs[1] = newTokens(r)
	r.certificates, errs[2] = newStore(r, certificateKind())
	r.revocations, errs[3] = newStore(r, r.revocationKind())
	denyRules, errs[4] = newStore(r, r.denyRuleKind())
	rbac, errs[5] = newRBAC(r)
	policies, errs[6] = newStore(r, r.admissionPolicyKind())
	r.sshKeys, errs[7] = newSSHKeys(r)
	grants, errs[8] = newStore(r, r.grantKind())
	clusters, errs[9] = newStore(r, r.clusterKind())
	r.fleetBindings, errs[10] = newStore(r, r.fleetBindingKind())
	r.grantPolicies, errs[11] = newStore(r, r.grantPolicyKind())
	approvals, errs[12] = newStore(r, r.approvalKind())
	passkeys, errs[13] = newStore(r, r.passkeyKind())
	if err := errors.Join(errs[:]...); err != nil {
		return nil, err
	}
	r.users.AfterDelete, r.certificates.Decorator = r.afterUserDeleted, r.markRevoked
	r.Resources = map[string]map[string]rest.Storage{
		v1.GroupName: {
			UsersResource:                  users{r.users},
			UsersResource + "/certificate": certificates{r},
			CertificatesResource:           certificateRecords{r.certificates, r.certificates},
			RevocationsResource:            r.revocations,
			DenyRulesResource:              denyRules,
			AdmissionPoliciesResource:      policies,
			GrantsResource:                 grants,
			GrantPoliciesResource:          r.grantPolicies,
			ApprovalsResource:              approvals,
			PasskeysResource:               passkeys,
			ClustersResource:               Clusters{clusters, r},
			FleetBindingsResource:          r.fleetBindings,
			SSHKeysResource:                r.sshKeys,
			TokensResource:                 r.tokens,
		},
		rbacv1.GroupName: rbac,
	}
	return r, nil
}

// User reads a user from etcd; nil means that there is none, or that it is being
// deleted.
func (r *Registry) User(ctx context.Context, name string) (*v1.User, error) {
	if identity.IsEscaped(name) {
		return nil, nil // That is an object's name, and no user's.
	}
	u, err := r.users.live(ctx, identity.ObjectName(name))
	return WithUserName(u), err
}

// Token is as User, for a token's record.
func (r *Registry) Token(ctx context.Context, name string) (*v1.AccessToken, error) {
	return r.tokens.all.live(ctx, name)
}

func ownResource(resource string) schema.GroupResource {
	return schema.GroupResource{Group: v1.GroupName, Resource: resource}
}

func callerOf(ctx context.Context) (*identity.Caller, error) {
	caller, ok := identity.FromContext(ctx)
	if !ok {
		return nil, apierrors.NewInternalError(errors.New("the request has no caller"))
	}
	return caller, nil
}

// right is something that a caller may or may not do.
type right struct {
	verb            string
	resource        schema.GroupResource
	namespace, name string
}

// explainingPolicy is a Policy that also knows the deny rules that take a right away, and those on trial that would.
type explainingPolicy interface {
	Objection(caller *identity.Caller, request *authorizer.AttributesRecord) string
	Trials(caller *identity.Caller, request *authorizer.AttributesRecord) []*v1.DenyRule
}

// holdsOr lets a caller pass who has a right, and any other whom fallback lets pass. If only a deny
// rule's being on trial lets the caller pass, that is reported.
func (r *Registry) holdsOr(ctx context.Context, right right, fallback func() error) error {
	return r.allowedOr(ctx, &authorizer.AttributesRecord{
		ResourceRequest: true, Verb: right.verb,
		APIGroup: right.resource.Group, Resource: right.resource.Resource, Namespace: right.namespace, Name: right.name,
	}, fallback)
}

// allowedOr is holdsOr for any request, whose User it fills in.
func (r *Registry) allowedOr(ctx context.Context, request *authorizer.AttributesRecord, fallback func() error) error {
	caller, err := callerOf(ctx)
	if err != nil {
		return err
	}
	request.User = caller.User
	policy, explains := r.options.Policy.(explainingPolicy)
	if allowed, err := r.options.Policy.Allows(caller, request); err != nil {
		return apierrors.NewServiceUnavailable(err.Error())
	} else if !allowed {
		err = fallback()
		if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && explains && apierrors.IsForbidden(err) {
			refusal.ErrStatus.Message += policy.Objection(caller, request)
		}
		return err
	}
	if explains {
		if trials := policy.Trials(caller, request); len(trials) > 0 && fallback() != nil {
			trial.Report(ctx, trials)
		}
	}
	return nil
}

// require refuses a caller who lacks a right; action says what it was needed for.
func (r *Registry) require(ctx context.Context, right right, action string) error {
	return r.holdsOr(ctx, right, func() error {
		caller, _ := identity.FromContext(ctx)
		return apierrors.NewForbidden(right.resource, right.name, fmt.Errorf(
			"%s needs the verb %q on resource %q in API group %q at the gateway, which user %q lacks or is limited from",
			action, right.verb, right.resource.Resource, right.resource.Group, caller.User.Name))
	})
}

// byComponent reports whether a request is the gateway's own.
func byComponent(ctx context.Context) bool {
	caller, ok := identity.FromContext(ctx)
	return ok && caller.Credential.Kind == identity.Loopback
}
