package doctor

import (
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// ownPaths returns the requests for the own API's paths that are decided, save those of discovery.
func ownPaths() []v1.Action {
	return []v1.Action{
		{Verb: "get", Path: routes.Kubeconfig}, {Verb: "head", Path: routes.Kubeconfig},
		{Verb: "get", Path: routes.Doctor}, {Verb: "head", Path: routes.Doctor}, {Verb: "post", Path: routes.DoctorLogin},
		{Verb: "get", Path: routes.Backup}, {Verb: "get", Path: routes.Activity}, {Verb: "get", Path: routes.RuleMatches},
		{Verb: "post", Path: routes.Logout}, {Verb: "post", Path: routes.ConsoleLink},
	}
}

// pathRequests returns the requests for paths that a destination can get, and that an entry's one URL may match.
func pathRequests(policy *access.Policy, entry rbacv1.PolicyRule) (requests []v1.Action) {
	if len(entry.NonResourceURLs) == 0 {
		return nil
	}
	var paths []string
	target, sample := policy.Target, sampleOf(entry.NonResourceURLs[0])
	service := routes.Services + "/" + target.Service + "/"
	switch {
	case target.IsOwnAPI():
		requests = append(ownPaths(), v1.Action{Verb: "get", Path: "/apis"}, v1.Action{Verb: "get", Path: "/version"})
		if isBelow(sample, "/api", "/apis", "/openapi") && !isResourcePath(sample) {
			requests = append(requests, v1.Action{Verb: "get", Path: sample})
		}
		paths = []string{"/openapi/v3"}
	case target.Service != "" && strings.HasPrefix(sample, service):
		paths = []string{sample}
	case target.Service != "":
		paths = []string{service}
	}
	// A cluster may serve any other path, directly or through a component's service.
	if !target.IsOwnAPI() && !target.IsURLService() && !isGatewayPath(sample) && !isResourcePath(sample) {
		paths = append(paths, sample)
	}
	for _, path := range paths {
		for _, verb := range catalog.PathVerbs() {
			if !strings.ContainsAny(path, "?#") {
				requests = append(requests, v1.Action{Verb: verb, Path: path})
			}
		}
	}
	return requests
}

// sampleOf returns a path that a pattern matches.
func sampleOf(pattern string) string {
	switch prefix, open := strings.CutSuffix(pattern, "*"); {
	case prefix == "":
		return "/any"
	case open && strings.HasSuffix(prefix, "/"):
		return prefix + "any"
	default:
		return prefix
	}
}

func isBelow(path string, roots ...string) bool {
	return slices.ContainsFunc(roots, func(root string) bool { return strings.HasPrefix(path+"/", root+"/") })
}

// isGatewayPath reports whether a path has a meaning at the gateway, and none at an API server.
func isGatewayPath(path string) bool {
	return isBelow(path, routes.OwnAPI, routes.Clusters, routes.Services, loginRoot) ||
		slices.ContainsFunc(ownPaths(), func(own v1.Action) bool { return isBelow(path, own.Path) })
}

// loginRoot begins the paths of sign-on and of SSH logins, which need no credential.
const loginRoot = "/login"

func isResourcePath(path string) bool {
	info, err := sanitize.NewParser().Parse(&http.Request{Method: http.MethodGet, URL: &url.URL{Path: path}})
	return err != nil || info.IsResourceRequest
}

// unknownPath says why no destination gets a request that a pattern matches.
func unknownPath(pattern string) problem {
	const prefixed = "a rule sees a path without the prefix of its route"
	cluster, rest, _ := strings.Cut(strings.TrimPrefix(pattern, routes.Clusters+"/"), "/")
	own, sample := strings.TrimPrefix(pattern, routes.OwnAPI), sampleOf(pattern)
	switch {
	case own == routes.Ready, isBelow(sampleOf(own), loginRoot):
		return problem{"the gateway answers there without asking who calls", "take it out; to stop a login, disable the user"}
	case isResourcePath(sample), isResourcePath(sampleOf(own)), isBelow(sample, routes.Clusters) && isResourcePath(sampleOf("/"+rest)):
		return problem{"it is the path of a resource", "name that under apiGroups and resources"}
	case isBelow(sample, routes.OwnAPI):
		return problem{prefixed, fmt.Sprintf("write %q, with clusters: [%s]", orEverything(own), routes.OwnAPIName)}
	case isBelow(sample, routes.Clusters):
		return problem{prefixed, fmt.Sprintf("write %q, and name the cluster %q under clusters", orEverything("/"+rest), cluster)}
	case strings.ContainsAny(pattern, "?#"):
		return problem{"a rule sees a path without its query", "take that off"}
	case isBelow(sample, routes.Services):
		return problem{"no service has such a path", "write " + routes.Services + "/NAME/*, with the name of a configured service"}
	}
	return problem{"the own API has no such path", "check its spelling"}
}

func orEverything(pattern string) string {
	if strings.Trim(pattern, "/*") == "" {
		return "*"
	}
	return pattern
}
