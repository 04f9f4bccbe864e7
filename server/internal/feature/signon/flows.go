package signon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"fmt"
	"time"

	"golang.org/x/oauth2"

	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// flows takes a person to the provider and back, in the browser or on another device. It needs no store.
type flows struct {
	current    *Current
	states     states
	consoleURL func() string
}

func (f flows) provider() (*provider, error) {
	if p := f.current.sources.Load().provider; p != nil {
		return p, nil
	}
	return nil, call.NotFound("this gateway has no login.provider to sign in with; " +
		"use `gatehouse login --ssh`, or ask an administrator for a token")
}

func (f flows) info() (info loginapi.Info) {
	if p, err := f.provider(); err == nil {
		info.Issuer, info.RedirectURIs = p.settings.Issuer, p.settings.RedirectURIs
	}
	return info
}

func (f flows) beginInBrowser(ctx context.Context, in loginapi.Start) (out loginapi.Started, _ error) {
	p, err := f.provider()
	if err != nil {
		return out, err
	}
	if console := f.consoleURL(); !config.IsLoopbackRedirect(in.RedirectURI) && (console == "" || in.RedirectURI != console+"/callback") {
		return out, call.BadRequest("redirectURI must be an http address on loopback with no query, or the console's /callback")
	}
	if hash, err := base64.RawURLEncoding.DecodeString(in.CodeChallenge); err != nil ||
		len(hash) != sha256.Size || len(in.CodeChallenge) != 43 {
		return out, call.BadRequest("codeChallenge must be the verifier's SHA-256 in unpadded base64url")
	}
	st := newState(browserLife)
	st.RedirectURI, st.Challenge = in.RedirectURI, in.CodeChallenge
	out.State = f.states.seal(inBrowser, st)
	out.URL, err = p.authorizationURL(ctx, st, out.State, in.Fresh)
	return out, err
}

func (f flows) beginOnDevice(ctx context.Context, in loginapi.Start) (out loginapi.Started, _ error) {
	p, err := f.provider()
	if err != nil {
		return out, err
	}
	verifier := oauth2.GenerateVerifier()
	device, err := p.authorizeDevice(ctx, verifier, in.Fresh)
	if err != nil {
		return out, err
	}
	life := deviceLife
	if !device.Expiry.IsZero() {
		life = min(life, time.Until(device.Expiry))
	}
	st := newState(life)
	st.DeviceCode, st.Verifier = device.DeviceCode, verifier
	return loginapi.Started{
		URL: cmp.Or(device.VerificationURIComplete, device.VerificationURI), UserCode: device.UserCode,
		State: f.states.seal(onDevice, st), Interval: cmp.Or(device.Interval, 5),
	}, nil
}

// finish redeems what either flow has brought back.
func (p *provider) finish(ctx context.Context, st state, in loginapi.Finish) (answer, error) {
	switch {
	case st.Challenge == "":
		return p.redeemDevice(ctx, st.DeviceCode, st.Verifier)
	// Here too, since a provider may ignore PKCE.
	case subtle.ConstantTimeCompare([]byte(oauth2.S256ChallengeFromVerifier(in.CodeVerifier)), []byte(st.Challenge)) != 1:
		return answer{}, refuse("codeVerifier is not that of the client which began this sign-on")
	case in.Error != "":
		said := providersWords(in.Error, in.ErrorDescription)
		return answer{}, &failure{
			StatusError: p.refusedBy(said), cause: fmt.Sprintf("the browser came back with %q", said), cure: cureFor(in.Error),
		}
	case in.Code == "":
		return answer{}, call.BadRequest("code is empty")
	}
	return p.redeemCode(ctx, in.Code, in.CodeVerifier, st.RedirectURI)
}
