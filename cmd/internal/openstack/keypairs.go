package openstack

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/gophercloud/gophercloud/v2"
	"github.com/gophercloud/gophercloud/v2/openstack/compute/v2/keypairs"
	"golang.org/x/crypto/ssh"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// PairName maps a key's name to one that every version of Nova takes.
func PairName(key string) string { return strings.NewReplacer(".", "-", ":", "_").Replace(key) }

// Plan compares keys with the key pairs of the user who has signed in.
func Plan(ctx context.Context, compute *gophercloud.ServiceClient, keys []v1.SSHKey) (*reconcile.Plan, error) {
	plan, claimed := &reconcile.Plan{}, map[string]string{}
	for _, record := range keys {
		name, item := PairName(record.Name), "key "+record.Name
		// Nova's database does not tell capitals from small letters.
		if other, taken := claimed[strings.ToLower(name)]; taken {
			plan.Refuse(item, fmt.Errorf("its name collides with that of the key %s: both become the key pair %s", other, name))
			continue
		}
		claimed[strings.ToLower(name)] = record.Name
		key, err := sshkey.Parse(record.Spec.PublicKey)
		if err != nil {
			plan.Refuse(item, err)
			continue
		}
		there, err := keypairs.Get(ctx, compute, name, nil).Extract()
		absent := gophercloud.ResponseCodeIs(err, http.StatusNotFound)
		if !absent && (err != nil || there == nil) {
			return nil, fmt.Errorf("cannot read the key pair %s: %w", name, cmp.Or(err, errNoKeyPair))
		}
		if !absent {
			if _, err := reconcile.Compare(fingerprints(there, key)); err != nil {
				plan.Refuse(item, fmt.Errorf("the key pair %s is another key, and is never overwritten: %w", name, err))
				continue
			}
		}
		plan.Add(item, name, !absent, nil, func(ctx context.Context) (reconcile.Undo, error) {
			// Without its comment, which older Novas refuse unless it is ASCII.
			err := keypairs.Create(ctx, compute, keypairs.CreateOpts{
				Name: name, PublicKey: sshkey.Key{PublicKey: key.PublicKey}.String(),
			}).Err
			if strings.HasPrefix(key.Type(), "sk-") && gophercloud.ResponseCodeIs(err, http.StatusBadRequest) {
				return nil, fmt.Errorf("this Nova refuses security keys: %w", reconcile.ErrUnsupported)
			}
			return func(ctx context.Context) error { return keypairs.Delete(ctx, compute, name, nil).ExtractErr() }, err
		})
	}
	return plan, plan.Err()
}

var errNoKeyPair = errors.New("the answer holds no key pair")

// fingerprints compares by SHA-256 where Nova shows the key, and only otherwise by its own MD5.
func fingerprints(there *keypairs.KeyPair, key sshkey.Key) reconcile.Field {
	f := reconcile.Field{Name: "the fingerprint", Found: "MD5:" + there.Fingerprint, Wanted: key.MD5(), Immutable: true}
	if public, _, _, _, err := ssh.ParseAuthorizedKey([]byte(there.PublicKey)); err == nil {
		f.Found, f.Wanted = ssh.FingerprintSHA256(public), key.Fingerprint()
	}
	return f
}
