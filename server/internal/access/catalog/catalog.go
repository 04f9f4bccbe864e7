// Package catalog knows which resources a destination has, and which of them lie in
// namespaces.
//
// It trusts the destination's discovery. What it does not know it says so of, and its
// users then take the cautious reading. A cluster's is at most a minute old while the
// cluster answers.
package catalog

import (
	"cmp"
	"slices"
	"strings"
	"sync/atomic"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Resource is a resource, or with a Subresource one of its parts.
type Resource struct {
	Group, Name, Subresource string
	Namespaced               bool
	// Kind is known only from discovery.
	Kind string
	// Aliases are the other names that kubectl takes for it.
	Aliases []string
	// Verbs are those that it is served with.
	Verbs []string
}

// Catalog is one destination's resources. Its zero value knows nothing.
type Catalog struct {
	known   atomic.Pointer[contents]
	version atomic.Pointer[string]
	// tags are the ETags of the two documents that known was read from. Only one Read runs at a time.
	tags [2]string
}

type contents struct {
	list  []Resource
	byKey map[[3]string]*Resource
}

// Set replaces the contents. Where names collide, the earlier resource wins.
func (c *Catalog) Set(resources []Resource) {
	next := &contents{list: make([]Resource, 0, len(resources)), byKey: make(map[[3]string]*Resource, len(resources))}
	for _, r := range resources {
		if key := [3]string{r.Group, r.Name, r.Subresource}; next.byKey[key] == nil {
			next.list = append(next.list, r)
			next.byKey[key] = &next.list[len(next.list)-1]
		}
	}
	c.known.Store(next)
}

// All returns the resources, which must not be changed.
func (c *Catalog) All() []Resource {
	if known := c.known.Load(); known != nil {
		return known.list
	}
	return nil
}

func (c *Catalog) find(group, name, subresource string) *Resource {
	if known := c.known.Load(); known != nil {
		return known.byKey[[3]string{group, name, subresource}]
	}
	return nil
}

// ClusterScoped is true only of a resource that is known to lie outside namespaces.
func (c *Catalog) ClusterScoped(group, name string) bool {
	r := c.find(group, name, "")
	return r != nil && !r.Namespaced
}

// Namespaced is true only of a resource that is known to lie in namespaces.
func (c *Catalog) Namespaced(group, name string) bool {
	r := c.find(group, name, "")
	return r != nil && r.Namespaced
}

// KindOf is empty for a resource that is not known.
func (c *Catalog) KindOf(group, name string) string {
	if r := c.find(group, name, ""); r != nil {
		return r.Kind
	}
	return ""
}

// StoresNothing is true only of a resource that is known to take no verb but create, such as a
// review or a request for a credential that an aggregated API serves.
func (c *Catalog) StoresNothing(group, name string) bool {
	r := c.find(group, name, "")
	return r != nil && slices.Equal(r.Verbs, []string{"create"})
}

// MayServe is false only if a resource, written as in RBAC, is known to be absent.
func (c *Catalog) MayServe(group, resource string) bool {
	return c.known.Load() == nil || slices.ContainsFunc(c.All(), func(r Resource) bool {
		return (group == "*" || group == r.Group) && resource == strings.TrimSuffix(r.Name+"/"+r.Subresource, "/")
	})
}

// KnowsVerb is false of an action whose verb no request and no check of Kubernetes' or the gateway's has.
func (c *Catalog) KnowsVerb(action *v1.Action) bool {
	// These are checked, and never sent. Constrained impersonation adds more after a colon.
	const checked = "* impersonate impersonate-on bind escalate approve sign attest use proxy issue assign " +
		"request-serviceaccounts-token-audience unsafe-delete-ignore-read-errors"
	if action.Path != "" {
		return action.Verb == "*" || slices.Contains(PathVerbs(), action.Verb)
	}
	served := strings.Fields(allVerbs)
	if r := c.find(action.APIGroup, action.Resource, action.Subresource); r != nil && len(r.Verbs) > 0 {
		served = r.Verbs
	}
	family, _, _ := strings.Cut(action.Verb, ":")
	return slices.Contains(served, action.Verb) || slices.Contains(strings.Fields(checked), family)
}

// PathVerbs returns the verbs of requests for a path that is no resource, which are their methods.
func PathVerbs() []string { return strings.Fields("get head post put patch delete options") }

// Locate gives an action the namespace that the real request would have. Clients ask
// with their current one whatever the resource.
func (c *Catalog) Locate(action *v1.Action) {
	switch {
	case action.APIGroup == "" && action.Resource == "namespaces":
		action.Namespace = action.Name
		if action.Verb == "list" || action.Verb == "watch" || action.Verb == "create" {
			action.Namespace = ""
		}
	case action.Path != "", c.ClusterScoped(action.APIGroup, action.Resource):
		action.Namespace = ""
	}
}

// Resolve reads an action's resource as kubectl would, such as "deploy", "pods/log" or
// "deployments.apps/NAME", and reports whether the destination has it.
func (c *Catalog) Resolve(action *v1.Action) bool {
	defer c.Locate(action)
	if action.Path != "" || action.Resource == "*" {
		return true
	}
	written, after, _ := strings.Cut(action.Resource, "/")
	name, group, _ := strings.Cut(strings.ToLower(written), ".")
	group = cmp.Or(action.APIGroup, group)
	at := slices.IndexFunc(c.All(), func(r Resource) bool {
		return (group == "" || group == r.Group) && (r.Name == name || slices.Contains(r.Aliases, name))
	})
	if at >= 0 {
		group, name = c.All()[at].Group, c.All()[at].Name
	}
	action.APIGroup, action.Resource = group, name
	switch {
	case after == "":
	case at < 0 || after == "self" || action.Name != "" || c.find(group, name, after) != nil:
		action.Subresource = after
	default:
		action.Name = after
	}
	return at >= 0
}
