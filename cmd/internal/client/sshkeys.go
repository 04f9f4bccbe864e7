package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/sshkey"
)

const sshKeys = "sshkeys"

// SSHKeys is one user's keys, or with no user all that the caller may see.
func SSHKeys(user string) Collection { return selecting(sshKeys, "spec.user", user) }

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
		return nil, false, fmt.Errorf("%s is another key, %s, and a key's fingerprint is immutable; choose another name, or delete that key", there, record.Status.Fingerprint)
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
			if some = true; !slices.ContainsFunc(found, func(taken v1.SSHKey) bool { return taken.Name == key.Name }) {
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
			return nil, fmt.Errorf("you see no key with the name or the SHA-256 fingerprint %.100q; `gatehouse sshkey list` shows them", one)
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

// DeleteSSHKey deletes that very record.
func (c *Client) DeleteSSHKey(ctx context.Context, key *v1.SSHKey) error {
	return do(ctx, c.rest.Delete().Resource(sshKeys).Name(key.Name).Body(metav1.NewPreconditionDeleteOptions(string(key.UID))), nil)
}
