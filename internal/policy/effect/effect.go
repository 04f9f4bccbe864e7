// Package effect says what a request does: whether it reads, changes or deletes, opens a shell,
// or holds or yields a credential.
//
// It trusts the request's attributes to be as an API server reads them. Deny rules, scopes,
// grants, admission, audit and recording all ask here, so they cannot disagree about a request.
// The answers come from the table in table.go, and equivalents.go says which other requests one amounts to.
package effect

import (
	"iter"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apiserver/pkg/authorization/authorizer"
)

// Set is some effects.
type Set uint32

// The effects.
const (
	// Reads, Creates, Updates and Deletes follow from the verb.
	Reads Set = 1 << iota
	Creates
	Updates
	Deletes
	// OnCollection is a request that may reach many objects at once.
	OnCollection

	// Streams is a request that may last for as long as its client likes.
	Streams
	// Connects is a request whose admission operation is CONNECT, whatever its method.
	Connects
	// OpensShell is exec, attach and port-forward, which a GET and a POST open alike.
	OpensShell
	// RunsCommand is a shell in a pod that can be recorded.
	RunsCommand
	// Proxies is a request whose remaining path belongs to a pod, a service or a node.
	Proxies
	// ReachesKubelet is a way to a kubelet's own exec, attach and run, which cannot be recorded.
	ReachesKubelet

	// HoldsCredential is a request that may have a secret in its body, or in that of its reply.
	HoldsCredential
	// YieldsCredential is a request that can give its caller another credential, or further rights.
	YieldsCredential
	// IssuesCredential is a request whose reply is a new credential, which cannot be read again.
	IssuesCredential

	// Review is a question that is posted and never stored.
	Review
	// AsksWhoAmI and AsksCanI are the reviews of the caller's own identity and rights.
	AsksWhoAmI
	AsksCanI
	// Discovery is a read of what an API has, or of whether it is up.
	Discovery
	// ReadsNamespaces is a get, a list or a watch of namespaces.
	ReadsNamespaces
	// SelfService is a request that a right on RESOURCE/self lets into the own API, for the caller's own objects.
	SelfService
	// NeedsNoPerson is a request to the own API for enrolling, verifying, approving or revoking. No rule asks a passkey or approvers of it.
	NeedsNoPerson
)

// Has reports whether the set has any of some effects.
func (s Set) Has(effects Set) bool { return s&effects != 0 }

// Of returns a request's effects.
func Of(r *authorizer.AttributesRecord) (effects Set) {
	for _, row := range rowsFor(r) {
		if row.on.matches(r) && !effects.Has(row.unless) {
			effects = (effects | row.adds) &^ row.drops
		}
	}
	// In a question such as can-i, a "*" stands for anything.
	if r.Verb == "*" && r.ResourceRequest || r.APIGroup == "*" || r.Resource == "*" || r.Subresource == "*" || r.Path == "*" {
		effects |= YieldsCredential
	}
	return effects
}

// OfCoreSubresource returns the effects that a subresource of the core group has, whatever its resource and the verb.
func OfCoreSubresource(name string) Set {
	return Of(&authorizer.AttributesRecord{ResourceRequest: true, APIGroup: core, Subresource: name})
}

// LastingRights yields, with a name for messages, each right whose use can outlast a grant of it.
// The rules must not be changed.
func LastingRights() iter.Seq2[string, rbacv1.PolicyRule] {
	return func(yield func(string, rbacv1.PolicyRule) bool) {
		for _, row := range table {
			if row.lasting != "" && !yield(row.lasting, row.on.PolicyRule) {
				return
			}
		}
	}
}

// coreRows is the rows that can match a core resource without a subresource. Most requests are
// for those, and this spares them most of the table.
//
//nolint:gochecknoglobals // It is never changed.
var coreRows = slices.DeleteFunc(slices.Clone(table), func(row *row) bool {
	return row.lasting != "" || !slices.ContainsFunc(row.on.parts, func(part resourceParts) bool {
		return covers(row.on.APIGroups[0], core) && covers(part.subresource, "")
	})
})

func rowsFor(r *authorizer.AttributesRecord) []*row {
	if r.ResourceRequest && r.APIGroup == core && r.Subresource == "" {
		return coreRows
	}
	return table
}
