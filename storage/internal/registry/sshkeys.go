package registry

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/validation"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

const (
	// sshKeysByHash holds a copy of each key under its hash, which makes it the only one.
	sshKeysByHash = "sshkeys-by-hash"

	// These bound what any user can put into etcd.
	maxOwnKeys, maxKeyBytes = 20, 16 << 10
	// maxDroppedGroupBytes has room for 3,000 groups that are named by GUIDs.
	maxDroppedGroupBytes = 128 << 10
)

func (r *Registry) sshKeyKind() kind[*v1.SSHKey] {
	comment := func(k *v1.SSHKey) string {
		key, _ := sshkey.Parse(k.Spec.PublicKey)
		return listCell(key.Comment)
	}
	return kind[*v1.SSHKey]{
		name:       v1.GroupVersion().WithKind("SSHKey").GroupKind(),
		resource:   SSHKeysResource,
		newObject:  func() *v1.SSHKey { return &v1.SSHKey{} },
		newList:    func() runtime.Object { return &v1.SSHKeyList{} },
		prepare:    describeSSHKey,
		validate:   validateSSHKey,
		authorize:  r.authorizeSSHKey,
		attributes: sshKeyAttributes,
		copyKey:    sshKeyCopyKey,
		uniqueCopy: true,
		table: table[*v1.SSHKey]{
			{name: "User", description: "Whom it logs in as.", cell: func(k *v1.SSHKey) string { return k.Spec.User }},
			{name: "Fingerprint", description: "As ssh-keygen prints it.", cell: func(k *v1.SSHKey) string { return k.Status.Fingerprint }},
			{
				name:        "MD5",
				description: "As older programs and clouds show it.",
				cell:        func(k *v1.SSHKey) string { return k.Status.FingerprintMD5 },
			},
			{name: "Comment", description: "The key's own.", cell: comment},
			{name: "Added By", description: "Who added it.", wide: true, cell: func(k *v1.SSHKey) string { return k.Status.AddedBy }},
		},
	}
}

func sshKeyAttributes(obj runtime.Object) (labels.Set, fields.Set, error) {
	k := as[*v1.SSHKey](obj)
	return k.Labels, fields.Set{"metadata.name": k.Name, userField: k.Spec.User, userUIDField: string(k.Status.UserUID)}, nil
}

func describeSSHKey(k, old *v1.SSHKey) {
	k.Status = v1.SSHKeyStatus{}
	if old != nil {
		k.Status = old.Status
		k.Spec.User = cmp.Or(k.Spec.User, old.Spec.User)
	}
	if key, err := sshkey.Parse(k.Spec.PublicKey); err == nil {
		k.Spec.PublicKey, k.Status.Fingerprint, k.Status.FingerprintMD5 = key.String(), key.Fingerprint(), key.MD5()
	}
}

func validateSSHKey(k, old *v1.SSHKey) (errs field.ErrorList) {
	metadata, publicKey := field.NewPath("metadata"), field.NewPath("spec", "publicKey")
	// The value is left out, since it may be a private key.
	if _, err := sshkey.Parse(k.Spec.PublicKey); err != nil {
		return field.ErrorList{field.Invalid(publicKey, field.OmitValueType{}, err.Error())}
	}
	if !regexp.MustCompile(`^` + sshkey.NamePattern + `$`).MatchString(k.Name) {
		errs = append(errs, field.Invalid(metadata.Child("name"), k.Name, "must match "+sshkey.NamePattern))
	}
	if old != nil {
		errs = append(errs, validation.ValidateImmutableField(k.Spec.User, old.Spec.User, field.NewPath("spec", "user"))...)
		if k.Status.Fingerprint != old.Status.Fingerprint {
			errs = append(errs, field.Forbidden(publicKey, "the fingerprint is immutable; delete this key, and add the other"))
		}
	}
	if len(k.Finalizers) > 0 {
		errs = append(errs, field.Forbidden(metadata.Child("finalizers"), "nothing may delay a key's deletion"))
	}
	// The origin has a limit of its own.
	written := *k
	written.Status.Origin = nil
	if encoded, err := json.Marshal(written); err != nil || len(encoded) > maxKeyBytes {
		errs = append(errs, field.TooLong(metadata, "", maxKeyBytes))
	} else if sshkey.LooksPrivate(string(encoded)) {
		errs = append(errs, field.Forbidden(metadata, "the object holds a private key, which is never stored; take it out"))
	}
	return errs
}

// authorizeSSHKey treats adding a key as issuing a credential, and one without an end.
func (r *Registry) authorizeSSHKey(ctx context.Context, k, old *v1.SSHKey) error {
	if old != nil {
		return nil
	}
	caller, err := callerOf(ctx)
	if err != nil {
		return err
	}
	k.Spec.User = cmp.Or(k.Spec.User, caller.User.Name)
	var owner *v1.User
	err = r.holdsOr(ctx, issueFor(k.Spec.User), func() (err error) {
		owner, err = r.ownerOfNewKey(ctx, k, caller, false)
		return err
	})
	if err == nil && owner == nil {
		owner, err = r.ownerOfNewKey(ctx, k, caller, true)
	}
	if err != nil {
		return err
	}
	if k.Status.Origin, err = r.originOfNewKey(ctx, caller, owner); err != nil {
		return err
	}
	k.Status.UserUID, k.Status.AddedBy = owner.UID, caller.Real().Name
	auditnote.Add(ctx, auditnote.Issued, k.Status.Fingerprint)
	auditnote.Add(ctx, auditnote.IssuedFor, owner.Name)
	return nil
}

// originOfNewKey returns what a key must keep of the credential that adds it, or nil if there is nothing.
func (r *Registry) originOfNewKey(ctx context.Context, caller *identity.Caller, owner *v1.User) (*v1.SSHKeyOrigin, error) {
	if err := r.checkShedsNoRule(caller, owner); err != nil {
		return nil, err
	}
	from, err := r.lineageOf(ctx, caller.Credential)
	if err != nil {
		return nil, err
	}
	issuers, err := from.issuerChainFor(owner.Name, caller)
	dropped := droppedGroups(caller, owner)
	switch {
	case err != nil || len(issuers)+len(dropped) == 0:
		return nil, err
	case len(strings.Join(dropped, "")) > maxDroppedGroupBytes:
		return nil, apierrors.NewForbidden(ownResource(UsersResource), owner.Name, fmt.Errorf(
			"the groups that this credential has and the User lacks take more than the %d bytes that a key can keep; "+
				"ask an administrator to add the key", maxDroppedGroupBytes))
	}
	return &v1.SSHKeyOrigin{IssuerChain: issuers, DroppedGroups: dropped}, nil
}

// ownerOfNewKey returns a key's User if the caller may add the key, and otherwise nil and why not.
// issues says whether the caller has the verb "issue" on that user.
func (r *Registry) ownerOfNewKey(ctx context.Context, k *v1.SSHKey, caller *identity.Caller, issues bool) (*v1.User, error) {
	forbidden := func(why error) error { return apierrors.NewForbidden(ownResource(SSHKeysResource), k.Name, why) }
	switch {
	case caller.Credential.Limited():
		return nil, forbidden(errors.New("a key has no scopes, so it would be wider than the token that asks"))
	case fromSSHLogin(caller.Credential) && caller.Real().Name == k.Spec.User:
		return nil, forbidden(errors.New("an SSH login cannot add a key for its own user, which would outlive the deletion of the first; " +
			"use another credential"))
	case !issues && loggedInAs(caller, k.Spec.User) && time.Since(caller.Credential.SignedOn) > identity.FreshSignOn:
		return nil, forbidden(fmt.Errorf("adding a key needs a sign-on within the last %s, by the provider's auth_time; "+
			"run `gatehouse login --fresh` first", identity.FreshSignOn))
	case loggedInAs(caller, k.Spec.User):
	case !issues && signedOnAs(caller, k.Spec.User) && caller.Credential.SignedOn.IsZero():
		return nil, forbidden(errors.New("the ID token has no auth_time, so it may be a silent refresh; " +
			"have the client ask for max_age, or ask an administrator"))
	case !issues && (!signedOnAs(caller, k.Spec.User) || time.Since(caller.Credential.SignedOn) > identity.FreshSignOn):
		return nil, forbidden(
			fmt.Errorf(`user %q may not add a key for %q: that needs the verb "issue" on that user, as an administrator has, `+
				"or that user's own single sign-on of the last %s", caller.User.Name, k.Spec.User, identity.FreshSignOn))
	}
	owner, err := r.issuableUser(ctx, k.Spec.User)
	if err == nil {
		err = r.checkOnlyRecord(ctx, k, owner, issues)
	}
	if err == nil && !issues {
		err = r.checkOwnKey(ctx, k, owner, caller, forbidden)
	}
	if err != nil {
		return nil, err
	}
	return owner, nil
}

func fromSSHLogin(c identity.Credential) bool {
	return slices.ContainsFunc(c.DerivedFrom, func(id string) bool { return strings.HasPrefix(id, string(identity.SSHKey)+":") })
}

// loggedInAs is true of a login at the provider, and not of what was made with one.
func loggedInAs(caller *identity.Caller, user string) bool {
	return caller.Credential.Login && caller.Credential.Series != "" && caller.Impersonator == nil && caller.User.Name == user
}

func signedOnAs(caller *identity.Caller, user string) bool {
	return caller.Credential.Kind == identity.IDToken && caller.Impersonator == nil && caller.User.Name == user
}

// checkOnlyRecord says why the store would refuse a second record of a key. Who has it is
// told only to whoever may issue.
func (r *Registry) checkOnlyRecord(ctx context.Context, k *v1.SSHKey, owner *v1.User, issues bool) error {
	hash, _ := sshkey.HashOf(k.Status.Fingerprint)
	switch there, err := r.SSHKeyByHash(ctx, hash); {
	case there == nil:
		return err
	case there.Status.UserUID == owner.UID:
		return apierrors.NewAlreadyExists(ownResource(SSHKeysResource), there.Name)
	case there.Spec.User == owner.Name:
		return apierrors.NewConflict(ownResource(SSHKeysResource), k.Name,
			fmt.Errorf("this key is still %s, of a deleted user of that name; an administrator can delete that", there.Name))
	case issues:
		return apierrors.NewConflict(ownResource(SSHKeysResource), k.Name,
			fmt.Errorf("a key has one owner, and this one is %s of user %q", there.Name, there.Spec.User))
	}
	return apierrors.NewConflict(ownResource(SSHKeysResource), k.Name, errors.New("a key has one owner, and this one is another user's"))
}

// checkOwnKey keeps a sign-on from gaining by a key: an issuer's user may only share a User's name.
func (r *Registry) checkOwnKey(
	ctx context.Context, k *v1.SSHKey, owner *v1.User, caller *identity.Caller, forbidden func(error) error,
) error {
	for _, group := range owner.AllGroups() {
		if !slices.Contains(caller.User.Groups, group) {
			return forbidden(fmt.Errorf("the key would log in with the group %q, which this sign-on lacks; ask an administrator to add it",
				group))
		}
	}
	if prefix := sshkey.NamePrefix(owner.Name); !strings.HasPrefix(k.Name, prefix) {
		return forbidden(fmt.Errorf("the name of one's own key must begin with %q, so that it cannot pass for another's", prefix))
	}
	own, err := r.sshKeys.all.List(ctx,
		&internalversion.ListOptions{FieldSelector: fields.OneTermEqualSelector(userUIDField, string(owner.UID))})
	if err == nil && len(as[*v1.SSHKeyList](own).Items) >= maxOwnKeys {
		return forbidden(fmt.Errorf("user %q already has %d keys, the most that self-service allows; delete some", owner.Name, maxOwnKeys))
	}
	return err
}

// SSHKey reads a key from etcd; nil means that there is none.
func (r *Registry) SSHKey(ctx context.Context, name string) (*v1.SSHKey, error) {
	return r.sshKeys.all.live(ctx, name)
}

// SSHKeyByHash is SSHKey by the key's SHA-256 in hex.
func (r *Registry) SSHKeyByHash(ctx context.Context, hash string) (key *v1.SSHKey, _ error) {
	value, err := r.options.Client.Read(ctx, sshKeysByHash+"/"+hash)
	if err == nil && value != nil {
		err = json.Unmarshal(value, &key)
	}
	return key, err
}

func sshKeyCopyKey(value []byte) (string, error) {
	var k v1.SSHKey
	if err := json.Unmarshal(value, &k); err != nil {
		return "", err
	}
	hash, err := sshkey.HashOf(k.Status.Fingerprint)
	return sshKeysByHash + "/" + hash, err
}
