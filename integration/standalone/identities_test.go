package standalone

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestOnlyAClearYesFromATokenReviewCounts(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	var review atomic.Value
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		if !strings.HasSuffix(r.URL.Path, "/tokenreviews") {
			return
		}
		if status := review.Load(); status == "500" {
			w.WriteHeader(http.StatusInternalServerError)
			io.Copy(w, r.Body)
		} else {
			fmt.Fprintf(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","status":%s}`, status)
		}
	})
	const who = `"user":{"username":"robot","groups":["all"]}`
	for status, code := range map[string]int{
		`{"authenticated":false,` + who + `}`: 401, `{` + who + `}`: 401, `{"authenticated":true,"error":"partly",` + who + `}`: 401,
		`{"authenticated":true,"user":{"groups":["all"]}}`:                       401,
		`{"authenticated":true,"user":{"username":"robot ","groups":["all"]}}`:   401,
		`{"authenticated":true,"user":{"username":"a","groups":["gatehouse:"]}}`: 401,
		"500": 503, "not JSON": 503,
	} {
		review.Store(status)
		g.WithToken(t, "the-clusters-own").Get("/api/v1/pods").Is(t, code)
		Contains(t, m.One(t).URL.Path, "tokenreviews")
	}
	Lacks(t, g.Log(), "the-clusters-own")
	review.Store(`{"authenticated":true,"user":{"username":"robot","groups":[" all"]}}`)
	g.WithToken(t, "of-a-padded-group").Get("/api/v1/pods").Is(t, 403, "no RBAC rule")
	m.Take()

	review.Store(`{"authenticated":true,` + who + `}`)
	for _, token := range []string{
		"", " padded", "two words", alice.Token[:40], alice.Token + "x",
		`"` + alice.Token + `"`, strings.ToUpper(alice.Token), "Bearer_" + alice.Token,
	} {
		g.Anonymous(t).Raw("GET /api/v1/pods", "Authorization: Bearer "+token).Is(t, 401)
	}
	m.None(t)

	// It is reviewed once, and then goes on unchanged with nothing of the gateway's.
	g.WithToken(t, "the-clusters-own").Raw("GET /api/v1/pods").Is(t, 200)
	g.Anonymous(t).Raw("GET /api/v1/pods?watch=1&access_token=the-clusters-own").Is(t, 200)
	seen := m.Take()
	Equal(t, len(seen), 3)
	for _, r := range seen[1:] {
		Equal(t, r.Header, http.Header{"Authorization": {"Bearer the-clusters-own"}, "X-Forwarded-For": {"127.0.0.1"}})
	}
}

func TestImpersonationSendsNoGroupThatTheClusterAddsItself(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartGateway(t, "clusters: [{kubeconfig: "+m.Kubeconfig+", authorization: {modes: [Upstream]}}]")
	for _, c := range []struct {
		name         string
		groups, sent []string
	}{
		{"bob", nil, nil},
		{"system:serviceaccount:a:b", nil, nil},
		{"system:anonymous", nil, nil},
		{"bob", []string{"dev", "system:authenticated"}, []string{"dev"}},
		// Without it, the cluster would add the groups of service accounts.
		{"system:serviceaccount:a:b", []string{"system:authenticated"}, []string{"system:authenticated"}},
	} {
		headers := []string{"Impersonate-User: " + c.name}
		for _, group := range c.groups {
			headers = append(headers, "Impersonate-Group: "+group)
		}
		g.As(t, g.Admin()).Get("/api", headers...).Is(t, 200)
		Equal(t, m.One(t).Header["Impersonate-Group"], c.sent)
	}
}
