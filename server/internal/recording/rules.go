package recording

import (
	"net/http"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// need is what all the rules that select a session ask for.
type need struct{ recorded, required, input, onCall bool }

// place is where a call leads. Without a namespace, it may reach any.
type place struct{ cluster, namespace string }

func needOf(rules []config.RecordingRule, caller *identity.Caller, at place) (n need) {
	n.onCall = caller.MustBeRecorded()
	n.recorded, n.required = n.onCall, n.onCall
	for i := range rules {
		rule := &rules[i]
		if among(rule.Clusters, at.cluster) && (at.namespace == "" || among(rule.Namespaces, at.namespace)) &&
			(selects(rule, caller.User) || selects(rule, caller.Real())) {
			n.recorded, n.required, n.input = true, n.required || *rule.Required, n.input || rule.Input
		}
	}
	return n
}

func among(names []string, name string) bool { return names == nil || slices.Contains(names, name) }

func selects(rule *config.RecordingRule, u *user.DefaultInfo) bool {
	in := func(users, groups []string) bool {
		return slices.Contains(users, u.Name) || slices.ContainsFunc(u.Groups, func(group string) bool { return slices.Contains(groups, group) })
	}
	return (rule.Users == nil && rule.Groups == nil || in(rule.Users, rule.Groups)) && !in(rule.ExceptUsers, rule.ExceptGroups)
}

// route is what a call has to do with a shell.
type route int

const (
	elsewhere route = iota
	// shell is an exec or an attach.
	shell
	// prelude is how kubectl finds the pod for one.
	prelude
	// detour may run a command in a way that cannot be recorded.
	detour
)

// routeOf is on every request's path.
func routeOf(c *call.Call, settings *config.Config) (route, place) {
	if c.Describe != nil {
		return serviceRoute(c, settings)
	}
	i, at := c.Info, place{c.Cluster, c.Info.Namespace}
	if c.Component != "" {
		at.cluster = c.ComponentCluster
	}
	switch {
	case i.APIGroup != "" || c.Public:
	case i.Resource == "nodes" && (i.Subresource == "proxy" || i.Verb == "proxy") && acts(c):
		// A kubelet has exec, attach and run for each of its pods.
		return detour, place{cluster: at.cluster}
	case i.Resource != "pods" || at.namespace == "":
	case (i.Subresource == "exec" || i.Subresource == "attach") && c.Upgrade != "":
		return shell, at
	case i.Subresource == "" && announces(c):
		return prelude, at
	}
	return elsewhere, at
}

func acts(c *call.Call) bool {
	return c.Upgrade != "" || c.Request.Method != http.MethodGet && c.Request.Method != http.MethodHead
}

// announces goes by the header in which kubectl names its command. The last two wait for their pod only if they will attach.
func announces(c *call.Call) bool {
	command := c.Request.Header["Kubectl-Command"]
	if len(command) == 0 {
		return false
	}
	switch command[0] {
	case "kubectl exec", "kubectl attach", "kubectl cp":
		return true
	case "kubectl run", "kubectl debug":
		return c.Info.Verb == "list" || c.Info.Verb == "watch"
	}
	return false
}

// serviceRoute is for a URL. One that is reached with a component's certificate may be that cluster's kubelet or API server.
func serviceRoute(c *call.Call, settings *config.Config) (route, place) {
	at := slices.IndexFunc(settings.Services, func(s config.Service) bool { return s.Name == c.Service && s.Component != "" })
	if at < 0 || !acts(c) {
		return elsewhere, place{}
	}
	for segment := range strings.SplitSeq(settings.Services[at].URL+c.Request.URL.Path, "/") {
		if segment == "exec" || segment == "attach" || segment == "run" {
			return detour, place{cluster: settings.Services[at].Cluster}
		}
	}
	return elsewhere, place{}
}
