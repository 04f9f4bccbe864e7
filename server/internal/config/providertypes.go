package config

import (
	"maps"
	"slices"
)

// providerType is what works with one kind of provider. A field that is zero leaves the usual default.
type providerType struct {
	// scopes is nil where they differ from one installation to the next, and discovery has to tell.
	scopes     []string
	parameters map[string]string
	// username and groups are claims.
	username, groups string
	hasNoGroups      bool
	noUserInfo       bool
	// noDeviceFlow is set if the provider refuses a web application that flow, and publicDeviceFlow if it allows it only without a secret.
	noDeviceFlow, publicDeviceFlow bool
	// deadToken is a further error code by which the provider refuses a refresh token, with the status 400.
	deadToken string
}

func providerTypes() map[string]providerType {
	basic := []string{"openid", "email", "profile"}
	offline := slices.Concat(basic, []string{"offline_access"})
	return map[string]providerType{
		// It never says that an email is verified. Its userinfo has no groups, and is on another host.
		"entra": {scopes: offline, username: "preferred_username", noUserInfo: true, publicDeviceFlow: true},
		"google": {
			scopes: basic, parameters: map[string]string{"access_type": "offline", "prompt": "consent"},
			hasNoGroups: true, noDeviceFlow: true,
		},
		// Only the org server has the scope groups.
		"okta": {},
		// An offline token needs a role, and outlasts a logout. Users whom an administrator made have no verified email.
		"keycloak":  {scopes: basic, username: "preferred_username"},
		"dex":       {scopes: slices.Concat(offline, []string{"groups"}), deadToken: "invalid_request"},
		"auth0":     {scopes: offline, publicDeviceFlow: true},
		"gitlab":    {scopes: basic, groups: "groups_direct"},
		"authentik": {scopes: offline, username: "preferred_username"},
		"cognito":   {scopes: basic, groups: "cognito:groups"},
	}
}

func providerTypeNames() []string { return slices.Sorted(maps.Keys(providerTypes())) }

// RefusesTokenWith reports whether an error code, with the status 400, is this type of provider's own word for a dead refresh token.
func (p *Provider) RefusesTokenWith(code string) bool {
	return code != "" && code == providerTypes()[p.Type].deadToken
}

// applyDefaults fills in what the file leaves out: by the provider's type, and then as for any.
func (p *Provider) applyDefaults(c *Config) {
	kind := providerTypes()[p.Type]
	if p.Scopes == nil {
		p.Scopes = kind.scopes
	}
	if kind.parameters != nil {
		maps.Copy(kind.parameters, p.Parameters)
		p.Parameters = kind.parameters
	}
	// Most providers match these exactly, and some take only the name localhost.
	if p.RedirectURIs == nil && p.Type != "" {
		p.RedirectURIs = []string{"http://localhost:8000/callback", "http://localhost:18000/callback"}
	}
	orElse(&p.DeviceFlow.Enabled, new(!kind.noDeviceFlow && (!kind.publicDeviceFlow || p.ClientSecretFile == "")))
	orElse(&p.UserInfo.Enabled, new(!kind.noUserInfo))
	if name := &p.ClaimMappings.Username; name.Expression == "" {
		orElse(&name.Claim, kind.username)
		orElse(&name.Claim, "email")
		// Beside sources whose names have no User to guard them, the operator has to choose.
		if !c.hasUnguardedNames() {
			orElse(&name.Prefix, new(""))
		}
	}
	// With a prefix, so that no group of the provider's is one that an administrator assigns.
	if groups := &p.ClaimMappings.Groups; groups.Expression == "" && (!kind.hasNoGroups || groups.Claim != "" || groups.Prefix != nil) {
		orElse(&groups.Claim, kind.groups)
		orElse(&groups.Claim, "groups")
		orElse(&groups.Prefix, new("sso:"))
	}
}
