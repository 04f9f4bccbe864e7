// Package sshlogin gets a token by signing a gateway's challenge with an SSH key.
//
// It trusts ssh-agent, the user's key files, and the gateway only as far as its verified
// address: that address is part of what is signed. A private key never leaves the process,
// and is never quoted.
package sshlogin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"golang.org/x/crypto/ssh"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

// LogIn tries each key until the gateway knows one. gateway must present no credential.
func LogIn(ctx context.Context, gateway *client.Client, keys *Keys, request client.TokenRequest) (*v1.AccessToken, error) {
	var passedOver []string
	for _, key := range keys.candidates {
		// First, since it may ask for a passphrase, and a challenge does not last.
		signer, err := key()
		if err != nil {
			passedOver = append(passedOver, err.Error())
			continue
		}
		challenge, err := gateway.Challenge(ctx)
		if err != nil {
			return nil, err
		}
		fingerprint := ssh.FingerprintSHA256(signer.PublicKey())
		proof, err := sshkey.Prove(signer, gateway.Address(), challenge)
		if err != nil {
			passedOver = append(passedOver, fmt.Sprintf("the key %s did not sign: %v", fingerprint, err))
			continue
		}
		presenting, err := gateway.WithBearer(proof)
		if err != nil {
			return nil, err
		}
		token, err := presenting.CreateToken(ctx, request)
		if !apierrors.IsUnauthorized(err) || !strings.HasPrefix(err.Error(), identity.UnknownSSHKey) {
			return token, err
		}
		passedOver = append(passedOver, err.Error())
	}
	return nil, errors.New("no key logs in; `gatehouse sshkey add` adds one:\n  " + strings.Join(passedOver, "\n  "))
}
