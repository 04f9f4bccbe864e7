// Package passkeys enrolls users' WebAuthn credentials, and checks touches of them.
//
// It trusts the WebAuthn library, and the store to say which challenges have been used. A challenge is sealed, names
// its user, its purpose and the credential that asked for it, and works once on any replica, for the console's exact
// origin. No bearer credential is enough to enroll a key, save a fresh sign-on for a user's very first.
package passkeys

import (
	"context"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/webauthn"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/explain"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// Resource is the name in the own API.
const Resource = "passkeys"

const (
	challengeLife = 5 * time.Minute
	// maxKeys is one user's, and maxTouches is the credentials that one key remembers.
	maxKeys, maxTouches = 20, 20
)

// Store is what passkeys need beside their own objects.
type Store interface {
	User(ctx context.Context, name string) (*v1.User, error)
	Token(ctx context.Context, name string) (*v1.AccessToken, error)
	Issuers(context.Context, identity.Credential) ([]v1.Principal, error)
	// Spend reports whether this is the first use of a name within a time, on any replica. Spent only looks.
	Spend(ctx context.Context, name string, remember time.Duration) (bool, error)
	Spent(ctx context.Context, name string) (bool, error)
}

// Service is the passkeys of one gateway.
type Service struct {
	*Index
	Keys   stored.Kind[*v1.Passkey]
	Store  Store
	Vault  stored.Vault
	Sealer seal.Sealer
	// Own is the gateway's own policy.
	Own *access.Policy
	// Format returns the store's.
	Format func() int
	// Count is told of each answer to a challenge.
	Count func(accepted bool)
}

// Resources returns what the own API serves.
func (s *Service) Resources() map[string]rest.Storage {
	reader := stored.Reader[*v1.Passkey]{
		Store: s.Keys.Store, Singular: "passkey", UserOf: func(k *v1.Passkey) string { return k.Spec.User }, Present: present,
	}
	return map[string]rest.Storage{
		Resource: resource{reader, s},
		"passkeychallenges": explain.Question("passkeychallenge",
			func() *v1.PasskeyChallenge { return &v1.PasskeyChallenge{} }, s.challenge),
		"passkeytouches": explain.Question("passkeytouch", func() *v1.PasskeyTouch { return &v1.PasskeyTouch{} }, s.touch),
		"passkeyinvitations": explain.Question("passkeyinvitation",
			func() *v1.PasskeyInvitation { return &v1.PasskeyInvitation{} }, s.invite),
	}
}

// ceremony is one caller's dealings with their authenticators. It is the library's User too.
type ceremony struct {
	*Service
	caller  *identity.Caller
	user    types.UID
	keys    []*v1.Passkey
	library *webauthn.WebAuthn
}

func (s *Service) begin(ctx context.Context) (*ceremony, error) {
	caller, err := stored.Caller(ctx)
	if err != nil {
		return nil, err
	}
	self, hasUser := caller.Self()
	if !hasUser || caller.Credential.Agent != "" {
		return nil, call.Forbidden("user %q cannot use passkeys with this credential: they need one that is bound to a User, "+
			"such as one from `gatehouse login`, and no --as or agent", caller.Real().Name)
	}
	if err := s.checkFormat(); err != nil {
		return nil, err
	}
	host, err := HostOf(s.ConsoleURL)
	if err != nil {
		return nil, call.Forbidden("%v", err)
	}
	library, err := webauthn.New(&webauthn.Config{
		RPID: host, RPDisplayName: "Gatehouse", RPOrigins: []string{s.ConsoleURL},
		// A second factor proves presence. A security key without a PIN will do.
		AuthenticatorSelection: protocol.AuthenticatorSelection{
			UserVerification: protocol.VerificationPreferred, ResidentKey: protocol.ResidentKeyRequirementPreferred,
		},
	})
	return &ceremony{Service: s, caller: caller, user: self, keys: s.usable(self), library: library}, err
}

// checkFormat refuses before an authenticator makes a key that could not be stored.
func (s *Service) checkFormat() error {
	if s.Format() >= 2 {
		return nil
	}
	return call.Forbidden("passkeys need a store of format 2, and this one has format 1; " +
		"stop the gateways, and run `gatehouse store upgrade`")
}

func (c *ceremony) WebAuthnID() []byte          { return []byte(c.user) }
func (c *ceremony) WebAuthnName() string        { return c.caller.User.Name }
func (c *ceremony) WebAuthnDisplayName() string { return c.caller.User.Name }

func (c *ceremony) WebAuthnCredentials() (all []webauthn.Credential) {
	for _, key := range c.keys {
		credential := webauthn.Credential{
			ID: key.Status.CredentialID, PublicKey: key.Status.PublicKey,
			Flags: webauthn.CredentialFlags{BackupEligible: key.Status.Synced},
		}
		for _, transport := range key.Status.Transports {
			credential.Transport = append(credential.Transport, protocol.AuthenticatorTransport(transport))
		}
		all = append(all, credential)
	}
	return all
}

func unavailable() error {
	return call.Unavailable("the passkey could not be checked, because the gateway's store is out of reach or full; try again")
}
