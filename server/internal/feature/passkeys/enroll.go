package passkeys

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/webauthn"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

const (
	invitationLife = 72 * time.Hour
	// forever is how long the store remembers that a user has enrolled a key.
	forever = 100 * 365 * 24 * time.Hour
	// These are WebAuthn's own limits, with room to spare.
	maxKeyBytes, maxTransports = 4 << 10, 8
)

// basis is what allows an enrollment. With neither field, it is a fresh sign-on for the user's first key.
type basis struct {
	// Invitation is the hash of its code.
	Invitation string `json:"invitation,omitempty"`
	// Key is the UID of the passkey that was touched for it.
	Key types.UID `json:"key,omitempty"`
}

// invitationName begins as the console's secrets do, which no restore brings back.
func invitationName(user types.UID) string { return "console-invitations/" + string(user) }

func hashOf(code string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.ToUpper(strings.TrimSpace(code)))))
}

// enrolledName marks a user who has had a key under this host. Without that, whoever has their password could delete
// their keys, and then enroll a "first" one.
func (c *ceremony) enrolledName() string {
	return "passkey-users/" + string(c.user) + "/" + c.library.Config.RPID
}

// invite answers a PasskeyInvitation.
func (s *Service) invite(ctx context.Context, asked *v1.PasskeyInvitation) error {
	caller, err := stored.Caller(ctx)
	if err != nil {
		return err
	}
	name := asked.Spec.User
	issue := &authorizer.AttributesRecord{
		ResourceRequest: true, Verb: "issue", APIGroup: v1.GroupName, Resource: "users", Name: identity.ObjectName(name),
	}
	if allowed, err := s.Own.Allows(caller, issue); err != nil || !allowed {
		return cmp.Or(err, call.Forbidden(`user %q cannot invite %q to enroll a passkey: that needs the verb "issue" on that user `+
			"at the gateway%s", caller.User.Name, identity.Excerpt(name, 100), s.Own.Objection(caller, issue)))
	}
	issuers, err := s.Store.Issuers(ctx, caller.Credential)
	if err != nil {
		return unavailable()
	}
	if slices.ContainsFunc(append(issuers, caller.Principal()), func(p v1.Principal) bool { return p.Name == name }) {
		return call.Forbidden("user %q cannot be invited with a credential that is theirs, or that they issued, since a thief could do "+
			"the same; ask another administrator, or use %s", name, identity.Admin)
	}
	if err := s.checkFormat(); err != nil {
		return err
	}
	u, err := s.Store.User(ctx, name)
	if err != nil {
		return unavailable()
	} else if u == nil {
		return call.NotFound("there is no user %q", identity.Excerpt(name, 100))
	}
	asked.Status = v1.PasskeyInvitationStatus{Code: rand.Text(), ExpiresAt: metav1.NewTime(time.Now().Add(invitationLife))}
	auditnote.Add(ctx, auditnote.IssuedFor, name)
	return s.Vault.Keep(ctx, invitationName(u.UID), []byte(hashOf(asked.Status.Code)), invitationLife)
}

// beginEnrollment returns a challenge for a new key, or first one for a key that the user has.
func (c *ceremony) beginEnrollment(ctx context.Context, spec v1.PasskeyChallengeSpec) (none v1.PasskeyChallengeStatus, _ error) {
	var on basis
	switch {
	case c.caller.Credential.Limited():
		return none, c.cannotEnroll("a token with scopes or clusters cannot")
	case spec.Invitation != "":
		on.Invitation = hashOf(spec.Invitation)
	case spec.Proof != nil:
		challenged, err := c.open(spec.Proof, toAllow)
		if err != nil {
			return none, err
		}
		key, err := c.accept(ctx, challenged, spec.Proof, nil)
		if err != nil {
			return none, err
		}
		on.Key = key.UID
	case len(c.keys) > 0:
		return c.askForTouch(toAllow, "")
	}
	if err := c.checkBasis(ctx, on); err != nil {
		return none, err
	}
	if credential := &c.caller.Credential; on == (basis{}) &&
		(!credential.Login || credential.Series == "" || time.Since(credential.SignedOn) > identity.FreshSignOn) {
		return none, c.cannotEnroll(fmt.Sprintf("the first needs a sign-on within the last %.0f minutes, "+
			"as after `gatehouse login --fresh`, "+
			"or an administrator's invitation, from `gatehouse passkey invite`", identity.FreshSignOn.Minutes()))
	}
	known := webauthn.Credentials(c.WebAuthnCredentials()).CredentialDescriptors()
	options, session, err := c.library.BeginRegistration(c, webauthn.WithExclusions(known))
	if err != nil {
		return none, err
	}
	return issue(c, state{Purpose: toEnroll, Basis: on, Session: *session}, options.Response)
}

func (c *ceremony) cannotEnroll(why string) error {
	return call.Forbidden("user %q cannot enroll a passkey: %s", c.caller.User.Name, why)
}

// checkBasis is asked at the beginning and at the end, so that a reset in between counts.
func (c *ceremony) checkBasis(ctx context.Context, on basis) error {
	switch {
	case len(c.of(c.user)) >= maxKeys:
		return c.cannotEnroll(fmt.Sprintf("they have %d, which is the most; delete one", maxKeys))
	case on.Key != "":
		if !slices.ContainsFunc(c.keys, func(k *v1.Passkey) bool { return k.UID == on.Key }) {
			return c.cannotEnroll("the passkey that allowed it has been deleted")
		}
		return nil
	case on.Invitation != "":
		open, err := c.Vault.Recall(ctx, invitationName(c.user))
		if err != nil {
			return unavailable()
		} else if string(open) != on.Invitation { // Hashes, whose comparison tells nothing of a code.
			return c.usedUp(on)
		}
	}
	if used, err := c.Store.Spent(ctx, c.nameOf(on)); err != nil {
		return unavailable()
	} else if used {
		return c.usedUp(on)
	}
	return nil
}

// nameOf returns what is spent of an invitation, or of a first enrollment.
func (c *ceremony) nameOf(on basis) string {
	if on.Invitation != "" {
		return "passkey-invitations/" + on.Invitation
	}
	return c.enrolledName()
}

func (c *ceremony) usedUp(on basis) error {
	if on.Invitation != "" {
		return c.cannotEnroll("the invitation is mistyped, is another user's, has been used or replaced, or has expired; ask for a new one")
	}
	return c.cannotEnroll("they have had one before, so they need an administrator's invitation, from `gatehouse passkey reset`")
}

// useBasis fails if another enrollment has come first.
func (c *ceremony) useBasis(ctx context.Context, on basis) error {
	first, err := c.Store.Spend(ctx, c.enrolledName(), forever)
	if err == nil && on.Invitation != "" {
		first, err = c.Store.Spend(ctx, c.nameOf(on), 2*invitationLife)
	}
	if err != nil {
		return unavailable()
	} else if !first && on.Key == "" {
		return c.usedUp(on)
	}
	return nil
}

// enroll returns the passkey to store for an answer, and the state of its challenge. It spends nothing.
func (c *ceremony) enroll(ctx context.Context, spec v1.PasskeySpec) (*v1.Passkey, state, error) {
	challenged, err := c.open(spec.Proof, toEnroll)
	if err == nil {
		err = c.checkBasis(ctx, challenged.Basis)
	}
	if err != nil {
		return nil, challenged, err
	}
	var made *webauthn.Credential
	answer, err := protocol.ParseCredentialCreationResponseBytes([]byte(spec.Proof.Response))
	if err == nil {
		made, err = c.library.CreateCredential(c, challenged.Session, answer)
	}
	if err != nil {
		return nil, challenged, c.refuseAnswer(err)
	}
	if len(made.ID)+len(made.PublicKey) > maxKeyBytes {
		return nil, challenged, c.refuse("the key and its ID have more than %d bytes", maxKeyBytes)
	}
	key := &v1.Passkey{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprintf("%.8x", sha256.Sum256(made.ID))},
		Spec:       v1.PasskeySpec{User: c.caller.User.Name, Description: spec.Description},
		Status: v1.PasskeyStatus{
			UserUID: c.user, Host: c.library.Config.RPID, CredentialID: made.ID, PublicKey: made.PublicKey,
			Synced: made.Flags.BackupEligible, Counter: int64(made.Authenticator.SignCount),
		},
	}
	for _, transport := range made.Transport[:min(len(made.Transport), maxTransports)] {
		key.Status.Transports = append(key.Status.Transports, identity.Excerpt(string(transport), 32))
	}
	return key, challenged, nil
}
