package harness

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/go-webauthn/webauthn/protocol/webauthncbor"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// ConsoleForPasskeys configures a console under a name, as WebAuthn needs. Browsers reach it at the port of external.
func ConsoleForPasskeys(listen, external string) string {
	return fmt.Sprintf("console: {listen: %q, externalURL: %q}\n", listen,
		"https://"+strings.Replace(external, "127.0.0.1", "localhost", 1))
}

// Authenticator is a security key in software, for the answers that no browser would give.
type Authenticator struct {
	T testing.TB
	// Origin is the page's, as the browser would tell it.
	Origin string
	// Counter goes up with each answer, unless it is zero, as in a synced passkey.
	Counter uint32
	// ID and Key are the credential's, and Key is a raw one on P-256.
	ID, Key []byte
}

func (g *Gateway) NewAuthenticator(t testing.TB) *Authenticator {
	t.Helper()
	link := Decode[struct{ URL string }](t, g.As(t, g.Admin()).Send("POST", "/gatehouse/console-link", "").Is(t, 201).Body)
	origin, _, _ := strings.Cut(link.URL, "/#")
	key := Must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))(t)
	return &Authenticator{T: t, Origin: origin, ID: []byte(rand.Text()), Key: Must(key.Bytes())(t)}
}

// Answer returns a proof, as JSON, for the reply to a challenge.
func (a *Authenticator) Answer(challenge Reply) string {
	t := a.T
	t.Helper()
	status := Decode[v1.PasskeyChallenge](t, challenge.Is(t, 201).Body).Status
	options := Decode[struct {
		Challenge, RPID string
		RP              struct{ ID string }
	}](t, status.Options)
	if a.Counter > 0 {
		a.Counter++
	}
	key := Must(ecdsa.ParseRawPrivateKey(elliptic.P256(), a.Key))(t)
	const present, attested = 0x01, 0x40
	host, encode := sha256.Sum256([]byte(options.RPID+options.RP.ID)), base64.RawURLEncoding.EncodeToString
	data := binary.BigEndian.AppendUint32(append(host[:], present), a.Counter)
	client := fmt.Appendf(nil, `{"type":%q,"challenge":%q,"origin":%q}`,
		map[bool]string{true: "webauthn.create", false: "webauthn.get"}[status.Creates], options.Challenge, a.Origin)
	response := map[string]string{"clientDataJSON": encode(client)}
	if status.Creates {
		point := Must(key.PublicKey.Bytes())(t)
		data[32] |= attested
		data = append(binary.BigEndian.AppendUint16(append(data, make([]byte, 16)...), uint16(len(a.ID))), a.ID...)
		data = append(data, Must(webauthncbor.Marshal(map[int]any{1: 2, 3: -7, -1: 1, -2: point[1:33], -3: point[33:]}))(t)...)
		response["attestationObject"] = encode(Must(webauthncbor.Marshal(
			map[string]any{"fmt": "none", "attStmt": map[string]any{}, "authData": data}))(t))
	} else {
		clientHash := sha256.Sum256(client)
		signed := sha256.Sum256(slices.Concat(data, clientHash[:]))
		response["authenticatorData"], response["signature"] = encode(data), encode(Must(ecdsa.SignASN1(rand.Reader, key, signed[:]))(t))
	}
	credential := Must(json.Marshal(map[string]any{"id": encode(a.ID), "rawId": encode(a.ID), "type": "public-key",
		"response": response}))(t)
	return string(Must(json.Marshal(v1.PasskeyProof{State: status.State, Response: string(credential)}))(t))
}

// Challenge takes the fields of a spec, in JSON.
func (c *Caller) Challenge(fields string, args ...any) Reply {
	return c.Send("POST", OwnPath+"passkeychallenges", `{"spec":{`+fmt.Sprintf(fields, args...)+`}}`)
}

func (c *Caller) CreateWithProof(resource, proof string) Reply {
	return c.Send("POST", OwnPath+resource, `{"spec":{"proof":`+proof+`}}`)
}

func (g *Gateway) Invite(t testing.TB, user string) string {
	t.Helper()
	invited := g.As(t, g.Admin()).Send("POST", OwnPath+"passkeyinvitations", fmt.Sprintf(`{"spec":{"user":%q}}`, user))
	return Decode[v1.PasskeyInvitation](t, invited.Is(t, 201).Body).Status.Code
}

// Enroll gives an account a passkey, by an invitation.
func (g *Gateway) Enroll(t testing.TB, a Account) *Authenticator {
	t.Helper()
	key, c := g.NewAuthenticator(t), g.As(t, a)
	c.CreateWithProof("passkeys", key.Answer(c.Challenge(`"enroll":true,"invitation":%q`, g.Invite(t, a.Name)))).Is(t, 201)
	return key
}

// Verify touches the key for a caller's own token.
func (a *Authenticator) Verify(c *Caller) Reply {
	return c.CreateWithProof("passkeytouches", a.Answer(c.Challenge(`"credential":"token:%s"`, NameOf(c.Token))))
}

// Approve approves a grant or an approval, given by its path, with a touch for an object's UID.
func (a *Authenticator) Approve(c *Caller, path string, uid, touchedFor types.UID) Reply {
	return c.Send("POST", path+"/decision", fmt.Sprintf(`{"spec":{"action":"approve","uid":%q,"passkey":%s}}`,
		uid, a.Answer(c.Challenge(`"approves":%q`, touchedFor))))
}
