package signon

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/authentication/authenticator"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/claims"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// mapping turns claims into a name and groups, and holds them against the rules. It verifies nothing.
type mapping struct {
	settings *config.Provider
	// authenticator is Kubernetes' OIDC authenticator, so that mappings mean what they do there. It takes only tokens,
	// and claims may come from userinfo, so it gets them in a token whose signature it does not check.
	authenticator authenticator.Token
	groups        claims.Groups
	// reads names every claim that counts.
	reads []string
}

// verifiedAlready is that authenticator's key set.
type verifiedAlready struct{}

func (verifiedAlready) VerifySignature(_ context.Context, token string) ([]byte, error) {
	return claims.Payload(token), nil
}

// newMapping takes the client that fetches distributed claims.
func newMapping(settings *config.Provider, client *http.Client) (*mapping, error) {
	name, groups := settings.ClaimMappings.Username, settings.ClaimMappings.Groups
	m := &mapping{settings: settings, groups: claims.GroupsBy(groups.Claim, groups.Expression)}
	m.reads = slices.Concat(claims.ReadBy(name.Claim, name.Expression), m.groups.Claims, settings.RuleClaims())
	if name.Claim == "email" {
		m.reads = append(m.reads, "email_verified")
	}
	var entry apiserver.JWTAuthenticator
	err := apiserverv1.Convert_v1_JWTAuthenticator_To_apiserver_JWTAuthenticator(&apiserverv1.JWTAuthenticator{
		Issuer:               apiserverv1.Issuer{URL: settings.Issuer, Audiences: []string{settings.ClientID}},
		ClaimMappings:        apiserverv1.ClaimMappings{Username: name, Groups: groups},
		ClaimValidationRules: settings.ClaimValidationRules,
	}, &entry, nil)
	if err == nil {
		m.authenticator, err = oidc.New(context.Background(), oidc.Options{
			JWTAuthenticator: entry, KeySet: verifiedAlready{}, Client: client, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms(),
		})
	}
	if several, ok := err.(interface{ Errors() []error }); ok {
		var faults []error
		for _, fault := range several.Errors() {
			faults = append(faults, fmt.Errorf("login.provider.%w", fault))
		}
		return m, errors.Join(faults...)
	}
	return m, err
}

// errCannotFetch is a distributed claim whose source does not answer.
var errCannotFetch = errors.New("a distributed claim cannot be fetched")

// apply returns the name, and the provider's groups in order.
func (m *mapping) apply(ctx context.Context, said claims.Set) (*user.DefaultInfo, error) {
	said = maps.Clone(said)
	// Cognito's userinfo has it as a string. Entra ID has only a claim of its own.
	verified := said.Text("email_verified") == "true" || !said.Has("email_verified") && said.Text("xms_edov") == "true"
	if m.settings.ClaimMappings.Username.Claim == "email" {
		// Kubernetes lets a missing claim pass.
		if !verified {
			return nil, refusal("the provider does not say that the email is verified, so it cannot be a user's name",
				"have it verified at the provider, or set login.provider.type, "+
					"or name a claim that users cannot choose in login.provider.claimMappings.username")
		}
		said["email_verified"] = json.RawMessage("true")
	}
	if m.groups.LeftOut(said, false) {
		return nil, groupsLeftOut()
	}
	response, ok, err := m.authenticator.AuthenticateToken(ctx, m.asToken(said))
	fetchFailed := claims.FetchFailed(err)
	switch {
	case fetchFailed && m.groups.LeftOut(said, true):
		return nil, groupsLeftOut()
	case fetchFailed:
		return nil, errCannotFetch
	case err != nil || !ok:
		return nil, refusal(fmt.Sprintf("the provider's claims are refused: %v", err),
			"if they should pass, see login.provider.claimValidationRules and claimMappings; `gatehouse doctor --login` shows the claims")
	}
	u := &user.DefaultInfo{Name: response.User.GetName(), Groups: response.User.GetGroups()}
	if err := identity.CheckAndEscape(u, identity.CheckName); err != nil {
		return nil, refusal("the provider's claims are refused: "+err.Error(),
			"correct that at the provider, or set a prefix or an expression in login.provider.claimMappings")
	}
	u.Groups = slices.Compact(slices.Sorted(slices.Values(u.Groups)))
	if len(u.Groups) > identity.MaxGroups {
		return nil, refusal(fmt.Sprintf("the provider names %d groups, and the gateway takes at most %d", len(u.Groups),
			identity.MaxGroups),
			"have the provider send only the groups that count, or pick them with login.provider.claimMappings.groups.expression")
	}
	return u, nil
}

func groupsLeftOut() error {
	return refusal("the provider has left the groups out, as it does when there are too many, and deny rules depend on them",
		"have the provider send only the groups that are assigned to the application, "+
			"or map its application roles with login.provider.claimMappings.groups.claim")
}

func (m *mapping) asToken(said claims.Set) string {
	// Strings and numbers cannot fail, and the other claims have been parsed.
	said["iss"], _ = json.Marshal(m.settings.Issuer)
	if !said.Has("aud") {
		said["aud"], _ = json.Marshal(m.settings.ClientID)
		said["exp"], _ = json.Marshal(time.Now().Add(time.Minute).Unix())
	}
	payload, _ := json.Marshal(said)
	encode := base64.RawURLEncoding.EncodeToString
	return encode([]byte(`{"alg":"RS256"}`)) + "." + encode(payload) + ".AA"
}

// findMissingGroupClaims names the claims that the groups are taken from and that are absent.
func (m *mapping) findMissingGroupClaims(said claims.Set) (missing []string) {
	var elsewhere map[string]string
	_ = json.Unmarshal(said["_claim_names"], &elsewhere) // Most have none.
	for _, name := range m.groups.Claims {
		if !said.Has(name) && elsewhere[name] == "" {
			missing = append(missing, name)
		}
	}
	return missing
}

// groupsCure says how to get a claim that is missing.
func (who *person) groupsCure() string {
	for _, set := range []claims.Set{who.idToken, who.userInfo} {
		for _, name := range slices.Sorted(maps.Keys(set)) {
			if lower := strings.ToLower(name); strings.Contains(lower, "groups") || strings.HasSuffix(lower, "roles") {
				return fmt.Sprintf("if the claim %q holds the groups, name it in login.provider.claimMappings.groups.claim", name)
			}
		}
	}
	return fmt.Sprintf("if the user has groups, have the provider send the claim %q; some need the scope groups in login.provider.scopes",
		who.missingGroupClaims[0])
}
