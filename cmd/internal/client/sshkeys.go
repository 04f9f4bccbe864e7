package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	authenticationclient "k8s.io/client-go/kubernetes/typed/authentication/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

const sshKeys = "sshkeys"

// SSHKeys is one user's keys, or with no user all that the caller may see.
func SSHKeys(user string) Collection { return byField(sshKeys, "spec.user", user) }

// AddSSHKey returns the key's record, and whether it had been there before. The name and the
// user may be empty.
func (c *Client) AddSSHKey(ctx context.Context, name, user string, key sshkey.Key) (_ *v1.SSHKey, already bool, _ error) {
	record := &v1.SSHKey{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.SSHKeySpec{User: user, PublicKey: key.String()}}
	err := do(ctx, c.rest.Post().Resource(sshKeys).Body(record), record)
	status := (*apierrors.StatusError)(nil)
	if !apierrors.IsAlreadyExists(err) || !errors.As(err, &status) || status.ErrStatus.Details == nil {
		return record, false, err
	}
	// The gateway names the record that is in the way: this key's, or that of the name.
	there := status.ErrStatus.Details.Name
	switch lookErr := do(ctx, c.rest.Get().Resource(sshKeys).Name(there), record); {
	case lookErr != nil:
		return nil, false, err
	case record.Status.Fingerprint != key.Fingerprint():
		return nil, false, fmt.Errorf("%s is another key, %s, and a key's fingerprint is immutable; "+
			"choose another name, or delete that key", there, record.Status.Fingerprint)
	case name != "" && name != there:
		return nil, false, fmt.Errorf("this key is there as %s, and a key's name is immutable; to rename it, delete it first", there)
	}
	return record, true, nil
}

// FindSSHKeys returns the keys that are given by name or by fingerprint, and all of some users'.
func (c *Client) FindSSHKeys(ctx context.Context, which, users []string) (found []v1.SSHKey, _ error) {
	list, err := c.List(ctx, SSHKeys(""))
	if err != nil {
		return nil, err
	}
	all := make([]v1.SSHKey, len(list.Items))
	for i, item := range list.Items {
		if err := json.Unmarshal(item, &all[i]); err != nil {
			return nil, err
		}
	}
	take := func(matches func(v1.SSHKey) bool) (some bool) {
		for _, key := range all {
			if !matches(key) {
				continue
			}
			some = true
			if !slices.ContainsFunc(found, func(taken v1.SSHKey) bool { return taken.Name == key.Name }) {
				found = append(found, key)
			}
		}
		return some
	}
	for _, one := range which {
		if sshkey.LooksPrivate(one) {
			return nil, sshkey.ErrPrivate
		}
		if !take(func(k v1.SSHKey) bool { return k.Name == one || k.Status.Fingerprint == strings.TrimRight(one, "=") }) {
			return nil, fmt.Errorf("you see no key with the name or the SHA-256 fingerprint %.100q; "+
				"`gatehouse sshkey list` shows them", one)
		}
	}
	for _, user := range users {
		if !take(func(k v1.SSHKey) bool { return k.Spec.User == user }) {
			return nil, fmt.Errorf("you see no key of user %q", user)
		}
	}
	if len(which) == 1 && len(users) == 0 && len(found) > 1 {
		return nil, fmt.Errorf("%q is the name of one key and the fingerprint of another; give the other's name", which[0])
	}
	return found, nil
}

// CheckOwners refuses keys that no longer log in: those of disabled and of deleted users.
func (c *Client) CheckOwners(ctx context.Context, keys []v1.SSHKey) error {
	for _, key := range keys {
		var owner v1.User
		err := do(ctx, c.rest.Get().Resource(users).Name(identity.ObjectName(key.Spec.User)), &owner)
		if apierrors.IsForbidden(err) && c.isUser(ctx, key.Status.UserUID) {
			continue
		}
		switch {
		case err != nil && !apierrors.IsNotFound(err):
			return fmt.Errorf("cannot tell whether the owner of %s is still a user; "+
				"for your own key, use a token such as `gatehouse login --ssh` gives: %w", key.Name, err)
		case owner.UID != key.Status.UserUID:
			return fmt.Errorf("%s is of a user %q who has been deleted; delete the key too", key.Name, key.Spec.User)
		case owner.Spec.Disabled:
			return fmt.Errorf("%s is of the user %q, who is disabled", key.Name, key.Spec.User)
		}
	}
	return nil
}

// isUser reports whether the caller is that User, who is then neither disabled nor deleted.
func (c *Client) isUser(ctx context.Context, uid types.UID) bool {
	reviews, err := authenticationclient.NewForConfig(c.ownConfig())
	if err != nil {
		return false
	}
	self, err := reviews.SelfSubjectReviews().Create(ctx, &authenticationv1.SelfSubjectReview{}, metav1.CreateOptions{})
	return err == nil && self.Status.UserInfo.UID == string(uid)
}

// DeleteSSHKey deletes that very record.
func (c *Client) DeleteSSHKey(ctx context.Context, key *v1.SSHKey) error {
	return do(ctx, c.rest.Delete().Resource(sshKeys).Name(key.Name).Body(metav1.NewPreconditionDeleteOptions(string(key.UID))), nil)
}
