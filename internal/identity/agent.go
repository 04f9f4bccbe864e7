package identity

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	// AgentsGroup has every agent, so that rules can select them. No RBAC binding sees it.
	AgentsGroup = gatewayPrefix + "agents"
	// agentGroupPrefix begins the group of the agents of one name.
	agentGroupPrefix = gatewayPrefix + "agent:"
	// AgentExtra names a user's agent in the gateway's and the clusters' audit logs.
	AgentExtra = extraPrefix + "agent"
)

// IsAgentGroup reports whether a group is one that only agents are in.
func IsAgentGroup(name string) bool {
	return name == AgentsGroup || strings.HasPrefix(name, agentGroupPrefix)
}

// AsAgent returns a user as one of their agents appears to rules.
func AsAgent(u user.DefaultInfo, agent string) user.DefaultInfo {
	u.Groups = append(slices.Clip(u.Groups), AgentsGroup, agentGroupPrefix+agent)
	u.Extra = map[string][]string{AgentExtra: {agent}}
	return u
}

// ForRBAC returns a user with an agent's name, but without its groups: a binding to those would give it more than its owner has.
func ForRBAC(u user.DefaultInfo, agent string) *user.DefaultInfo {
	u.Groups = slices.DeleteFunc(slices.Clone(u.Groups), IsAgentGroup)
	extra := map[string][]string{AgentExtra: {agent}}
	maps.Copy(extra, u.Extra) // Those of --as, which cannot set the gateway's own.
	u.Extra = extra
	return &u
}

// Describe names a user, or their agent, in a message.
func Describe(user, agent string) string {
	if agent == "" {
		return fmt.Sprintf("user %q", user)
	}
	return fmt.Sprintf("the agent %q of user %q", agent, user)
}
