package effect

import (
	"slices"
	"strings"
	"testing"

	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// ask reads "VERB [GROUP:]RESOURCE[/SUBRESOURCE]" or "VERB /PATH".
func ask(text string) *authorizer.AttributesRecord {
	verb, what, _ := strings.Cut(text, " ")
	if strings.HasPrefix(what, "/") {
		return &authorizer.AttributesRecord{Verb: verb, Path: what}
	}
	r := &authorizer.AttributesRecord{ResourceRequest: true, Verb: verb}
	if group, resource, found := strings.Cut(what, ":"); found {
		r.APIGroup, what = group, resource
	}
	r.Resource, r.Subresource, _ = strings.Cut(what, "/")
	return r
}

func TestARequestHasExactlyItsEffects(t *testing.T) {
	const shell, secret = Streams | Connects | OpensShell, HoldsCredential | YieldsCredential
	for request, want := range map[string]Set{
		"get pods":                     Reads,
		"watch apps:deployments":       Reads | OnCollection | Streams,
		"deletecollection pods":        Deletes | OnCollection,
		"patch pods/status":            Updates,
		"get pods/log":                 Reads | Streams,
		"get pods/exec":                Reads | shell | RunsCommand | YieldsCredential,
		"create pods/portforward":      Creates | shell,
		"get example.com:things/exec":  Reads | Streams,
		"get services/proxy":           Reads | Streams | Proxies | Connects,
		"get nodes/proxy":              Reads | Streams | Proxies | Connects | ReachesKubelet | YieldsCredential,
		"proxy nodes":                  Streams | ReachesKubelet | YieldsCredential,
		"list secrets":                 Reads | OnCollection | secret,
		"get example.com:secrets":      Reads,
		"create serviceaccounts/token": Creates | secret,
		"list namespaces":              Reads | OnCollection | ReadsNamespaces,
		"get namespaces/status":        Reads,
		"get *":                        Reads | YieldsCredential,
		"get /apis/apps":               Discovery,
		"get /apisix":                  0,
		"post /api":                    0,
		"get /debug/pprof":             YieldsCredential,

		"create authentication.k8s.io:tokenreviews":            Creates | Review | HoldsCredential,
		"create authentication.k8s.io:selfsubjectreviews":      Creates | Review | AsksWhoAmI,
		"create authorization.k8s.io:selfsubjectaccessreviews": Creates | Review | AsksCanI,
		"create example.com:codereviews":                       Creates,
		"get rbac.authorization.k8s.io:roles":                  Reads,
		"update rbac.authorization.k8s.io:roles":               Updates | YieldsCredential,
		"get certificates.k8s.io:clustertrustbundles":          Reads,
		"get certificates.k8s.io:certificatesigningrequests":   Reads | YieldsCredential,
		"create gatehouse.auth:accesstokens":                   Creates | SelfService | secret,
		"delete gatehouse.auth:accesstokens":                   Deletes | SelfService | HoldsCredential,
		"create gatehouse.auth:accessreviews":                  Creates | SelfService | Review,
		"get gatehouse.auth:recordings/cast":                   Reads | SelfService | Streams | YieldsCredential,
		"create gatehouse.auth:grants/decision":                Creates | YieldsCredential,
	} {
		if got := Of(ask(request)); got != want {
			t.Errorf("%s: got %019b, want %019b", request, got, want)
		}
	}
}

func TestSomeWritesAreOthersToo(t *testing.T) {
	for request, want := range map[string][]Write{
		"patch apps:deployments/scale": {{Effect: Updates}},
		"get apps:deployments/scale":   nil,
		"create pods/eviction":         {{Deletes, "pods", ""}},
		"create bindings":              {{Creates, "pods", "binding"}, {Updates, "pods", ""}},
		"create example.com:bindings":  nil,
	} {
		if got := AlsoWrites(ask(request)); !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", request, got, want)
		}
	}
}

func BenchmarkOf(b *testing.B) {
	for request := ask("get configmaps"); b.Loop(); {
		Of(request)
	}
}
