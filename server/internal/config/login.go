package config

import (
	"fmt"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/localhost"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// Login is how people and workloads get their tokens.
type Login struct {
	Provider *Provider `json:"provider"`
	// TokenTTL is how long a login's tokens last, and MaxAge the login.
	TokenTTL Span `json:"tokenTTL"`
	MaxAge   Span `json:"maxAge"`
	// ConfirmWithin is the longest that the provider's word on a user counts.
	ConfirmWithin Span       `json:"confirmWithin"`
	Workloads     []Workload `json:"workloads"`
}

// Provider is the OIDC provider that people sign in with.
type Provider struct {
	// Type, if set, chooses the defaults that work with one kind of provider.
	Type             string `json:"type"`
	Issuer           string `json:"issuer"`
	CAFile           string `json:"caFile"`
	ClientID         string `json:"clientID"`
	ClientSecretFile string `json:"clientSecretFile"`
	// Scopes are OAuth's, and nil for those that discovery offers. Parameters are further ones of the authorization request.
	Scopes       []string          `json:"scopes"`
	Parameters   map[string]string `json:"parameters"`
	RedirectURIs []string          `json:"redirectURIs"`
	DeviceFlow   Switch            `json:"deviceFlow"`
	UserInfo     Switch            `json:"userInfo"`

	ClaimMappings struct {
		Username apiserverv1.PrefixedClaimOrExpression `json:"username"`
		Groups   apiserverv1.PrefixedClaimOrExpression `json:"groups"`
	} `json:"claimMappings"`
	ClaimValidationRules []apiserverv1.ClaimValidationRule `json:"claimValidationRules"`
}

// Workload says which ID tokens are exchanged for which token.
type Workload struct {
	Name     string `json:"name"`
	Issuer   string `json:"issuer"`
	CAFile   string `json:"caFile"`
	Audience string `json:"audience"`
	// Claims must all match: exactly, or with a final * by their beginning.
	Claims map[string]string `json:"claims"`

	User     string   `json:"user"`
	Scopes   []string `json:"scopes"`
	Clusters []string `json:"clusters"`
	TTL      Span     `json:"ttl"`
}

// Enabled reports whether people can sign in with a provider.
func (l *Login) Enabled() bool { return l.Provider != nil }

// LongestLogin is MaxAge, within the longest life of any credential.
func (c *Config) LongestLogin() time.Duration {
	return min(c.Login.MaxAge.Duration(), c.Authentication.MaxTTL.Duration())
}

// IsLoopbackRedirect reports whether an address can only be a program's on the user's own machine.
func IsLoopbackRedirect(text string) bool {
	u, err := url.Parse(text)
	return err == nil && len(text) <= 256 && u.Scheme == "http" && u.User == nil && !strings.ContainsAny(text, "?#\\") &&
		localhost.Is(u.Hostname())
}

func (l *Login) applyDefaults(c *Config) {
	orElse(&l.TokenTTL, "10m")
	orElse(&l.MaxAge, "12h")
	orElse(&l.ConfirmWithin, "15m")
	for i := range l.Workloads {
		orElse(&l.Workloads[i].TTL, "15m")
	}
	if l.Provider != nil {
		l.Provider.applyDefaults(c)
	}
}

func (c *Config) hasUnguardedNames() bool {
	return len(c.Authentication.JWT)+len(c.Authentication.ClientCAFiles) > 0 ||
		slices.ContainsFunc(c.Clusters, func(cluster Cluster) bool { return len(cluster.ClientCAFiles) > 0 })
}

// givesBareNames reports whether a sign-on's name is a claim as it comes.
func (l *Login) givesBareNames() bool {
	if l.Provider == nil {
		return false
	}
	prefix := l.Provider.ClaimMappings.Username.Prefix
	return prefix != nil && *prefix == ""
}

func (l *Login) paths() (paths []*string) {
	if p := l.Provider; p != nil {
		paths = append(paths, &p.CAFile, &p.ClientSecretFile)
	}
	for i := range l.Workloads {
		paths = append(paths, &l.Workloads[i].CAFile)
	}
	return paths
}

func (l *Login) validate(f *faults, c *Config) {
	// Stored times have whole seconds, so a shorter life could be over as it begins.
	f.span("login.tokenTTL", l.TokenTTL, 2*time.Second)
	f.span("login.maxAge", l.MaxAge, 2*time.Second)
	f.span("login.confirmWithin", l.ConfirmWithin, time.Second)
	if l.Provider != nil {
		l.Provider.validate(f)
	}
	for i, w := range l.Workloads {
		key := fmt.Sprintf("login.workloads[%d]", i)
		if slices.ContainsFunc(l.Workloads[:i], func(earlier Workload) bool { return earlier.Name == w.Name }) {
			f.add(key+".name", "%q is used twice", w.Name)
		}
		w.validate(f, key, c)
	}
	for _, r := range l.risks() {
		if r.unsafe && l.Provider != nil && l.Provider.Type != "" {
			f.add(r.key, "%s; %s", r.detail, r.cure)
		}
	}
}

func (f *faults) issuer(key, text string) {
	if u, err := url.Parse(text); err != nil || u.Scheme != "https" ||
		!isHost(u.Hostname()) || u.User != nil || strings.ContainsAny(text, "?# ") {
		f.add(key, "must be an https URL with no query, exactly as in the claim iss of its ID tokens")
	}
}

func (p *Provider) validate(f *faults) {
	const key = "login.provider"
	if names := providerTypeNames(); p.Type != "" && !slices.Contains(names, p.Type) {
		f.add(key+".type", "is %q; it must be one of %s, or be left out", p.Type, strings.Join(names, ", "))
	}
	f.issuer(key+".issuer", p.Issuer)
	if err := identity.CheckText(p.ClientID); err != nil {
		f.add(key+".clientID", "%v", err)
	}
	if name := p.ClaimMappings.Username; name.Expression == "" && name.Prefix == nil {
		f.add(key+".claimMappings.username.prefix",
			`must be given beside authentication.jwt or any clientCAFiles, whose users' names a sign-on could otherwise take: `+
				`such as "sso:", or "" if a name means the same person everywhere`)
	}
	if p.Scopes != nil && !slices.Contains(p.Scopes, "openid") {
		f.add(key+".scopes", "must have openid as an entry")
	}
	for _, own := range []string{
		"client_id", "client_secret", "code_challenge", "code_challenge_method", "nonce",
		"redirect_uri", "response_mode", "response_type", "scope", "state",
	} {
		if _, set := p.Parameters[own]; set {
			f.add(key+".parameters", "%s is the gateway's to set", own)
		}
	}
	for i, address := range p.RedirectURIs {
		if !IsLoopbackRedirect(address) {
			f.add(fmt.Sprintf("%s.redirectURIs[%d]", key, i), "must be on loopback, such as http://localhost:8000/callback")
		}
	}
}

func (w *Workload) validate(f *faults, key string, c *Config) {
	if identity.CheckText(w.Name) != nil || len(w.Name) > 63 {
		f.add(key+".name", "must be given, in at most 63 visible characters")
	}
	f.issuer(key+".issuer", w.Issuer)
	if err := identity.CheckName(w.User); err != nil {
		f.add(key+".user", "%v", err)
	}
	f.span(key+".ttl", w.TTL, 2*time.Second)
	if most := c.Authentication.MaxTTL; most.Duration() > 0 && w.TTL.Duration() > most.Duration() {
		f.add(key+".ttl", "must be at most %s, the authentication.maxTTL", most)
	}
	for _, text := range w.Scopes {
		if _, err := scope.Parse(text); err != nil {
			f.add(key+".scopes", "%q: %v", text, err)
		}
	}
	for _, name := range w.Clusters {
		if !c.hasCluster(name) {
			f.add(key+".clusters", "there is no cluster called %q", name)
		}
	}
	w.validateClaims(f, key+".claims")
}

func (w *Workload) validateClaims(f *faults, key string) {
	for _, claim := range slices.Sorted(maps.Keys(w.Claims)) {
		if start := strings.TrimSuffix(w.Claims[claim], "*"); start == "" || strings.Contains(start, "*") {
			f.add(key+"."+claim, "must be a value, or the beginning of one and a final *")
		}
	}
	switch {
	case !slices.ContainsFunc(slices.Collect(maps.Keys(w.Claims)), func(claim string) bool { return claim != "iss" && claim != "aud" }):
		f.add(key, "must say which workloads are meant, by a claim such as sub; otherwise every one of that issuer gets in")
	case issuerName(w.Issuer) == gitHub && !w.namesOwner():
		f.add(key, "anyone can get a token of GitHub's; %s", w.ownerCure())
	}
}
