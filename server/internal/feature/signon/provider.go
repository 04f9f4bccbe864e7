package signon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"golang.org/x/oauth2"
	"golang.org/x/oauth2/clientcredentials"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/issuerclient"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// provider is the gateway as a client of the OIDC provider. Its errors are failures.
type provider struct {
	settings  *config.Provider
	client    *http.Client
	keys      *authn.Issuers
	mapping   *mapping
	discovery discovery
	log       *slog.Logger
}

func newProvider(settings *config.Provider, ca string, keys *authn.Issuers, log *slog.Logger) (*provider, error) {
	p := &provider{settings: settings, client: issuerclient.New(ca), keys: keys, log: log.With("issuer", settings.Issuer)}
	// A redirect would take the client's secret along.
	p.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	_, secretErr := p.secret()
	var err error
	p.mapping, err = newMapping(settings, issuerclient.New(ca))
	return p, errors.Join(secretErr, err)
}

// secret is read at each use, so that it can be rotated.
func (p *provider) secret() (string, error) {
	if p.settings.ClientSecretFile == "" {
		return "", nil
	}
	text, err := textfile.Read(p.settings.ClientSecretFile)
	secret := strings.TrimSpace(string(text))
	if err == nil && identity.CheckText(secret) != nil {
		err = fmt.Errorf("%s must hold the secret alone, on one line", p.settings.ClientSecretFile)
	}
	if err != nil {
		return "", fmt.Errorf("login.provider.clientSecretFile: %w", err)
	}
	return secret, nil
}

func (p *provider) oauth(ctx context.Context) (*oauth2.Config, error) {
	found, err := p.discover(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := p.secret()
	if err != nil {
		return nil, p.outage(err.Error(), "fix that file")
	}
	// Never left to the library, which finds it out by sending a code or a refresh token twice.
	style := oauth2.AuthStyleInParams
	if secret != "" && (len(found.AuthMethods) == 0 || slices.Contains(found.AuthMethods, "client_secret_basic")) {
		style = oauth2.AuthStyleInHeader
	}
	return &oauth2.Config{
		ClientID: p.settings.ClientID, ClientSecret: secret, Scopes: p.scopes(found.Scopes),
		Endpoint: oauth2.Endpoint{AuthURL: found.Authorization, TokenURL: found.Token, DeviceAuthURL: found.Device, AuthStyle: style},
	}, nil
}

func (p *provider) parameters(fresh bool) (options []oauth2.AuthCodeOption) {
	for name, value := range p.settings.Parameters {
		options = append(options, oauth2.SetAuthURLParam(name, value))
	}
	if fresh {
		// It also obliges the provider to give auth_time.
		options = append(options, oauth2.SetAuthURLParam("max_age", "0"))
	}
	return options
}

func (p *provider) authorizationURL(ctx context.Context, st state, sealed string, fresh bool) (string, error) {
	client, err := p.oauth(ctx)
	if err != nil {
		return "", err
	}
	client.RedirectURL = st.RedirectURI
	return client.AuthCodeURL(sealed, append(p.parameters(fresh), oauth2.SetAuthURLParam("nonce", st.Nonce),
		oauth2.SetAuthURLParam("code_challenge", st.Challenge), oauth2.SetAuthURLParam("code_challenge_method", "S256"))...), nil
}

// authorizeDevice gives 404 where the device flow cannot start, on which a client uses the browser.
func (p *provider) authorizeDevice(ctx context.Context, verifier string, fresh bool) (*oauth2.DeviceAuthResponse, error) {
	client, err := p.oauth(ctx)
	if err != nil {
		return nil, err
	}
	if client.Endpoint.DeviceAuthURL == "" || !*p.settings.DeviceFlow.Enabled {
		return nil, call.NotFound("the device flow is turned off at this gateway, or its provider has none; sign in with a browser")
	}
	// Dex reads the secret only from the form here, and says nothing of its absence. Others insist on the
	// header, and say so. Nothing is used up by asking twice.
	options := append(p.parameters(fresh), oauth2.S256ChallengeOption(verifier))
	byHeader := client.Endpoint.AuthStyle == oauth2.AuthStyleInHeader
	device, err := p.askForDevice(ctx, client, options, false)
	if byHeader && errors.As(err, new(*oauth2.RetrieveError)) {
		device, err = p.askForDevice(ctx, client, options, true)
	}
	if err == nil {
		return device, nil
	}
	f := failureOf(p.explain(err, false, client.ClientSecret), "")
	if reply, ok := errors.AsType[*oauth2.RetrieveError](err); ok && reply.Response.StatusCode < http.StatusInternalServerError {
		f.cause = "the provider refuses this client the device flow: " + f.cause
		f.cure = "allow it there, or set login.provider.deviceFlow.enabled: false"
		f.StatusError = call.Refusal(http.StatusNotFound, metav1.StatusReasonNotFound,
			"the provider does not allow this gateway the device flow; sign in with a browser")
	}
	return nil, f
}

// askForDevice adds the secret, which the library does not send to this endpoint.
func (p *provider) askForDevice(
	ctx context.Context, client *oauth2.Config, options []oauth2.AuthCodeOption, byHeader bool,
) (*oauth2.DeviceAuthResponse, error) {
	sender := *p.client
	if byHeader {
		sender.Transport = basicAuth{sender.Transport, client}
	} else if client.ClientSecret != "" {
		options = append(slices.Clip(options), oauth2.SetAuthURLParam("client_secret", client.ClientSecret))
	}
	return client.DeviceAuth(context.WithValue(ctx, oauth2.HTTPClient, &sender), options...)
}

type basicAuth struct {
	next   http.RoundTripper
	client *oauth2.Config
}

func (b basicAuth) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.SetBasicAuth(url.QueryEscape(b.client.ClientID), url.QueryEscape(b.client.ClientSecret))
	return b.next.RoundTrip(r)
}

// answer is what the token endpoint gave, and when it was asked.
type answer struct {
	idToken, accessToken, refreshToken string
	// scope is what has been granted.
	scope string
	asked time.Time
}

func (p *provider) redeemCode(ctx context.Context, code, verifier, redirectURI string) (answer, error) {
	return p.redeem(ctx, url.Values{
		"grant_type": {"authorization_code"}, "code": {code}, "code_verifier": {verifier}, "redirect_uri": {redirectURI},
	})
}

func (p *provider) redeemDevice(ctx context.Context, code, verifier string) (answer, error) {
	grant := url.Values{"grant_type": {"urn:ietf:params:oauth:grant-type:device_code"}, "device_code": {code}}
	if verifier != "" { // A replica of the first release begins without one.
		grant.Set("code_verifier", verifier)
	}
	return p.redeem(ctx, grant)
}

// refresh repeats the granted scope, without which Okta leaves out the ID token or its groups.
func (p *provider) refresh(ctx context.Context, kept session) (answer, error) {
	grant := url.Values{"grant_type": {"refresh_token"}, "refresh_token": {kept.Token}}
	if !slices.Contains(strings.Fields(kept.Scope), "openid") {
		return p.redeem(ctx, grant)
	}
	grant.Set("scope", kept.Scope)
	a, err := p.redeem(ctx, grant)
	// A provider that does not name what it has granted may have granted less than was asked.
	if f, ok := errors.AsType[*failure](err); ok && f.code == "invalid_scope" {
		grant.Del("scope")
		return p.redeem(ctx, grant)
	}
	return a, err
}

// redeem asks exactly once. Of the library's clients, this is the one that takes any grant_type.
func (p *provider) redeem(ctx context.Context, grant url.Values) (answer, error) {
	client, err := p.oauth(ctx)
	if err != nil {
		return answer{}, err
	}
	request := clientcredentials.Config{
		ClientID:       client.ClientID,
		ClientSecret:   client.ClientSecret,
		TokenURL:       client.Endpoint.TokenURL,
		AuthStyle:      client.Endpoint.AuthStyle,
		EndpointParams: grant,
	}
	asked := time.Now()
	token, err := request.Token(context.WithValue(ctx, oauth2.HTTPClient, p.client))
	if err != nil {
		return answer{}, p.explain(err, grant.Has("refresh_token"), client.ClientSecret,
			grant.Get("refresh_token"), grant.Get("code"), grant.Get("device_code"), grant.Get("code_verifier"))
	}
	idToken, _ := token.Extra("id_token").(string)
	granted, _ := token.Extra("scope").(string)
	return answer{
		idToken: idToken, accessToken: token.AccessToken, refreshToken: token.RefreshToken,
		scope: cmp.Or(granted, strings.Join(client.Scopes, " ")), asked: asked,
	}, nil
}
