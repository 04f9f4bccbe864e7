package console

import (
	"net/http"
	"net/url"
	"slices"
	"strings"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const own = routes.OwnAPI + "/apis/" + v1.GroupName + "/v1/"

// reachable reports whether the pages need a route. None of these is an upgrade, or answers with
// what a pod or a service wrote.
func reachable(method, path string) bool {
	const cluster = routes.Clusters + "/*/"
	patterns := map[string][]string{
		http.MethodGet: {
			own + "accesstokens", own + "grants", own + "sessions", own + "recordings", own + "recordings/*", own + "recordings/*/cast",
			own + "approvals", own + "approvals/*", own + "passkeys", own + "history", own + "history/access",
			own + "clusters", own + "users", own + "certificates", own + "sshkeys", own + "denyrules", own + "admissionpolicies",
			routes.OwnAPI + routes.Activity, routes.OwnAPI + routes.RuleMatches, cluster + "api/v1/namespaces",
		},
		http.MethodPost: {
			own + "accesstokens", own + "grants", own + "grants/*/decision",
			own + "approvals/*/decision", own + "passkeys", own + "passkeychallenges", own + "passkeytouches",
			own + "grantoffers", own + "accessreviews", own + "resourceaccessreviews", own + "certificaterevocations",
			routes.OwnAPI + "/apis/authentication.k8s.io/v1/selfsubjectreviews",
			cluster + "apis/authorization.k8s.io/v1/selfsubjectrulesreviews",
		},
		http.MethodDelete: {own + "accesstokens/*", own + "sessions/*", own + "passkeys/*", own + "sshkeys/*", own + "users/*"},
		http.MethodPatch:  {own + "users/*"},
	}
	segments := strings.Split(path, "/")
	return slices.ContainsFunc(patterns[method], func(route string) bool {
		return slices.EqualFunc(strings.Split(route, "/"), segments, func(want, got string) bool {
			return want == got || want == "*" && got != "" && got != "." && got != ".."
		})
	})
}

// pass sends a page's request through the chain, as the signed-in user. It goes by the decoded
// path, which is also the one that is sent.
func (s site) pass(w http.ResponseWriter, r *http.Request, path string) error {
	value, _, err := s.sessionOf(r)
	if err != nil {
		return err
	}
	if !reachable(r.Method, path) {
		return call.NotFound("the console does not pass this request on; use the gateway's API, with a credential")
	}
	e := chainRequest{method: r.Method, path: path, query: url.Values{}, as: value}
	for name, values := range r.URL.Query() {
		// The history refuses those that it does not know.
		if !slices.Contains([]string{"fieldSelector", "limit", "continue"}, name) && !strings.HasPrefix(path, own+"history") {
			return call.BadRequest("the console passes on no parameter but fieldSelector, limit and continue")
		}
		e.query[name] = values
	}
	if e.body, err = readBody(r); err != nil {
		return err
	}
	answer := &reply{header: http.Header{}, body: w}
	answer.begin = func() {
		// Whatever it is, no browser will take it for a page.
		w.Header().Set("Content-Type", "application/json")
		// Only its length tells a recording that was cut short from a whole one.
		for _, name := range []string{"Content-Length", "Warning", "Retry-After", "Audit-Id"} {
			if values := answer.header[name]; values != nil {
				w.Header()[name] = values
			}
		}
		w.WriteHeader(answer.code)
	}
	return s.send(answer, r, e)
}

// makeKubeconfig answers with a kubeconfig that holds a new token of the user's own, or no
// credential for those who cannot have tokens.
func (s site) makeKubeconfig(w http.ResponseWriter, r *http.Request) error {
	value, _, err := s.sessionOf(r)
	if err != nil {
		return err
	}
	config, err := s.template(r, value)
	if err != nil {
		return err
	}
	var token v1.AccessToken
	if value.Credential.UserUID != "" {
		token.APIVersion, token.Kind, token.Spec.Description = v1.GroupVersion().String(), "AccessToken", "kubeconfig from the console"
		if token, err = post[v1.AccessToken](s, r, chainRequest{path: own + "accesstokens", as: value}, token); err != nil {
			return err
		}
		config, err = kubeconfig.WithCredential(config, token.Spec.User,
			&clientcmdapi.AuthInfo{Token: token.Status.Token}, token.Spec.Clusters...)
		if err != nil {
			return err
		}
	}
	answer := map[string]string{"kubeconfig": string(config)}
	if !token.Status.ExpiresAt.IsZero() {
		answer["expiresAt"], _ = token.Status.ExpiresAt.MarshalQueryParameter() // It never fails.
	}
	writeJSON(w, http.StatusCreated, answer)
	return nil
}
