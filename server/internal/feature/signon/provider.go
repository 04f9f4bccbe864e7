package signon

import (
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
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/issuerclient"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Provider is the gateway as a client of the OIDC provider. Its errors are refusals: 401 for
// the provider's own, and 503 for whatever says nothing of the user.
type Provider struct {
	settings  *config.Provider
	client    *http.Client
	keys      *authn.Issuers
	discovery discovery
	log       *slog.Logger
}

// NewProvider reads the files that the settings name. It connects to nothing.
func NewProvider(settings *config.Provider, log *slog.Logger) (*Provider, error) {
	const key = "login.provider"
	p := &Provider{settings: settings, log: log.With("issuer", settings.Issuer)}
	ca, caErr := readCA(key, settings.CAFile)
	_, secretErr := p.secret()
	keys, err := newKeys(key, apiserverv1.JWTAuthenticator{
		Issuer:               apiserverv1.Issuer{URL: settings.Issuer, Audiences: []string{settings.ClientID}, CertificateAuthority: ca},
		ClaimMappings:        apiserverv1.ClaimMappings{Username: settings.ClaimMappings.Username, Groups: settings.ClaimMappings.Groups},
		ClaimValidationRules: settings.ClaimValidationRules,
	}, log)
	p.keys, p.client = keys, issuerclient.New(ca)
	// A redirect would take the client's secret along.
	p.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return p, errors.Join(caErr, secretErr, err)
}

func readCA(key, file string) (string, error) {
	if file == "" {
		return "", nil
	}
	certs, err := pki.ReadCertificates(file)
	if err != nil {
		return "", fmt.Errorf("%s.caFile: %w", key, err)
	}
	return string(pki.Encode(certs...)), nil
}

// newKeys has Kubernetes' authenticator check an issuer's tokens, and words its faults with the key.
func newKeys(key string, entry apiserverv1.JWTAuthenticator, log *slog.Logger) (*authn.Issuers, error) {
	keys, err := authn.NewIssuers([]apiserverv1.JWTAuthenticator{entry}, log)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), "authentication.jwt[0]", key))
	}
	return keys, nil
}

// secret is read at each use, so that it can be rotated.
func (p *Provider) secret() (string, error) {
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

func (p *Provider) oauth(ctx context.Context) (*oauth2.Config, error) {
	found, err := p.discover(ctx)
	if err != nil {
		return nil, err
	}
	secret, err := p.secret()
	if err != nil {
		return nil, p.unavailable(err)
	}
	// Never left to the library, which finds it out by sending a code or a refresh token twice.
	style := oauth2.AuthStyleInParams
	if secret != "" && (len(found.AuthMethods) == 0 || slices.Contains(found.AuthMethods, "client_secret_basic")) {
		style = oauth2.AuthStyleInHeader
	}
	return &oauth2.Config{
		ClientID: p.settings.ClientID, ClientSecret: secret, Scopes: p.settings.Scopes,
		Endpoint: oauth2.Endpoint{AuthURL: found.Authorization, TokenURL: found.Token, DeviceAuthURL: found.Device, AuthStyle: style},
	}, nil
}

func (p *Provider) parameters(fresh bool) (options []oauth2.AuthCodeOption) {
	for name, value := range p.settings.Parameters {
		options = append(options, oauth2.SetAuthURLParam(name, value))
	}
	if fresh {
		// It also obliges the provider to give auth_time.
		options = append(options, oauth2.SetAuthURLParam("max_age", "0"))
	}
	return options
}

func (p *Provider) authorizationURL(ctx context.Context, st state, sealed string, fresh bool) (string, error) {
	client, err := p.oauth(ctx)
	if err != nil {
		return "", err
	}
	client.RedirectURL = st.RedirectURI
	return client.AuthCodeURL(sealed, append(p.parameters(fresh), oauth2.SetAuthURLParam("nonce", st.Nonce),
		oauth2.SetAuthURLParam("code_challenge", st.Challenge), oauth2.SetAuthURLParam("code_challenge_method", "S256"))...), nil
}

func (p *Provider) authorizeDevice(ctx context.Context, fresh bool) (*oauth2.DeviceAuthResponse, error) {
	client, err := p.oauth(ctx)
	if err != nil {
		return nil, err
	}
	if client.Endpoint.DeviceAuthURL == "" || !*p.settings.DeviceFlow.Enabled {
		return nil, call.NotFound("the device flow is turned off at this gateway, or its provider has none; sign in with a browser")
	}
	// The library sends no secret to this endpoint.
	options, sender := p.parameters(fresh), *p.client
	if client.Endpoint.AuthStyle == oauth2.AuthStyleInHeader {
		sender.Transport = basicAuth{sender.Transport, client}
	} else if client.ClientSecret != "" {
		options = append(options, oauth2.SetAuthURLParam("client_secret", client.ClientSecret))
	}
	device, err := client.DeviceAuth(context.WithValue(ctx, oauth2.HTTPClient, &sender), options...)
	if reply := (*oauth2.RetrieveError)(nil); errors.As(err, &reply) &&
		(reply.ErrorCode == "unauthorized_client" || reply.ErrorCode == "unsupported_grant_type") {
		p.log.Warn("the provider refuses this client the device flow; allow it there, or turn login.provider.deviceFlow off",
			"error", reply.ErrorCode)
		return nil, call.NotFound("the provider does not allow this gateway the device flow; sign in with a browser")
	}
	if err != nil {
		return nil, p.explain(err, client.ClientSecret)
	}
	return device, nil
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
	idToken, refreshToken string
	asked                 time.Time
}

func (p *Provider) redeemCode(ctx context.Context, code, verifier, redirectURI string) (answer, error) {
	return p.redeem(ctx, code, url.Values{
		"grant_type":    {"authorization_code"},
		"code":          {code},
		"code_verifier": {verifier},
		"redirect_uri":  {redirectURI},
	})
}

func (p *Provider) redeemDevice(ctx context.Context, code string) (answer, error) {
	return p.redeem(ctx, code, url.Values{"grant_type": {"urn:ietf:params:oauth:grant-type:device_code"}, "device_code": {code}})
}

func (p *Provider) refresh(ctx context.Context, token string) (answer, error) {
	return p.redeem(ctx, token, url.Values{"grant_type": {"refresh_token"}, "refresh_token": {token}})
}

// redeem asks exactly once. Of the library's clients, this is the one that takes any grant_type.
func (p *Provider) redeem(ctx context.Context, secret string, grant url.Values) (answer, error) {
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
		return answer{}, p.explain(err, secret, client.ClientSecret)
	}
	idToken, _ := token.Extra("id_token").(string)
	return answer{idToken: idToken, refreshToken: token.RefreshToken, asked: asked}, nil
}

// verify returns whom the answer's ID token names, with the provider's groups alone.
func (p *Provider) verify(ctx context.Context, a answer) (*identity.Caller, error) {
	if a.idToken == "" {
		return nil, p.unavailable(errors.New("its token endpoint gave no ID token"))
	}
	person, err := p.keys.Verify(ctx, a.idToken)
	if err != nil {
		return nil, err
	}
	if person.Credential.Identity.Subject == "" {
		return nil, refuse("the ID token of %s has no subject", p.settings.Issuer)
	}
	// Kubernetes lets a missing claim pass.
	if p.settings.ClaimMappings.Username.Claim == "email" && claimsOf(a.idToken).text("email_verified") != "true" {
		return nil, refuse("the provider %s does not say that the email is verified, so it cannot be a user's name; "+
			"see login.provider.claimMappings", p.settings.Issuer)
	}
	groups := slices.DeleteFunc(person.User.Groups, func(group string) bool { return group == user.AllAuthenticated })
	person.User.Groups = slices.Compact(slices.Sorted(slices.Values(groups)))
	return person, nil
}

// pending is the device flow's "not yet".
type pending string

func (p pending) Error() string { return string(p) }

// explain tells the provider's word on a user from its own trouble, and from a fault in the gateway's
// registration, which must not end everyone's login.
func (p *Provider) explain(err error, secrets ...string) error {
	var reply *oauth2.RetrieveError
	if !errors.As(err, &reply) {
		return p.unavailable(err)
	}
	// Not the error's own text, which may hold the whole body.
	said := strings.TrimSuffix(reply.ErrorCode+": "+reply.ErrorDescription, ": ")
	for _, secret := range secrets {
		if secret != "" {
			said = strings.ReplaceAll(said, secret, "[redacted]")
		}
	}
	said = identity.Excerpt(said, 300)
	switch code := reply.Response.StatusCode; {
	case reply.ErrorCode == loginapi.AuthorizationPending || reply.ErrorCode == loginapi.SlowDown:
		return pending(reply.ErrorCode)
	case code >= http.StatusInternalServerError || code == http.StatusTooManyRequests || slices.Contains([]string{
		"", "invalid_client", "unauthorized_client", "unsupported_grant_type", "invalid_scope", "server_error", "temporarily_unavailable",
	}, reply.ErrorCode):
		return p.unavailable(fmt.Errorf("it answered %d %q", code, said))
	}
	return refuse("the provider %s refused: %q", p.settings.Issuer, said)
}

func (p *Provider) unavailable(cause error) error {
	p.log.Warn("cannot use the provider", "error", cause)
	return call.Unavailable("the provider %s is out of reach, or does not work with the gateway's settings; "+
		"the gateway's log has the cause", p.settings.Issuer)
}
