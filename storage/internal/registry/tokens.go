package registry

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// maxOwnTokens is where self-service stops, so that no user can fill the store.
const maxOwnTokens = 500

// tokens is the resource accesstokens. A caller whose verb holds only on
// accesstokens/self reaches it too, and sees no token but their own. The stores
// are not embedded, so that no method escapes that narrowing.
type tokens struct {
	rest.TableConvertor
	registry    *Registry
	all, byUser *store[*v1.AccessToken]
	// counting, picked by a user's hash, holds from counting their tokens to adding one.
	counting [64]sync.Mutex
	// revoked tells a token that was revoked from one that never existed.
	revoked etcd.Recent
}

func newTokens(r *Registry) (*tokens, error) {
	k := r.tokenKind()
	all, err := newStore(r, k)
	if err != nil {
		return nil, err
	}
	k.groupedIn = tokensByUser
	byUser, err := newStore(r, k)
	return &tokens{
		TableConvertor: k.table,
		registry:       r,
		all:            all,
		byUser:         byUser,
		revoked:        etcd.Recent{Client: r.options.Client, Folder: RevokedTokensFolder},
	}, err
}

func (t *tokens) New() runtime.Object     { return t.all.New() }
func (t *tokens) NewList() runtime.Object { return t.all.NewList() }
func (*tokens) Destroy()                  {}
func (*tokens) NamespaceScoped() bool     { return false }
func (*tokens) GetSingularName() string   { return "accesstoken" }
func (*tokens) ShortNames() []string      { return []string{"token", "tokens"} }

func (t *tokens) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	record, kind := as[*v1.AccessToken](obj).DeepCopy(), tokenGroupKind()
	if record.Name != "" {
		return nil, apierrors.NewInvalid(kind, identity.Redact(record.Name),
			field.ErrorList{field.Forbidden(field.NewPath("metadata", "name"),
				"the gateway names a token by its hash; leave the name out, and use kubectl create or gatehouse token create")})
	}
	caller, err := callerOf(ctx)
	if err != nil {
		return nil, err
	}
	record.Spec.User = cmp.Or(record.Spec.User, caller.User.Name)
	if record.Spec.Login && caller.Credential.Kind != identity.SSHKey {
		return nil, apierrors.NewInvalid(kind, "",
			field.ErrorList{field.Forbidden(field.NewPath("spec", "login"), "a login begins with `gatehouse login`")})
	}
	selfservice.CheckedByHandler(ctx)
	if _, hasUser := caller.Self(); record.Spec.Agent != "" && (!hasUser || record.Spec.User != caller.User.Name || record.Spec.Login) {
		return nil, apierrors.NewForbidden(ownResource(TokensResource), "", fmt.Errorf("user %q cannot own this agent: its owner must "+
			"ask for it, without --as, and with a credential that is bound to their User. Use one from `gatehouse login`, "+
			"or from `gatehouse token create --user NAME -o kubeconfig`", caller.Real().Name))
	}
	terms, err := t.registry.termsFor(ctx, kind, record.Spec.User, record.Spec.TTL, record.Spec.Login)
	if err != nil {
		return nil, err
	}
	if err := t.registry.limit(&record.Spec, caller.Credential); err != nil {
		return nil, err
	}
	if terms.selfService {
		defer t.lockUser(record.Spec.User)()
		if err := t.checkQuota(ctx, record.Spec.User, maxOwnTokens); err != nil {
			return nil, err
		}
	}
	secret, name := identity.NewToken()
	// Field managers would double the size of a record that few ever apply to.
	record.Name, record.GenerateName, record.ManagedFields = name, "", nil
	record.Spec.TTL = &metav1.Duration{Duration: terms.ttl}
	record.Status = v1.AccessTokenStatus{
		UserUID: terms.user.UID, ExpiresAt: metav1.NewTime(terms.expires),
		IssuedBy: terms.issuedBy, IssuerChain: terms.issuerChain, DerivedFrom: terms.derivedFrom,
	}
	t.registry.pinClusters(record, caller.Credential)
	created, err := t.all.Create(ctx, record, admit, options)
	if err == nil && !dryrun.IsDryRun(options.DryRun) {
		t.registry.warnOfRule(ctx, record)
		as[*v1.AccessToken](created).Status.Token = secret
		noteIssued(ctx, identity.Credential{Kind: identity.Token, Name: name}, terms.user.Name, terms.expires)
	}
	return created, err
}

// lockUser holds off others who count a user's tokens, until done is called.
func (t *tokens) lockUser(user string) (done func()) {
	lock := &t.counting[crc32.ChecksumIEEE([]byte(user))%uint32(len(t.counting))]
	lock.Lock()
	return lock.Unlock
}

func (t *tokens) checkQuota(ctx context.Context, user string, most int64) error {
	found, err := t.byUser.List(inFolderOf(ctx, user), &internalversion.ListOptions{Limit: 1})
	if err != nil {
		return err
	}
	if more := as[*v1.AccessTokenList](found).RemainingItemCount; more != nil && *more+1 >= most {
		return apierrors.NewForbidden(ownResource(TokensResource), "",
			fmt.Errorf("user %q already has %d tokens, the most that self-service allows; revoke some", user, most))
	}
	return nil
}

// visible selects the tokens that the request may reach. verb and name are for its refusal.
func (t *tokens) visible(ctx context.Context, verb, name string) (fields.Selector, error) {
	caller, err := callerOf(ctx)
	if err != nil || !selfservice.OnlyOwn(ctx) {
		return fields.Everything(), err
	}
	uid, hasUser := caller.Self()
	if !hasUser {
		return nil, apierrors.NewForbidden(ownResource(TokensResource), name, fmt.Errorf(
			"user %q may %s only their own tokens, which needs a token or certificate that the gateway issued for a User, without --as",
			caller.User.Name, verb))
	}
	return fields.AndSelectors(
		fields.OneTermEqualSelector(userField, caller.User.Name), fields.OneTermEqualSelector(userUIDField, string(uid))), nil
}

// one reads a token. Someone else's looks like one that does not exist.
func (t *tokens) one(ctx context.Context, verb, name string, options *metav1.GetOptions) (runtime.Object, error) {
	visible, err := t.visible(ctx, verb, name)
	if err != nil {
		return nil, err
	}
	found, err := t.all.Get(ctx, name, options)
	if err != nil {
		return nil, err
	}
	if _, attributes, _ := tokenAttributes(found); !visible.Matches(attributes) {
		return nil, apierrors.NewNotFound(ownResource(TokensResource), name)
	}
	return found, nil
}

func (t *tokens) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	return t.one(ctx, "get", name, options)
}

func (t *tokens) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, _ rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, _ bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	verb := "update"
	if info, ok := request.RequestInfoFrom(ctx); ok {
		verb = info.Verb
	}
	if _, err := t.one(ctx, verb, name, &metav1.GetOptions{}); err != nil {
		return nil, false, err
	}
	// A record of a chosen name would be a token of a chosen secret.
	neverCreate := func(context.Context, runtime.Object) error {
		return apierrors.NewNotFound(ownResource(TokensResource), name)
	}
	return t.all.Update(ctx, name, update, neverCreate, admit, false, options)
}

func (t *tokens) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	deleted, err := t.one(ctx, "delete", name, &metav1.GetOptions{})
	if err == nil {
		deleted, _, err = t.all.Delete(ctx, name, t.recordRevocation(admit, options), options)
	}
	if apierrors.IsNotFound(err) && identity.IsHash(name) {
		// Only if it is really gone: a deletion may have failed after it was noted.
		if again, lookErr := t.revoked.Has(ctx, name); lookErr != nil {
			err = lookErr
		} else if left, lookErr := t.all.live(ctx, name); again && left == nil && lookErr == nil {
			return &metav1.Status{Status: metav1.StatusSuccess, Message: "the token had already been revoked"}, true, nil
		}
	}
	return deleted, err == nil, err
}

// recordRevocation remembers each token, and names it in the audit event, as it is about to be deleted.
func (t *tokens) recordRevocation(admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) rest.ValidateObjectFunc {
	return func(ctx context.Context, obj runtime.Object) error {
		err := admit(ctx, obj)
		if err == nil && !dryrun.IsDryRun(options.DryRun) && !byComponent(ctx) {
			name := as[*v1.AccessToken](obj).Name
			auditnote.Add(ctx, auditnote.Revoked, identity.Credential{Kind: identity.Token, Name: name}.ID())
			_ = t.revoked.Add(ctx, name) // A full store must not stop a revocation.
			// The streams that a short-lived token has opened belong to its login.
			if login := as[*v1.AccessToken](obj).Status.Login; login != "" {
				return t.registry.Logins().End(ctx, login)
			}
		}
		return err
	}
}

// narrow limits a collection request to what the caller may see.
func (t *tokens) narrow(ctx context.Context, verb string, options *internalversion.ListOptions) (*internalversion.ListOptions, error) {
	var name string
	if info, ok := request.RequestInfoFrom(ctx); ok {
		name = info.Name
	}
	visible, err := t.visible(ctx, verb, name)
	if err != nil {
		return nil, err
	}
	return narrowedTo(visible, options), nil
}

func narrowedTo(visible fields.Selector, options *internalversion.ListOptions) *internalversion.ListOptions {
	narrowed := *cmp.Or(options, &internalversion.ListOptions{})
	if narrowed.FieldSelector != nil {
		// The caller's own name comes first, so it is the one that picks a folder.
		visible = fields.AndSelectors(visible, narrowed.FieldSelector)
	}
	narrowed.FieldSelector = visible
	return &narrowed
}

// inFolderOf points byUser at one user's tokens.
func inFolderOf(ctx context.Context, user string) context.Context {
	return request.WithNamespace(ctx, identity.ObjectName(user))
}

// source picks the index where a selector names one user.
func (t *tokens) source(ctx context.Context, selector fields.Selector) (context.Context, *store[*v1.AccessToken]) {
	if user, ok := selector.RequiresExactMatch(userField); ok && user != "" {
		return inFolderOf(ctx, user), t.byUser
	}
	return ctx, t.all
}

func (t *tokens) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	options, err := t.narrow(ctx, "list", options)
	if err != nil {
		return nil, err
	}
	ctx, source := t.source(ctx, options.FieldSelector)
	return source.List(ctx, options)
}

func (t *tokens) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	options, err := t.narrow(ctx, "watch", options)
	if err != nil {
		return nil, err
	}
	ctx, source := t.source(ctx, options.FieldSelector)
	return source.Watch(ctx, options)
}

func (t *tokens) DeleteCollection(ctx context.Context, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
	listOptions *internalversion.ListOptions,
) (runtime.Object, error) {
	listOptions, err := t.narrow(ctx, "deletecollection", listOptions)
	if err != nil {
		return nil, err
	}
	return t.all.DeleteCollection(ctx, t.recordRevocation(admit, options), options, listOptions)
}
