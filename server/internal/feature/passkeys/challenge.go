package passkeys

import (
	"bytes"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	"github.com/go-webauthn/webauthn/webauthn"
	"k8s.io/apimachinery/pkg/util/duration"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// purpose is what a challenge is for. An answer counts for no other.
type purpose string

const (
	toVerify  purpose = "verifying a credential"
	toApprove purpose = "approving a request"
	toAllow   purpose = "allowing a further passkey"
	toEnroll  purpose = "enrolling a passkey"
)

// sealedAs keeps anything else that is sealed with the same key from passing for a state.
const sealedAs = "passkey challenge"

// state is what the gateway must remember of a challenge. The client carries it, sealed, so that asking for one stores nothing.
type state struct {
	Purpose purpose `json:"purpose"`
	// Asker is the ID of the credential that asked for it.
	Asker string `json:"asker"`
	// Target is the credential to verify, or the UID of what is approved.
	Target string `json:"target,omitempty"`
	// Basis is what allows an enrollment.
	Basis   basis                `json:"basis,omitzero"`
	Expires time.Time            `json:"expires"`
	Session webauthn.SessionData `json:"session"`
}

// challenge answers a PasskeyChallenge.
func (s *Service) challenge(ctx context.Context, asked *v1.PasskeyChallenge) error {
	c, err := s.begin(ctx)
	if err != nil {
		return err
	}
	spec := asked.Spec
	asked.Spec.Proof, asked.Spec.Invitation = nil, ""
	switch {
	case spec.Enroll && spec.Credential == "" && spec.Approves == "":
		asked.Status, err = c.beginEnrollment(ctx, spec)
	case !spec.Enroll && spec.Credential == "" && spec.Approves != "":
		asked.Status, err = c.askForTouch(toApprove, string(spec.Approves))
	case !spec.Enroll && spec.Credential != "" && spec.Approves == "":
		var about string
		if about, err = c.describeCredential(ctx, spec.Credential); err == nil {
			asked.Status, err = c.askForTouch(toVerify, spec.Credential)
			asked.Status.About = about
		}
	default:
		err = call.BadRequest("a challenge needs exactly one of spec.credential, spec.approves and spec.enroll")
	}
	return err
}

// describeCredential refuses one that is not the user's own, or that no touch may verify.
func (c *ceremony) describeCredential(ctx context.Context, id string) (string, error) {
	kind, name := identity.SplitID(id)
	if kind == identity.Certificate && identity.IsHash(name) {
		return "a client certificate", nil // A touch counts only for its own user's.
	}
	var token *v1.AccessToken
	if kind == identity.Token && identity.IsHash(name) {
		var err error
		if token, err = c.Store.Token(ctx, name); err != nil {
			return "", unavailable()
		}
	}
	if token == nil || token.Status.UserUID != c.user || token.Spec.Agent != "" || token.Status.Login != "" {
		return "", call.Forbidden("%q is no credential that user %q can verify: it is another user's or an agent's, or it has ended",
			identity.Excerpt(id, 100), c.caller.User.Name)
	}
	about := fmt.Sprintf("a token that %q made", token.Status.IssuedBy)
	if token.Spec.Login {
		about = "a login that began"
	}
	about += " " + duration.HumanDuration(time.Since(token.CreationTimestamp.Time)) + " ago"
	if token.Spec.Description != "" {
		about += ", described as " + identity.Quote(token.Spec.Description)
	}
	return about, nil
}

func (c *ceremony) askForTouch(why purpose, target string) (v1.PasskeyChallengeStatus, error) {
	if len(c.keys) == 0 {
		return v1.PasskeyChallengeStatus{}, call.Forbidden("%s", c.WhyNoTouch(c.user))
	}
	options, session, err := c.library.BeginLogin(c)
	if err != nil {
		return v1.PasskeyChallengeStatus{}, err
	}
	return issue(c, state{Purpose: why, Target: target, Session: *session}, options.Response)
}

func issue[Options protocol.PublicKeyCredentialRequestOptions | protocol.PublicKeyCredentialCreationOptions](
	c *ceremony, s state, options Options,
) (v1.PasskeyChallengeStatus, error) {
	s.Asker, s.Expires = c.caller.Credential.ID(), time.Now().Add(challengeLife)
	plain, stateErr := json.Marshal(s)
	encoded, optionsErr := json.Marshal(options)
	return v1.PasskeyChallengeStatus{
		State:   base64.RawURLEncoding.EncodeToString(c.Sealer.Seal(sealedAs, plain)),
		Options: string(encoded), Creates: s.Purpose == toEnroll,
	}, errors.Join(stateErr, optionsErr)
}

// open returns the state of a challenge that this caller has asked for, for one purpose.
func (c *ceremony) open(proof *v1.PasskeyProof, why purpose) (s state, err error) {
	sealed, err := base64.RawURLEncoding.DecodeString(proof.State)
	if err == nil {
		sealed, err = c.Sealer.Open(sealedAs, sealed)
	}
	switch {
	case err != nil || json.Unmarshal(sealed, &s) != nil:
		return s, c.refuse("its challenge is not this gateway's")
	case s.Asker != c.caller.Credential.ID() || !bytes.Equal(s.Session.UserID, c.WebAuthnID()):
		return s, c.refuse("its challenge was given to another credential")
	case s.Purpose != why:
		return s, c.refuse("its challenge was for %s, and not for %s", s.Purpose, why)
	case time.Now().After(s.Expires):
		return s, c.refuse("its challenge is older than %s", challengeLife)
	}
	return s, nil
}

// spend comes after an answer has been verified, so that nobody without a key makes the store write.
func (c *ceremony) spend(ctx context.Context, s state) error {
	// Twice as long, for a replica whose clock is behind.
	first, err := c.Store.Spend(ctx, "passkey-challenges/"+s.Session.Challenge, 2*challengeLife)
	if err != nil {
		return unavailable()
	} else if !first {
		return c.refuse("its challenge has been used; each works once")
	}
	return nil
}

func (c *ceremony) refuse(format string, args ...any) error {
	c.Count(false)
	return call.Forbidden("the passkey's answer for user %q is refused: %s. Begin again", c.caller.User.Name, fmt.Sprintf(format, args...))
}

// refuseAnswer passes on the library's reason, such as another origin or a bad signature.
func (c *ceremony) refuseAnswer(err error) error {
	return c.refuse("%s", identity.Printable(identity.Excerpt(err.Error(), 200)))
}
