package signon

import (
	"crypto/cipher"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"time"

	"golang.org/x/crypto/chacha20poly1305"
)

// The longest that a sign-on may take.
const (
	browserLife = 10 * time.Minute
	deviceLife  = 30 * time.Minute
)

// The flows. A state opens only for its own.
const (
	inBrowser = "browser"
	onDevice  = "device"
)

// state is a sign-on under way. The client holds it, sealed, so the gateway stores nothing.
type state struct {
	// Nonce names the sign-on, in its ID token too.
	Nonce   string `json:"n"`
	Expires int64  `json:"e"`

	RedirectURI string `json:"r,omitempty"`
	Challenge   string `json:"c,omitempty"`
	DeviceCode  string `json:"d,omitempty"`
	// Verifier is PKCE's in the device flow, where the gateway holds it.
	Verifier string `json:"v,omitempty"`
}

func newState(life time.Duration) state {
	return state{Nonce: rand.Text(), Expires: time.Now().Add(life).Unix()}
}

// states has long nonces, since strangers can have any number of states made.
type states struct{ aead cipher.AEAD }

func newStates(key []byte) (states, error) {
	aead, err := chacha20poly1305.NewX(key)
	return states{aead}, err
}

func (s states) seal(flow string, st state) string {
	plain, _ := json.Marshal(st) // Strings and a number cannot fail.
	nonce := make([]byte, s.aead.NonceSize())
	_, _ = rand.Read(nonce) // Never fails: it ends the program instead.
	return base64.RawURLEncoding.EncodeToString(s.aead.Seal(nonce, nonce, plain, []byte(flow)))
}

func (s states) open(flow, text string) (st state, _ error) {
	foreign := refuse("the sign-on's state is not this gateway's; begin again")
	sealed, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || len(sealed) < s.aead.NonceSize() {
		return state{}, foreign
	}
	plain, err := s.aead.Open(nil, sealed[:s.aead.NonceSize()], sealed[s.aead.NonceSize():], []byte(flow))
	switch {
	case err != nil || json.Unmarshal(plain, &st) != nil:
		return state{}, foreign
	case time.Now().Unix() > st.Expires:
		return state{}, refuse("the sign-on took too long, and its state has expired; begin again")
	}
	return st, nil
}
