package authz

import (
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
	"github.com/gatehouse/gatehouse/internal/routes"
)

const (
	authenticationGroup = "authentication.k8s.io"
	authorizationGroup  = "authorization.k8s.io"
)

// byLimits holds a request against a token's clusters and scopes. They are the
// credential's, so they bind under --as too.
func (a *Authorizer) byLimits(credential *identity.Credential, request *authorizer.AttributesRecord) (Decision, bool) {
	own := a.Cluster == routes.OwnAPIName
	if own && (IsDiscovery(request) || isWhoami(request) || isTokenItself(credential, request) || isConsoleLink(request)) {
		return Decision{}, false
	}
	if len(credential.Clusters) > 0 && (own || !slices.Contains(credential.Clusters, a.Cluster)) {
		return LimitedToClusters(credential), true
	}
	scopes := credential.Scopes
	if len(scopes) == 0 || IsDiscovery(request) || isWhoami(request) && scopes.Has(scope.Info) ||
		isAccessCheck(request) && scopes.Has(scope.CheckAccess) || readsNamespaces(request) && scopes.Has(scope.ListProjects) {
		return Decision{}, false
	}
	refusal := Decision{cause: byScopes, credential: credential}
	for _, s := range scopes {
		if !s.Covers(request.Namespace) {
			continue
		}
		rules, _ := a.Policy.ClusterRole(s.Role)
		if rule := firstAllowing(rules, request); rule != nil {
			if s.Escalating || !yieldsCredential(request) {
				return Decision{}, false
			}
			refusal.rule = rule
		}
	}
	return refusal, true
}

// IsDiscovery reports the paths that say what an API has, and whether it is up.
func IsDiscovery(request *authorizer.AttributesRecord) bool {
	if request.ResourceRequest || request.Verb != "get" {
		return false
	}
	first, _, _ := strings.Cut(strings.TrimPrefix(request.Path, "/"), "/")
	return slices.Contains([]string{"api", "apis", "openapi", "version", "healthz", "livez", "readyz"}, first) || request.Path == routes.Kubeconfig
}

func isWhoami(r *authorizer.AttributesRecord) bool {
	return r.Verb == "create" && r.APIGroup == authenticationGroup && r.Resource == "selfsubjectreviews"
}

func isAccessCheck(r *authorizer.AttributesRecord) bool {
	return r.Verb == "create" && (r.APIGroup == authorizationGroup && (r.Resource == "selfsubjectaccessreviews" || r.Resource == "selfsubjectrulesreviews") ||
		r.APIGroup == v1.GroupName && r.Resource == "accessreviews" && r.Subresource == "self")
}

func isTokenItself(credential *identity.Credential, r *authorizer.AttributesRecord) bool {
	return (r.Verb == "get" || r.Verb == "delete") && r.APIGroup == v1.GroupName && r.Resource == "accesstokens" && r.Name == credential.Name
}

// isConsoleLink widens nothing: the console's session has the limits of the token that asked.
func isConsoleLink(r *authorizer.AttributesRecord) bool {
	return !r.ResourceRequest && r.Verb == "post" && r.Path == routes.ConsoleLink
}

func readsNamespaces(r *authorizer.AttributesRecord) bool {
	return r.IsReadOnly() && r.APIGroup == "" && r.Resource == "namespaces" && r.Subresource == ""
}

// yieldsCredential judges the request and not the role's rules, so a role with
// wildcards keeps the rest of what it allows. A "*" in a question stands for anything.
func yieldsCredential(r *authorizer.AttributesRecord) bool {
	if !r.ResourceRequest {
		// An API server's /logs and /debug pages can show anything.
		return strings.HasPrefix(r.Path, "/logs") || strings.HasPrefix(r.Path, "/debug") || r.Path == "*"
	}
	if r.APIGroup == "*" || r.Resource == "*" || slices.Contains([]string{"*", "impersonate", "bind", "escalate", "issue", "assign", "proxy"}, r.Verb) {
		return true
	}
	switch r.APIGroup {
	case "":
		// A node's proxy reaches the kubelet's exec.
		return r.Resource == "secrets" || r.Resource == "nodes" && r.Subresource == "proxy" ||
			slices.Contains([]string{"*", "token", "exec", "attach", "ephemeralcontainers"}, r.Subresource)
	case "certificates.k8s.io":
		return r.Resource != "clustertrustbundles" || !r.IsReadOnly()
	case rbacv1.GroupName:
		return !r.IsReadOnly()
	case v1.GroupName:
		if r.Resource == "recordings" && r.Verb == "get" && r.Subresource != "" {
			return true // A session may have printed anything.
		}
		// Reviews change nothing, and ending a token, a key or a session only takes away.
		ends := r.Verb == "delete" && (r.Resource == "accesstokens" || r.Resource == "sshkeys" || r.Resource == "sessions")
		return !r.IsReadOnly() && !ends && !strings.HasSuffix(r.Resource, "reviews")
	}
	return false
}
