package authn

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

// challengeLife allows for a passphrase, or the touch of a security key.
const challengeLife = 2 * time.Minute

// SSHLogin is the settings of logins with an SSH key. A signed challenge is a credential for
// one request, which may only ask for a token; so RBAC, deny rules, admission and the audit
// log see a login as they see any other token's making.
type SSHLogin struct {
	// Key marks challenges as this gateway's, so that no stranger's request is stored.
	Key []byte
	// Origins returns the gateway's addresses, as sshkey.Origin spells them.
	Origins func() []string
	// TTL is how long a login's token may last.
	TTL time.Duration
}

func (s *SSHLogin) mac(text string) string {
	mac := hmac.New(sha256.New, s.Key)
	mac.Write([]byte("ssh challenge " + text))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil))
}

// Challenge returns a new one: its end, a nonce and the gateway's mark.
func (s *SSHLogin) Challenge() string {
	text := strconv.FormatInt(time.Now().Add(challengeLife).Unix(), 10) + "." + rand.Text()
	return text + "." + s.mac(text)
}

// nonceOf is empty unless a challenge is this gateway's, and has not ended.
func (s *SSHLogin) nonceOf(challenge string) string {
	parts := strings.Split(challenge, ".")
	if len(parts) != 3 || !hmac.Equal([]byte(parts[2]), []byte(s.mac(parts[0]+"."+parts[1]))) {
		return ""
	}
	if end, err := strconv.ParseInt(parts[0], 10, 64); err != nil || time.Now().Unix() > end {
		return ""
	}
	return parts[1]
}

func (a *Authenticator) sshProof(ctx context.Context, token string, request Request) (*identity.Caller, error) {
	if !request.AsksForToken {
		return nil, refuse("a signed SSH challenge counts only for creating an access token, without --as")
	}
	return withBudget(ctx, &a.logins, false, request.Client, func() (*identity.Caller, error) {
		proof, err := sshkey.Verify(token)
		if err != nil {
			return nil, refuse("the signed SSH challenge is refused: %v", err)
		}
		nonce := a.SSH.nonceOf(proof.Challenge)
		switch {
		case !slices.Contains(a.SSH.Origins(), proof.Gateway):
			return nil, refuse("the challenge was signed for %.200q, and this gateway is %s; log in there, or set its externalURL",
				proof.Gateway, a.SSH.Origins()[0])
		case nonce == "":
			return nil, refuse("the challenge is not this gateway's, or is older than %s", challengeLife)
		}
		return a.logIn(ctx, proof.Key, nonce)
	})
}

// logIn spends the challenge last, so that only a known key's holder can write to the store.
func (a *Authenticator) logIn(ctx context.Context, key sshkey.Key, nonce string) (*identity.Caller, error) {
	record, err := a.Directory.SSHKeyByHash(ctx, key.Hash())
	if err != nil {
		return nil, storeUnavailable()
	} else if record == nil {
		return nil, refuse("%s %s", identity.UnknownSSHKey, key.Fingerprint())
	}
	caller, err := a.callerForUser(ctx, record.Spec.User, identity.Credential{
		Kind:    identity.SSHKey,
		Name:    identity.SSHKeyName(record.Name, record.UID),
		UserUID: record.Status.UserUID,
		Expires: time.Now().Add(a.SSH.TTL).Truncate(time.Second),
	})
	if err == nil {
		err = a.checkKeyShedsNoRule(record, caller.User)
	}
	if err != nil {
		return nil, err
	}
	// Longer than the challenge lasts, for replicas whose clocks differ.
	if first, err := a.Directory.Spend(ctx, "ssh-challenges/"+nonce, 5*challengeLife); err != nil {
		return nil, storeUnavailable()
	} else if !first {
		return nil, refuse("the challenge has been used")
	}
	return caller, nil
}
