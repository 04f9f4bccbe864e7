package catalog

import (
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func FuzzOnlyAKnownResourceIsResolved(f *testing.F) {
	var c Catalog
	c.Set([]Resource{{Name: "nodes"}, {Group: "apps", Name: "deployments", Namespaced: true, Aliases: []string{"deploy"}}})
	for _, seed := range []string{"", "deploy/web", "Deployments.apps", "deploy.other", "nodes/a/b", "./", "pods"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, written string) {
		action := v1.Action{Verb: "get", Resource: written, Namespace: "n"}
		if !c.Resolve(&action) || written == "*" {
			return
		}
		if got := action.APIGroup + "/" + action.Resource + " in " + action.Namespace; got != "/nodes in " && got != "apps/deployments in n" {
			t.Fatalf("%q was read as %+v", written, action)
		}
	})
}
