package signon

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/base64"
	"errors"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

func (s *Service) requireProvider() error {
	if s.Provider == nil {
		return call.NotFound("this gateway has no login.provider to sign in with; " +
			"use `gatehouse login --ssh`, or ask an administrator for a token")
	}
	return nil
}

func (s *Service) start(ctx context.Context, _ *call.Call, in loginapi.Start) (out loginapi.Started, _ error) {
	if err := s.requireProvider(); err != nil {
		return out, err
	}
	if console := s.ConsoleURL(); !config.IsLoopbackRedirect(in.RedirectURI) && (console == "" || in.RedirectURI != console+"/callback") {
		return out, call.BadRequest("redirectURI must be an http address on loopback with no query, or the console's /callback")
	}
	if hash, err := base64.RawURLEncoding.DecodeString(in.CodeChallenge); err != nil ||
		len(hash) != sha256.Size || len(in.CodeChallenge) != 43 {
		return out, call.BadRequest("codeChallenge must be the verifier's SHA-256 in unpadded base64url")
	}
	st := newState(browserLife)
	st.RedirectURI, st.Challenge = in.RedirectURI, in.CodeChallenge
	out.State = s.states.seal(inBrowser, st)
	var err error
	out.URL, err = s.Provider.authorizationURL(ctx, st, out.State, in.Fresh)
	return out, err
}

func (s *Service) finish(ctx context.Context, c *call.Call, in loginapi.Finish) (out loginapi.Issued, _ error) {
	st, err := s.resume(ctx, c, inBrowser, in.State)
	if err != nil {
		return out, err
	}
	// Here too, since a provider may ignore PKCE.
	if subtle.ConstantTimeCompare([]byte(oauth2.S256ChallengeFromVerifier(in.CodeVerifier)), []byte(st.Challenge)) != 1 {
		return out, refuse("codeVerifier is not that of the client which began this sign-on")
	}
	if in.Code == "" {
		return out, call.BadRequest("code is empty")
	}
	answer, err := s.Provider.redeemCode(ctx, in.Code, in.CodeVerifier, st.RedirectURI)
	if err != nil {
		return out, err
	}
	description := "login in the browser"
	if !config.IsLoopbackRedirect(st.RedirectURI) {
		description = "login to the console"
	}
	return s.logIn(ctx, c, st, answer, description)
}

func (s *Service) startDevice(ctx context.Context, c *call.Call, in loginapi.Start) (out loginapi.Started, _ error) {
	if err := cmp.Or(s.requireProvider(), s.limits[onDevice].admit(c.Client())); err != nil {
		return out, err
	}
	device, err := s.Provider.authorizeDevice(ctx, in.Fresh)
	if err != nil {
		return out, err
	}
	life := deviceLife
	if !device.Expiry.IsZero() {
		life = min(life, time.Until(device.Expiry))
	}
	st := newState(life)
	st.DeviceCode = device.DeviceCode
	return loginapi.Started{
		URL: cmp.Or(device.VerificationURIComplete, device.VerificationURI), UserCode: device.UserCode,
		State: s.states.seal(onDevice, st), Interval: cmp.Or(device.Interval, 5),
	}, nil
}

func (s *Service) pollDevice(ctx context.Context, c *call.Call, in loginapi.Finish) (out loginapi.Issued, _ error) {
	st, err := s.resume(ctx, c, onDevice, in.State)
	if err != nil {
		return out, err
	}
	answer, err := s.Provider.redeemDevice(ctx, st.DeviceCode)
	if wait := pending(""); errors.As(err, &wait) {
		return loginapi.Issued{Pending: string(wait)}, nil
	}
	if err != nil {
		return out, err
	}
	return s.logIn(ctx, c, st, answer, "login by the device flow")
}

func usedStateKey(st state) string { return "sign-ons/" + st.Nonce }

func replayed() error { return refuse("the sign-on's state has been used; begin again") }

// resume keeps a replay from the provider, which may answer one by revoking the first use's tokens.
func (s *Service) resume(ctx context.Context, c *call.Call, flow, sealed string) (state, error) {
	st, err := s.states.open(flow, sealed)
	if err = cmp.Or(s.requireProvider(), err); err == nil {
		err = s.limits[flow].admit(c.Client())
	}
	if err != nil {
		return state{}, err
	}
	spent, err := s.Store.Spent(ctx, usedStateKey(st))
	if spent {
		return state{}, replayed()
	}
	return st, storeError(err)
}

// logIn spends the state only now, so that only the provider's users can write to the store.
func (s *Service) logIn(ctx context.Context, c *call.Call, st state, answer answer, description string) (out loginapi.Issued, _ error) {
	person, err := s.Provider.verify(ctx, answer)
	if err != nil {
		return out, err
	}
	noteIdentity(ctx, person)
	// The device flow has no nonce: its code never leaves the state.
	if st.DeviceCode == "" && claimsOf(answer.idToken).text("nonce") != st.Nonce {
		return out, refuse("the ID token is of another sign-on than this state; begin again")
	}
	if slices.ContainsFunc(s.Config.Login.Workloads, func(w config.Workload) bool { return w.User == person.User.Name }) {
		return out, refuse("the name %q is reserved for a workload", person.User.Name)
	}
	if err := c.Prove(person.User); err != nil {
		return out, err
	}
	// Longer than the state lasts, for replicas whose clocks differ.
	if first, err := s.Store.Spend(ctx, usedStateKey(st), time.Until(time.Unix(st.Expires, 0))+10*time.Minute); err != nil {
		return out, storeError(err)
	} else if !first {
		return out, replayed()
	}
	u, renewable, err := s.Confirmer.signOn(ctx, person, answer)
	if err != nil {
		return out, storeError(err)
	}
	life := s.Config.LongestLogin()
	if !renewable {
		s.Log.Warn("the provider gave no refresh token, so the login ends after login.confirmWithin; "+
			"allow the client refresh tokens, and see login.provider.scopes", "user", u.Name)
		life = min(life, s.Config.Login.ConfirmWithin.Duration())
	}
	login, err := s.Store.Logins().Begin(ctx, u, description, person.Credential.SignedOn, life)
	if err != nil {
		return out, storeError(err)
	}
	if out, err = s.renew(ctx, c, loginapi.Login{Secret: login.Status.Token}); err == nil {
		out.LoginSecret = login.Status.Token
	}
	return out, err
}

func noteIdentity(ctx context.Context, holder *identity.Caller) {
	auditnote.Add(ctx, issuerNote, holder.Credential.Identity.Issuer)
	auditnote.Add(ctx, subjectNote, identity.Excerpt(holder.Credential.Identity.Subject, 1024))
}
