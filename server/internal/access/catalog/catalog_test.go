package catalog

import (
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func FuzzOnlyAKnownResourceIsResolved(f *testing.F) {
	var c Catalog
	c.Set([]Resource{{Name: "nodes"}, {Group: "apps", Name: "deployments", Namespaced: true, Aliases: []string{"deploy"}}})
	for _, seed := range []string{"", "deploy.other", "nodes/a/b", "./", "pods"} {
		f.Add(seed)
	}
	accepted := map[string]v1.Action{
		"nodes":            {Verb: "get", Resource: "nodes"},
		"nodes/a":          {Verb: "get", Resource: "nodes", Name: "a"},
		"deploy/web":       {Verb: "get", APIGroup: "apps", Resource: "deployments", Namespace: "n", Name: "web"},
		"Deployments.apps": {Verb: "get", APIGroup: "apps", Resource: "deployments", Namespace: "n"},
		"*":                {Verb: "get", Resource: "*", Namespace: "n"},
	}
	for written := range accepted {
		f.Add(written)
	}
	f.Fuzz(func(t *testing.T, written string) {
		action := v1.Action{Verb: "get", Resource: written, Namespace: "n"}
		known := c.Resolve(&action)
		if want, ok := accepted[written]; ok && (!known || action != want) {
			t.Fatalf("%q was read as %+v (known: %t), want %+v", written, action, known, want)
		}
		if !known || written == "*" {
			return
		}
		if got := action.APIGroup + "/" + action.Resource + " in " + action.Namespace; got != "/nodes in " &&
			got != "apps/deployments in n" {
			t.Fatalf("%q was read as %+v", written, action)
		}
	})
}
