// Package loginapi is what a gateway and its clients send each other to sign in: the routes below
// the own API's prefix, and their JSON. It trusts nothing and checks nothing. Secrets travel in
// bodies alone, which are never logged.
package loginapi

import (
	"slices"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
)

// The routes that need no credential. InfoPath is read, and the others are posted to.
const (
	InfoPath        = "/login/info"
	StartPath       = "/login/start"
	FinishPath      = "/login/finish"
	DeviceStartPath = "/login/device/start"
	DevicePollPath  = "/login/device/poll"
	RenewPath       = "/login/renew"
	EndPath         = "/login/end"
	ExchangePath    = "/login/exchange"
)

// IsPublic reports whether a path is one of those.
func IsPublic(path string) bool {
	return slices.Contains([]string{
		InfoPath, StartPath, FinishPath, DeviceStartPath, DevicePollPath, RenewPath, EndPath, ExchangePath,
	}, path)
}

// Info is what anyone may know before signing in.
type Info struct {
	// CA is what the gateway's kubeconfigs trust, in PEM form; empty means the system's roots.
	CA string `json:"ca,omitempty"`
	// Issuer is the provider, if people can sign in with one.
	Issuer string `json:"issuer,omitempty"`
	// RedirectURIs, if any, are the loopback addresses that the provider knows.
	RedirectURIs []string `json:"redirectURIs,omitempty"`
}

// Start begins a sign-on in the browser. For the device flow only Fresh counts.
type Start struct {
	RedirectURI string `json:"redirectURI,omitempty"`
	// CodeChallenge is PKCE's, by S256.
	CodeChallenge string `json:"codeChallenge,omitempty"`
	// Fresh has the provider ask who it is, whatever session it has.
	Fresh bool `json:"fresh,omitempty"`
}

// Started says where the user is to go.
type Started struct {
	URL   string `json:"url"`
	State string `json:"state"`
	// The device flow has a code to enter or compare there, and the seconds between polls.
	UserCode string `json:"userCode,omitempty"`
	Interval int64  `json:"interval,omitempty"`
}

// Finish brings what the provider sent back. A poll of the device flow has only the state.
type Finish struct {
	State        string `json:"state"`
	Code         string `json:"code,omitempty"`
	CodeVerifier string `json:"codeVerifier,omitempty"`
	// Error and ErrorDescription are the provider's, if it sent those in place of a code. They are for the operator's log.
	Error            string `json:"error,omitempty"`
	ErrorDescription string `json:"errorDescription,omitempty"`
}

// Login names a login by its secret, to renew or to end it.
type Login struct {
	Secret string `json:"loginSecret"`
}

// Exchange presents a workload's ID token.
type Exchange struct {
	IDToken string `json:"idToken"`
}

// Issued is a new token, or for a poll that has to be repeated only Pending.
type Issued struct {
	Pending string `json:"pending,omitempty"`

	Token string `json:"token,omitempty"`
	User  string `json:"user,omitempty"`
	// Groups is nil from a gateway of the first release.
	Groups []string `json:"groups,omitzero"`
	// Clusters are those that the token is limited to.
	Clusters []string `json:"clusters,omitempty"`
	// IssuedAt lets a client whose clock is wrong tell how long the token lasts.
	IssuedAt       time.Time `json:"issuedAt,omitzero"`
	ExpiresAt      time.Time `json:"expiresAt,omitzero"`
	LoginExpiresAt time.Time `json:"loginExpiresAt,omitzero"`
	// LoginSecret comes once, with a new login.
	LoginSecret string `json:"loginSecret,omitempty"`
	// Hints tell a user who has signed in of what they may miss.
	Hints []string `json:"hints,omitempty"`
	// CA is as in Info. By it a login learns of the gateway's next CA.
	CA string `json:"ca,omitempty"`

	// Findings are the answer of routes.DoctorLogin, which issues nothing.
	Findings []finding.Finding `json:"findings,omitempty"`
}

// The values of Pending, as in RFC 8628.
const (
	AuthorizationPending = "authorization_pending"
	SlowDown             = "slow_down"
)

// Audience is the default one of workloads' ID tokens for a gateway's URL.
func Audience(gateway string) string { return strings.TrimSuffix(strings.ToLower(gateway), ":443") }
