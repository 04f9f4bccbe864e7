package registry

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
)

// sshKeys is the resource sshkeys. As with tokens, a caller whose verb holds only on
// sshkeys/self sees no key but their own.
type sshKeys struct {
	rest.TableConvertor
	all *store[*v1.SSHKey]
}

func newSSHKeys(r *Registry) (*sshKeys, error) {
	k := r.sshKeyKind()
	all, err := newStore(r, k)
	return &sshKeys{k.table, all}, err
}

func (s *sshKeys) New() runtime.Object     { return s.all.New() }
func (s *sshKeys) NewList() runtime.Object { return s.all.NewList() }
func (*sshKeys) Destroy()                  {}
func (*sshKeys) NamespaceScoped() bool     { return false }
func (*sshKeys) GetSingularName() string   { return "sshkey" }

func (s *sshKeys) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	k := as[*v1.SSHKey](obj)
	caller, err := callerOf(ctx)
	if err != nil {
		return nil, err
	}
	k.Spec.User = cmp.Or(k.Spec.User, caller.User.Name)
	if key, err := sshkey.Parse(k.Spec.PublicKey); err == nil && k.Name+k.GenerateName == "" {
		k.Name = sshkey.NamePrefix(k.Spec.User) + key.Hash()[:12]
	}
	selfservice.CheckedByHandler(ctx) // See authorizeSSHKey.
	return s.all.Create(ctx, k, admit, options)
}

// visible selects the keys on which the request's verb may be used.
func (s *sshKeys) visible(ctx context.Context) (fields.Selector, error) {
	info, ok := request.RequestInfoFrom(ctx)
	if !ok {
		return nil, errors.New("a request for keys has no verb")
	}
	caller, err := callerOf(ctx)
	if err != nil || !selfservice.OnlyOwn(ctx) {
		return fields.Everything(), err
	}
	// Whoever could add a key can see it, and take it away.
	if signedOnAs(caller, caller.User.Name) {
		return fields.OneTermEqualSelector(userField, caller.User.Name), nil
	}
	if uid, hasUser := caller.Self(); hasUser {
		return fields.OneTermEqualSelector(userUIDField, string(uid)), nil
	}
	return nil, apierrors.NewForbidden(ownResource(SSHKeysResource), info.Name, fmt.Errorf(
		"user %q may %s only their own keys, which needs a sign-on, or a token or certificate that the gateway issued, without --as",
		caller.User.Name, info.Verb))
}

// Get shows someone else's key as one that does not exist.
func (s *sshKeys) Get(ctx context.Context, name string, options *metav1.GetOptions) (runtime.Object, error) {
	visible, err := s.visible(ctx)
	if err != nil {
		return nil, err
	}
	found, err := s.all.Get(ctx, name, options)
	if err != nil {
		return nil, err
	}
	return found, hideUnless(visible, found)
}

func hideUnless(visible fields.Selector, key runtime.Object) error {
	if _, attributes, _ := sshKeyAttributes(key); !visible.Matches(attributes) {
		return apierrors.NewNotFound(ownResource(SSHKeysResource), attributes["metadata.name"])
	}
	return nil
}

func (s *sshKeys) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, admitNew rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	if visible, err := s.visible(ctx); err != nil {
		return nil, false, err
	} else if !visible.Empty() {
		return nil, false, apierrors.NewForbidden(ownResource(SSHKeysResource), name,
			errors.New("self-service changes no key; delete it, and add it again"))
	}
	return s.all.Update(ctx, name, update, admitNew, admit, mayCreate, options)
}

func (s *sshKeys) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	visible, err := s.visible(ctx)
	if err != nil {
		return nil, false, err
	}
	// On the very version that is deleted, since a name can pass to another's key.
	return s.all.Delete(ctx, name, func(ctx context.Context, key runtime.Object) error {
		err := hideUnless(visible, key)
		if err == nil {
			err = admit(ctx, key)
		}
		if err == nil && !dryrun.IsDryRun(options.DryRun) {
			auditnote.Add(ctx, auditnote.Revoked, as[*v1.SSHKey](key).Status.Fingerprint)
		}
		return err
	}, options)
}

func (s *sshKeys) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	visible, err := s.visible(ctx)
	if err != nil {
		return nil, err
	}
	return s.all.List(ctx, narrowedTo(visible, options))
}

func (s *sshKeys) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	visible, err := s.visible(ctx)
	if err != nil {
		return nil, err
	}
	return s.all.Watch(ctx, narrowedTo(visible, options))
}
