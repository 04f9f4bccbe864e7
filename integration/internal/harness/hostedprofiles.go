package harness

// Profile is how one hosted provider differs from the others, by its documentation, its source and public reports.
type Profile struct {
	// Path ends its issuer's URL.
	Path string
	// Scopes are those that discovery lists. It refuses a sign-on for any other.
	Scopes string
	// RefreshNeeds is a scope, or the query, without which it gives no refresh token.
	RefreshNeeds string
	// OnlyLocalhost refuses a redirect address at 127.0.0.1, and ExactRedirects one that is not in the manual.
	OnlyLocalhost, ExactRedirects bool
	// NamesScopes has token responses say what was granted.
	NamesScopes bool

	// EmailVerified is that claim's value, and nil if there is none. UserInfoVerified replaces it in userinfo.
	EmailVerified, UserInfoVerified any
	// Claims are in every ID token.
	Claims map[string]any
	// GroupsClaim is empty if it has no groups. They need GroupsScope, and begin with GroupPrefix.
	GroupsClaim, GroupsScope, GroupPrefix string
	// MostGroups, if set, is how many fit into an ID token.
	MostGroups int
	// Thin leaves email_verified and groups to userinfo.
	Thin bool
	// RefreshNeedsScope gives no ID token and no groups on a refresh that does not repeat the scopes.
	RefreshNeedsScope bool
	// NoIDTokenOnRefresh gives none whatever is asked.
	NoIDTokenOnRefresh bool

	// These are its answers for a user who has been removed, for a dead refresh token and for a wrong client secret.
	Removed, DeadToken, WrongSecret OAuthError
	// Device is "" for no device flow, or what that needs: "nothing", "public client", "TV client", "secret in form" or "PKCE".
	Device string
}

// OAuthError is a token endpoint's.
type OAuthError struct {
	Status            int
	Code, Description string
}

// Profiles returns them by login.provider.type.
func Profiles() map[string]Profile {
	const basic, offline = "openid email profile", "openid email profile offline_access"
	profiles := map[string]Profile{
		"entra": {
			Path: "/tenant/v2.0", Scopes: offline, RefreshNeeds: "offline_access", OnlyLocalhost: true, NamesScopes: true,
			GroupsClaim: "groups", MostGroups: 200, Device: "public client",
		},
		"google": {
			Scopes: basic, RefreshNeeds: "access_type=offline&prompt=consent", ExactRedirects: true, NamesScopes: true,
			EmailVerified: true, Claims: map[string]any{"hd": "example.com"}, Device: "TV client",
		},
		"okta": {
			Scopes: offline + " groups", RefreshNeeds: "offline_access", ExactRedirects: true, NamesScopes: true, EmailVerified: true,
			GroupsClaim: "groups", GroupsScope: "groups", Thin: true, RefreshNeedsScope: true, Device: "nothing",
		},
		// The users have no role for an offline token, so that scope fails.
		"keycloak": {
			Path: "/realms/staff", Scopes: basic, NamesScopes: true, EmailVerified: false, GroupsClaim: "groups", GroupPrefix: "/",
			Device: "PKCE",
		},
		"dex": {
			Path: "/dex", Scopes: offline + " groups", RefreshNeeds: "offline_access", ExactRedirects: true, EmailVerified: true,
			GroupsClaim: "groups", GroupsScope: "groups", Device: "secret in form", Removed: OAuthError{500, "invalid_request", ""},
			DeadToken: OAuthError{400, "invalid_request", "Refresh token is invalid."},
		},
		"auth0": {
			Path: "/", Scopes: offline, RefreshNeeds: "offline_access", ExactRedirects: true, NamesScopes: true, EmailVerified: true,
			GroupsClaim: "https://example.com/groups", Device: "public client", Removed: OAuthError{403, "invalid_grant", ""},
			WrongSecret: OAuthError{401, "access_denied", "Unauthorized"},
		},
		"gitlab": {Scopes: basic, NamesScopes: true, EmailVerified: true, GroupsClaim: "groups_direct"},
		"authentik": {
			Path: "/application/o/gatehouse/", Scopes: offline, RefreshNeeds: "offline_access", ExactRedirects: true, NamesScopes: true,
			EmailVerified: false, GroupsClaim: "groups", Device: "nothing",
		},
		"cognito": {
			Path: "/pool", Scopes: basic + " phone", OnlyLocalhost: true, ExactRedirects: true,
			EmailVerified: true, UserInfoVerified: "true", GroupsClaim: "cognito:groups",
		},
	}
	return profiles
}
