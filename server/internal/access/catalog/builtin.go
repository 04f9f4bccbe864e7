package catalog

import (
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const allVerbs = "create delete deletecollection get list patch update watch"

// OwnAPI returns the own API's resources. They are spelled out so that the doctor knows them without a
// running gateway, and a test holds them against that API's discovery.
func OwnAPI() []Resource {
	return []Resource{
		served(authenticationv1.GroupName, "selfsubjectreviews", "selfsubjectreview", "create"),
		served(v1.GroupName, "accessreviews", "accessreview", "create"),
		served(v1.GroupName, "accesstokens", "accesstoken token tokens", allVerbs),
		served(v1.GroupName, "admissionpolicies", "admissionpolicy", allVerbs),
		served(v1.GroupName, "approvals", "approval", "get list watch"),
		served(v1.GroupName, "approvals/decision", "", "create"),
		served(v1.GroupName, "certificaterevocations", "certificaterevocation", allVerbs),
		served(v1.GroupName, "certificates", "certificate", "delete get list watch"),
		served(v1.GroupName, "clusters", "cluster", "create delete get list patch update watch"),
		served(v1.GroupName, "clusters/token", "", "create"),
		served(v1.GroupName, "denyrules", "denyrule", allVerbs),
		served(v1.GroupName, "fleetbindings", "fleetbinding", allVerbs),
		served(v1.GroupName, "grantoffers", "grantoffer", "create"),
		served(v1.GroupName, "grantpolicies", "grantpolicy", allVerbs),
		served(v1.GroupName, "grants", "grant", "create delete get list watch"),
		served(v1.GroupName, "grants/decision", "", "create"),
		served(v1.GroupName, "passkeychallenges", "passkeychallenge", "create"),
		served(v1.GroupName, "passkeyinvitations", "passkeyinvitation", "create"),
		served(v1.GroupName, "passkeys", "passkey", "create delete get list watch"),
		served(v1.GroupName, "passkeytouches", "passkeytouch", "create"),
		served(v1.GroupName, "recordings", "recording", "delete get list"),
		served(v1.GroupName, "recordings/cast", "", "get"),
		served(v1.GroupName, "resourceaccessreviews", "resourceaccessreview", "create"),
		served(v1.GroupName, "sessions", "session", "delete get list"),
		served(v1.GroupName, "sshkeys", "sshkey", "create delete get list patch update watch"),
		served(v1.GroupName, "users", "user", allVerbs),
		served(v1.GroupName, "users/certificate", "", "create"),
		served(rbacv1.GroupName, "clusterrolebindings", "clusterrolebinding", allVerbs),
		served(rbacv1.GroupName, "clusterroles", "clusterrole", allVerbs),
		inNamespaces(served(rbacv1.GroupName, "rolebindings", "rolebinding", allVerbs)),
		inNamespaces(served(rbacv1.GroupName, "roles", "role", allVerbs)),
	}
}

// CheckedOnly returns the rights that the gateway checks at every destination, or with own at its own
// API, and that discovery does not list.
func CheckedOnly(own bool) []Resource {
	const authorization = "authorization.k8s.io"
	rights := []Resource{
		served("", "users", "", "impersonate"),
		served("", "groups", "", "impersonate"),
		inNamespaces(served("", "serviceaccounts", "", "impersonate")),
		served(authenticationv1.GroupName, "uids", "", "impersonate"),
		served(authorization, "selfsubjectaccessreviews", "", "create"),
		served(authorization, "selfsubjectrulesreviews", "", "create"),
	}
	if !own {
		return rights
	}
	return append(rights,
		served(v1.GroupName, "users", "", "issue"),
		served(v1.GroupName, "groups", "", "assign"),
		served(v1.GroupName, "history", "", "create get list"),
		served(v1.GroupName, "clusterlabels", "", "assign"),
		served(rbacv1.GroupName, "clusterroles", "", "bind escalate"),
		// A RoleBinding's role is checked in the binding's namespace.
		inNamespaces(served(rbacv1.GroupName, "clusterroles", "", "bind")),
		inNamespaces(served(rbacv1.GroupName, "roles", "", "bind escalate")),
	)
}

// served takes words that are separated by spaces.
func served(group, path, aliases, verbs string) Resource {
	name, subresource, _ := strings.Cut(path, "/")
	return Resource{Group: group, Name: name, Subresource: subresource, Aliases: strings.Fields(aliases), Verbs: strings.Fields(verbs)}
}

func inNamespaces(r Resource) Resource {
	r.Namespaced = true
	return r
}
