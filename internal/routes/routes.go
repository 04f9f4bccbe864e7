// Package routes names the paths that the gateway serves, for the server and its clients alike.
//
// It holds constants only, and trusts nothing. Programs depend on each of them, so none may change.
package routes

// OwnAPIName stands for the gateway's own API wherever a cluster's name is expected: in a
// kubeconfig's contexts, in a token's clusters and in a rule's.
const OwnAPIName = "gatehouse"

// OwnAPIHeader marks the own API's responses, so that a client can tell when it has been
// pointed at something else.
const OwnAPIHeader = "Gatehouse-Api"

// The prefixes that choose a destination. Any other path belongs to a cluster.
const (
	// OwnAPI is the prefix of the gateway's own API.
	OwnAPI = "/gatehouse"
	// Clusters is followed by a cluster's name.
	Clusters = "/clusters"
	// Services is followed by a service's name.
	Services = "/services"
)

// The paths below OwnAPI that are no resources. Package loginapi has those of sign-on.
const (
	// Ready tells anyone whether the gateway should get traffic.
	Ready = "/readyz"
	// SSHChallenge gives anyone a challenge for an SSH login.
	SSHChallenge = "/login/ssh"
	// Connect is where a connector opens its tunnel, as a websocket.
	Connect = "/connect"
	// Kubeconfig is a kubeconfig without a credential.
	Kubeconfig = "/kubeconfig"
	// Doctor is the gateway's report on itself.
	Doctor = "/doctor"
	// DoctorLogin ends a sign-on with a report on it, and makes no login.
	DoctorLogin = "/doctor/login"
	// Backup streams the store.
	Backup = "/backup"
	// Logout ends the caller's login.
	Logout = "/logout"
	// ConsoleLink issues a link that signs the caller in to the console.
	ConsoleLink = "/console-link"
	// Activity counts the recent requests, for the console's overview.
	Activity = "/activity"
	// RuleMatches counts how often each deny rule and admission policy has matched.
	RuleMatches = "/rule-matches"
)

// The console's pages that messages and commands lead to. Each follows "#/" in its URL.
const (
	// PasskeysPage lists and adds the user's own.
	PasskeysPage = "passkeys"
	// VerifyPage is followed by a credential's ID.
	VerifyPage = PasskeysPage + "/"
	// RequestPage is followed by the name of a grant or an approval.
	RequestPage = "requests/"
)
