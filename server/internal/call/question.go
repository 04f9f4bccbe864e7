package call

import (
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Proxied reports whether the rest of the path belongs to a pod, service or node.
func (c *Call) Proxied() bool { return c.Info.Subresource == "proxy" }

// LongRunning reports whether the call may last for as long as its client likes.
func (c *Call) LongRunning() bool { return c.Upgrade != "" || c.IsStream() }

// IsStream is LongRunning by the path alone, which no header of a client's changes.
func (c *Call) IsStream() bool {
	switch c.Info.Subresource {
	case "attach", "exec", "log", "portforward", "proxy":
		return true
	}
	return c.Info.IsResourceRequest && (c.Info.Verb == "watch" || c.Info.Verb == "proxy")
}

// Attributes is the call as a question to an authorizer.
func (c *Call) Attributes() authorizer.AttributesRecord { return c.Question(c.Caller.User) }

// Question is Attributes for any user.
func (c *Call) Question(u user.Info) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: u, Verb: c.Info.Verb, ResourceRequest: c.Info.IsResourceRequest, Path: c.Info.Path,
		APIGroup: c.Info.APIGroup, APIVersion: c.Info.APIVersion, Resource: c.Info.Resource, Subresource: c.Info.Subresource,
		Namespace: c.Info.Namespace, Name: c.Info.Name,
	}
}

// Record returns a library's question as a plain struct.
func Record(a authorizer.Attributes) authorizer.AttributesRecord {
	return authorizer.AttributesRecord{
		User: a.GetUser(), Verb: a.GetVerb(), ResourceRequest: a.IsResourceRequest(), Path: a.GetPath(),
		APIGroup: a.GetAPIGroup(), APIVersion: a.GetAPIVersion(), Resource: a.GetResource(), Subresource: a.GetSubresource(),
		Namespace: a.GetNamespace(), Name: a.GetName(),
	}
}
