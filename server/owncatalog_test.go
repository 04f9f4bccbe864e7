package server

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// The doctor spells out the own API, since it may run without a gateway.
func TestTheDoctorKnowsEveryResourceAndPathOfTheOwnAPI(t *testing.T) {
	g, err := newGateway(Options{Listen: "127.0.0.1:0", DataDir: t.TempDir(), Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		t.Fatal(err)
	}
	defer g.close()
	if err := g.open(t.Context()); err != nil {
		t.Fatal(err)
	}
	var served, known []string
	for _, group := range discover[metav1.APIGroupList](t, g, "/apis").Groups {
		for _, r := range discover[metav1.APIResourceList](t, g, "/apis/"+group.PreferredVersion.GroupVersion).APIResources {
			aliases := strings.Fields(r.SingularName + " " + strings.Join(r.ShortNames, " "))
			served = append(served, fmt.Sprintln(group.Name, r.Name, r.Namespaced, aliases, []string(r.Verbs)))
		}
	}
	for _, r := range catalog.OwnAPI() {
		known = append(known, fmt.Sprintln(r.Group, strings.TrimSuffix(r.Name+"/"+r.Subresource, "/"), r.Namespaced, r.Aliases, r.Verbs))
	}
	slices.Sort(served)
	slices.Sort(known)
	if !slices.Equal(served, known) {
		t.Errorf("the own API serves\n%s\nand catalog.OwnAPI has\n%s", served, known)
	}

	for pattern := range g.features.paths {
		_, path, _ := strings.Cut(pattern, "/")
		path = "/" + path
		warnings := g.ruleChecker(nil).Warnings(t.Context(), &v1.DenyRule{Spec: v1.DenyRuleSpec{
			Rules: []rbacv1.PolicyRule{{Verbs: []string{"*"}, NonResourceURLs: []string{path}}},
		}})
		// No rule on a URL has a say over what is public, or over what is decided as a resource.
		if (len(warnings) > 0) != (ownapi.IsPublic(path) || strings.HasPrefix(path, "/apis/")) {
			t.Errorf("a rule on %s gets the warnings %q; see ownPaths in package doctor", path, warnings)
		}
	}
}

func discover[T any](t *testing.T, g *gateway, path string) (document T) {
	t.Helper()
	w := httptest.NewRecorder()
	c := call.New(w, httptest.NewRequestWithContext(t.Context(), "GET", path, nil))
	defer c.Finish()
	c.Access.Caller, c.Verdict = &identity.Caller{User: &user.DefaultInfo{Name: "ann"}}, access.Verdict{Allowed: true, View: access.Whole}
	if err := sanitize.NewParser().Run(c); err != nil || g.own.Serve(c) != nil || json.Unmarshal(w.Body.Bytes(), &document) != nil {
		t.Fatalf("%s was not served: %v %s", path, err, w.Body)
	}
	return document
}
