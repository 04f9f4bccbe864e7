package effect

import (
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
		"create serviceaccounts/token": Creates | secret | IssuesCredential,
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
		"create gatehouse.auth:accesstokens":                   Creates | SelfService | secret | IssuesCredential,
		"delete gatehouse.auth:accesstokens":                   Deletes | SelfService | HoldsCredential | NeedsNoPerson,
		"create gatehouse.auth:accessreviews":                  Creates | SelfService | Review,
		"get gatehouse.auth:recordings/cast":                   Reads | SelfService | Streams | YieldsCredential,
		"create gatehouse.auth:grants/decision":                Creates | YieldsCredential | NeedsNoPerson,
		"get gatehouse.auth:approvals":                         Reads | SelfService | HoldsCredential | NeedsNoPerson,
		"create gatehouse.auth:passkeyinvitations":             Creates | secret | IssuesCredential,
	} {
		if got := Of(ask(request)); got != want {
			t.Errorf("%s: got %019b, want %019b", request, got, want)
		}
	}
}

// spell is the reverse of ask, with any namespace and name.
func spell(requests []authorizer.AttributesRecord) string {
	var all []string
	for _, r := range requests {
		what := strings.Trim(r.APIGroup+":"+r.Resource+"/"+r.Subresource, ":/")
		all = append(all, strings.Join(strings.Fields(r.Verb+" "+what+" "+r.Namespace+" "+r.Name), " "))
	}
	return strings.Join(all, ", ")
}

func TestSomeRequestsAreOthersToo(t *testing.T) {
	for request, want := range map[string]string{
		"get pods":                                       "",
		"get pods/status":                                "get pods",
		"* pods/status":                                  "* pods",
		"patch apps:deployments/scale":                   "update apps:deployments",
		"get example.com:herds/unheard-of":               "get example.com:herds",
		"create example.com:herds/unheard-of":            "update example.com:herds",
		"create pods/eviction":                           "delete pods",
		"create pods/binding":                            "create bindings, update pods",
		"create bindings":                                "create pods/binding, update pods",
		"create example.com:bindings":                    "",
		"watch events":                                   "watch events.k8s.io:events",
		"patch events.k8s.io:events":                     "patch events",
		"get example.com:events":                         "",
		"get pods/log":                                   "",
		"create pods/exec":                               "",
		"get services/proxy":                             "",
		"create serviceaccounts/token":                   "",
		"create gatehouse.auth:users/certificate":        "",
		"create gatehouse.auth:grants/decision":          "update gatehouse.auth:grants",
		"get gatehouse.auth:recordings/cast":             "get gatehouse.auth:recordings",
		"delete gatehouse.auth:sshkeys/self":             "delete gatehouse.auth:sshkeys",
		"impersonate authentication.k8s.io:userextras/x": "",
	} {
		if got := spell(Equivalents(ask(request))); got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func TestAKubeletsPathsAreRequestsForPods(t *testing.T) {
	for path, want := range map[string]string{
		"":                          "",
		"/metrics":                  "",
		"/pods":                     "list pods",
		"//pods/":                   "list pods",
		"/runningpods/":             "list pods",
		"/logs/pods/":               "list pods/log",
		"/containerLogs/shop/web/c": "get pods/log shop web",
		"/run//shop/web/c":          "create pods/exec shop web",
		"/exec":                     "create pods/exec",
		"/attach/shop/web/uid/c":    "create pods/attach shop web",
		"/portForward/shop/web":     "create pods/portforward shop web",
	} {
		request := ask("get nodes/proxy")
		request.Path = "/api/v1/nodes/n:10250/proxy" + path
		if got := spell(Equivalents(request)); got != want {
			t.Errorf("%q: got %q, want %q", path, got, want)
		}
	}
}

func TestAProxysPathIsTheOneThatArrives(t *testing.T) {
	for sent, want := range map[string]string{"": "/", "/": "/", "//": "/", "//admin": "/admin", "/a//b//": "/a/b/", "/proxy": "/proxy"} {
		for _, proxy := range []string{"/api/v1/namespaces/proxy/pods/proxy/proxy", "/api/v1/nodes/namespaces/proxy"} {
			if got := ProxyPath(proxy + sent); got != want {
				t.Errorf("%s: got %q, want %q", proxy+sent, got, want)
			}
		}
	}
}

func TestAWritesReplyShowsWhatSomeReadWould(t *testing.T) {
	for request, want := range map[string]string{
		"get secrets":                               "",
		"create secrets":                            "get secrets",
		"deletecollection secrets":                  "list secrets",
		"patch apps:deployments/scale":              "get apps:deployments, get apps:deployments/scale",
		"create bindings":                           "list pods",
		"create pods/exec":                          "",
		"create serviceaccounts/token":              "",
		"create gatehouse.auth:accesstokens":        "",
		"delete gatehouse.auth:accesstokens":        "get gatehouse.auth:accesstokens",
		"create authentication.k8s.io:tokenreviews": "",
	} {
		if got := spell(ReadsLikeReply(ask(request))); got != want {
			t.Errorf("%s: got %q, want %q", request, got, want)
		}
	}
}

func BenchmarkOf(b *testing.B) {
	for request := ask("get configmaps"); b.Loop(); {
		Of(request)
	}
}
