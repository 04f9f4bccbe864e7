package effect

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// spelling is another way to ask for the same, in the request's own API group.
type spelling struct{ verb, resource, subresource string }

// specialSpellings lists where a request is not what Equivalents takes it for by default. The first match counts.
//
//nolint:gochecknoglobals // It is never changed.
var specialSpellings = []struct {
	on pattern
	// same is empty for a right of its own, which neither shows nor changes its object.
	same []spelling
}{
	{on: resources("*", anyGroup, "*/attach */exec */log */portforward */proxy")},
	{on: resources("*", core, "serviceaccounts/token")},
	{on: resources("*", gatehouse, "users/certificate")},
	{resources("*", gatehouse, "*/self"), []spelling{{}}},
	{resources("create", core, "pods/eviction"), []spelling{{verb: "delete"}}},
	{resources("create", core, "pods/binding"), []spelling{{"create", "bindings", ""}, {verb: "update"}}},
	{resources("create", core, "bindings/*"), []spelling{{"create", "pods", "binding"}, {"update", "pods", ""}}},
}

// Equivalents returns the other requests that one amounts to, since they read or change the same object.
//
// Unless it is listed as special, a subresource shows and changes its object. So a custom
// resource's is bound from its first request, before discovery has told of it.
func Equivalents(r *authorizer.AttributesRecord) (all []authorizer.AttributesRecord) {
	if group, found := AliasGroup(r.APIGroup, r.Resource); found {
		all = append(all, *r)
		all[0].APIGroup = group
	}
	if r.Subresource == "" && r.Resource != "bindings" {
		return all
	}
	if r.APIGroup == core && r.Resource == "nodes" && r.Subresource == "proxy" {
		return throughKubelet(ProxyPath(r.Path))
	}
	for _, same := range spellingsOf(r) {
		other := *r
		other.Verb, other.Resource, other.Subresource = cmp.Or(same.verb, r.Verb), cmp.Or(same.resource, r.Resource), same.subresource
		all = append(all, other)
	}
	return all
}

func spellingsOf(r *authorizer.AttributesRecord) []spelling {
	for i := range specialSpellings {
		if specialSpellings[i].on.matches(r) {
			return specialSpellings[i].same
		}
	}
	switch effects := Of(r); {
	case r.Subresource == "":
		return nil
	case effects.Has(Creates | Updates | Deletes):
		return []spelling{{verb: "update"}}
	case effects.Has(Reads) || r.Verb == "*":
		return []spelling{{}}
	}
	return nil // Such as impersonating with userextras/KEY.
}

// AliasGroup returns the other API group that serves a resource's objects, if there is one.
func AliasGroup(group, resource string) (string, bool) {
	switch {
	case resource == "events" && group == core:
		return events, true
	case resource == "events" && group == events:
		return core, true
	}
	return "", false
}

// throughKubelet returns what a path of a kubelet's own API does to pods.
func throughKubelet(path string) []authorizer.AttributesRecord {
	// The paths for one pod are /WHAT/NAMESPACE/POD, with more to follow.
	parts := append(strings.Split(path[1:], "/"), "", "")
	onPod := func(verb, subresource string) []authorizer.AttributesRecord {
		return []authorizer.AttributesRecord{
			{ResourceRequest: true, Verb: verb, Resource: "pods", Subresource: subresource, Namespace: parts[1], Name: parts[2]},
		}
	}
	switch parts[0] {
	case "pods", "runningpods":
		return []authorizer.AttributesRecord{{ResourceRequest: true, Verb: "list", Resource: "pods"}}
	case "logs":
		// The node's log folder holds those of all its containers.
		return []authorizer.AttributesRecord{{ResourceRequest: true, Verb: "list", Resource: "pods", Subresource: "log"}}
	case "containerLogs":
		return onPod("get", "log")
	case "exec", "run", "checkpoint":
		return onPod("create", "exec")
	case "attach":
		return onPod("create", "attach")
	case "portForward":
		return onPod("create", "portforward")
	}
	return nil
}

// ProxyPath returns the path that a pod, a service or a node receives for a request to its proxy.
// An API server cleans it, so "/proxy/%2Fadmin" arrives as "/admin".
func ProxyPath(urlPath string) string {
	// After /api/v1 and any namespace come the resource, its name and "proxy".
	parts, own := strings.Split(strings.TrimPrefix(urlPath, "/"), "/"), 5
	if len(parts) > 2 && parts[2] == "namespaces" {
		own += 2
	}
	return utilnet.JoinPreservingTrailingSlash("/", strings.Join(parts[min(own, len(parts)):], "/"))
}

// ObjectName returns the name of a request's object, without the scheme and the port that a proxy's path may add.
func ObjectName(r *authorizer.AttributesRecord) string {
	if r.Subresource == "proxy" {
		if _, name, _, valid := utilnet.SplitSchemeNamePort(r.Name); valid {
			return name
		}
	}
	return r.Name
}

// MayName reports whether a name in a rule may mean what a request names. A proxy's path may add a scheme, and has
// one port by its number, by its name or by default. So only two numbers, or two names, are known to be different ports.
func MayName(listed string, r *authorizer.AttributesRecord) bool {
	if listed == r.Name || r.Subresource != "proxy" {
		return listed == r.Name
	}
	_, listedName, listedPort, valid := utilnet.SplitSchemeNamePort(listed)
	_, name, port, _ := utilnet.SplitSchemeNamePort(r.Name)
	if !valid || listedName != name {
		return false
	}
	listedNumber, listedErr := strconv.Atoi(listedPort)
	number, err := strconv.Atoi(port)
	if listedErr == nil && err == nil {
		return listedNumber == number
	}
	return listedErr == nil || err == nil || listedPort == "" || port == "" || listedPort == port
}

// ChangesStored reports whether a write acts on an object that is stored already, which its errors may then quote.
func ChangesStored(r *authorizer.AttributesRecord) bool {
	return slices.ContainsFunc(append(Equivalents(r), *r), func(same authorizer.AttributesRecord) bool {
		return Of(&same).Has(Updates | Deletes)
	})
}

// ReadsLikeReply returns the reads that show what the reply to a write can show. Whoever may make
// one of them may see that reply. It returns nil if the reply shows no stored object.
func ReadsLikeReply(r *authorizer.AttributesRecord) []authorizer.AttributesRecord {
	effects := Of(r)
	if !effects.Has(Creates|Updates|Deletes) || effects.Has(Review|Streams|IssuesCredential) {
		return nil
	}
	read := *r
	read.Verb, read.Path = "get", ""
	switch {
	case r.APIGroup == core && r.Resource == "bindings":
		// Its pod's name is in the body, so it may be any.
		read.Verb, read.Resource = "list", "pods"
	case effects.Has(OnCollection):
		read.Verb = "list"
	}
	if r.Subresource == "" {
		return []authorizer.AttributesRecord{read}
	}
	whole := read
	whole.Subresource = ""
	return []authorizer.AttributesRecord{whole, read}
}

// HasValues reports whether a resource's objects can be read redacted.
func HasValues(group, resource string) bool {
	return group == core && (resource == "secrets" || resource == "configmaps")
}
