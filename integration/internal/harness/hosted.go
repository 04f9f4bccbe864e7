package harness

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	"golang.org/x/oauth2"

	"github.com/gatehouse/gatehouse/internal/pki"
)

// Hosted is a mock that plays one Profile, since no hosted provider can be had on loopback. Its people are
// SignOnProvider's: Locked is one who has been removed. Change guards its fields too.
type Hosted struct {
	*SignOnProvider
	Profile
	Issuer string
	// UserInfoStatus, if set, is all that userinfo answers. UserInfoSubject replaces the subject there.
	UserInfoStatus  int
	UserInfoSubject string

	signer jose.Signer
	keys   jose.JSONWebKeySet
	// grants is by code, device code, refresh token and access token.
	grants map[string]*hostedGrant
}

type hostedGrant struct {
	asked  url.Values
	who    *Person
	scopes []string
}

func StartHosted(t testing.TB, profile Profile) *Hosted {
	p, server := newSignOnProvider(t)
	key, _, err := pki.NewKey()
	Check(t, err)
	h := &Hosted{SignOnProvider: p, Profile: profile, Issuer: p.URL + profile.Path, grants: map[string]*hostedGrant{}}
	h.signer = Must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: key}, nil))(t)
	h.keys.Keys = []jose.JSONWebKey{{Key: key.Public(), Algorithm: "ES256", Use: "sig"}}
	routes := http.NewServeMux()
	routes.HandleFunc(strings.TrimSuffix(profile.Path, "/")+"/.well-known/openid-configuration", h.discovery)
	routes.HandleFunc("/keys", func(w http.ResponseWriter, _ *http.Request) { writeJSON(w, 200, h.keys) })
	routes.HandleFunc("GET /authorize", loginPage)
	routes.HandleFunc("POST /authorize", h.authorize)
	routes.HandleFunc("POST /device/code", h.beginDevice)
	routes.HandleFunc("GET /device", loginPage)
	routes.HandleFunc("POST /device", func(_ http.ResponseWriter, r *http.Request) {
		h.grants[r.FormValue("code")].who = h.people[r.FormValue("username")]
	})
	routes.HandleFunc("POST /token", h.token)
	routes.HandleFunc("GET /userinfo", h.userInfo)
	p.serve(t, server, p.oneAtATime(routes))
	return h
}

func writeJSON(w http.ResponseWriter, status int, value any) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	json.NewEncoder(w).Encode(value)
}

func (e OAuthError) write(w http.ResponseWriter) {
	writeJSON(w, e.Status, map[string]string{"error": e.Code, "error_description": e.Description})
}

func (h *Hosted) discovery(w http.ResponseWriter, _ *http.Request) {
	document := map[string]any{
		"issuer": h.Issuer, "authorization_endpoint": h.URL + "/authorize", "token_endpoint": h.URL + "/token",
		"jwks_uri": h.URL + "/keys", "userinfo_endpoint": h.URL + "/userinfo", "scopes_supported": strings.Fields(h.Scopes),
		"token_endpoint_auth_methods_supported": []string{"client_secret_basic", "client_secret_post"},
	}
	if h.Device != "" {
		document["device_authorization_endpoint"] = h.URL + "/device/code"
	}
	writeJSON(w, 200, document)
}

func within(scopes, allowed []string) bool {
	return !slices.ContainsFunc(scopes, func(scope string) bool { return !slices.Contains(allowed, scope) })
}

func (h *Hosted) keep(g *hostedGrant) string {
	secret := rand.Text()
	h.grants[secret] = g
	return secret
}

func (h *Hosted) authorize(w http.ResponseWriter, r *http.Request) {
	asked := r.URL.Query()
	redirect, back := asked.Get("redirect_uri"), url.Values{"state": asked["state"]}
	if h.OnlyLocalhost && !strings.HasPrefix(redirect, "http://localhost") ||
		h.ExactRedirects && redirect != "http://localhost:8000/callback" && redirect != "http://localhost:18000/callback" {
		http.Error(w, "the redirect address is not registered", http.StatusBadRequest)
		return
	}
	if scopes := strings.Fields(asked.Get("scope")); within(scopes, strings.Fields(h.Scopes)) {
		back.Set("code", h.keep(&hostedGrant{asked, h.people[r.FormValue("username")], scopes}))
	} else {
		back.Set("error", "invalid_scope")
	}
	http.Redirect(w, r, redirect+"?"+back.Encode(), http.StatusFound)
}

func (h *Hosted) beginDevice(w http.ResponseWriter, r *http.Request) {
	r.ParseForm()
	switch {
	case h.Device == "TV client", h.Device == "public client":
		OAuthError{401, "invalid_client", "The client is of the wrong type."}.write(w)
	case h.Device == "PKCE" && !r.Form.Has("code_challenge"):
		OAuthError{400, "invalid_request", "There is no code_challenge."}.write(w)
	default:
		code := h.keep(&hostedGrant{asked: r.Form, scopes: strings.Fields(r.Form.Get("scope"))})
		writeJSON(w, 200, map[string]any{
			"device_code": code, "user_code": "CODE", "verification_uri": h.URL + "/device?code=" + code, "expires_in": 300, "interval": 1,
		})
	}
}

func (h *Hosted) token(w http.ResponseWriter, r *http.Request) {
	_, secret, _ := r.BasicAuth()
	secret, _ = url.QueryUnescape(secret)
	presented := r.FormValue("code") + r.FormValue("device_code") + r.FormValue("refresh_token")
	g, refresh, invalidGrant := h.grants[presented], r.Form.Has("refresh_token"), OAuthError{400, "invalid_grant", ""}
	switch {
	case cmp.Or(secret, r.FormValue("client_secret")) != ClientSecret:
		cmp.Or(h.WrongSecret, OAuthError{401, "invalid_client", ""}).write(w)
	case g == nil:
		cmp.Or(h.DeadToken, invalidGrant).write(w)
	case g.who == nil, r.Form.Has("device_code") && h.Device == "secret in form" && g.asked.Get("client_secret") != ClientSecret:
		OAuthError{400, "authorization_pending", ""}.write(w)
	case !refresh && oauth2.S256ChallengeFromVerifier(r.FormValue("code_verifier")) != g.asked.Get("code_challenge"):
		invalidGrant.write(w)
	case refresh && g.who.Locked:
		g.who.Refreshes++
		cmp.Or(h.Removed, invalidGrant).write(w)
	case !within(strings.Fields(r.FormValue("scope")), g.scopes):
		OAuthError{400, "invalid_scope", ""}.write(w)
	default:
		delete(h.grants, presented)
		writeJSON(w, 200, h.tokens(g, refresh, refresh && h.RefreshNeedsScope && !r.Form.Has("scope")))
	}
}

func (h *Hosted) tokens(g *hostedGrant, refresh, unscoped bool) map[string]any {
	access := *g
	if unscoped {
		access.scopes = nil
	}
	answer := map[string]any{"access_token": h.keep(&access), "token_type": "Bearer"}
	if h.NamesScopes {
		answer["scope"] = strings.Join(g.scopes, " ")
	}
	needs, _ := url.ParseQuery(h.RefreshNeeds)
	if !slices.ContainsFunc(slices.Collect(maps.Keys(needs)), func(name string) bool {
		return !slices.Contains(g.scopes, name) && (!g.asked.Has(name) || g.asked.Get(name) != needs.Get(name))
	}) {
		h.RefreshTokens = append(h.RefreshTokens, h.keep(g))
		answer["refresh_token"] = h.RefreshTokens[len(h.RefreshTokens)-1]
	}
	if refresh {
		g.who.Refreshes++
	}
	if unscoped || refresh && h.NoIDTokenOnRefresh {
		return answer
	}
	said := h.claims(g, !h.Thin)
	maps.Copy(said, h.Claims)
	maps.Copy(said, map[string]any{"iss": h.Issuer, "aud": g.asked.Get("client_id"), "exp": time.Now().Add(time.Hour).Unix()})
	said["nonce"] = g.asked.Get("nonce")
	if h.MostGroups > 0 && len(g.who.Groups) > h.MostGroups {
		said["_claim_names"] = map[string]string{"groups": "src1"}
		said["_claim_sources"] = map[string]any{"src1": map[string]string{"endpoint": h.URL + "/users/1/getMemberObjects"}}
	}
	answer["id_token"], _ = jwt.Signed(h.signer).Claims(said).Serialize()
	return answer
}

// claims leaves out a list of groups that is empty, as most providers do.
func (h *Hosted) claims(g *hostedGrant, whole bool) map[string]any {
	said := map[string]any{"sub": g.who.Subject, "email": g.who.Email, "preferred_username": g.who.Email}
	if whole && h.EmailVerified != nil {
		said["email_verified"] = h.EmailVerified
	}
	var groups []string
	for _, group := range g.who.Groups {
		groups = append(groups, h.GroupPrefix+group)
	}
	if whole && h.GroupsClaim != "" && groups != nil && (h.GroupsScope == "" || slices.Contains(g.scopes, h.GroupsScope)) &&
		(h.MostGroups == 0 || len(groups) <= h.MostGroups) {
		said[h.GroupsClaim] = groups
	}
	return said
}

func (h *Hosted) userInfo(w http.ResponseWriter, r *http.Request) {
	g := h.grants[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
	if g == nil || h.UserInfoStatus != 0 {
		w.WriteHeader(cmp.Or(h.UserInfoStatus, http.StatusUnauthorized))
		return
	}
	said := h.claims(g, true)
	said["sub"] = cmp.Or(h.UserInfoSubject, g.who.Subject)
	if h.UserInfoVerified != nil {
		said["email_verified"] = h.UserInfoVerified
	}
	writeJSON(w, 200, said)
}

// ForgetTokens makes every refresh token a dead one.
func (h *Hosted) ForgetTokens() { h.Change(func() { clear(h.grants) }) }
