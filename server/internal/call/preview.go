package call

import v1 "github.com/gatehouse/gatehouse/api/v1"

// Preview is what a cluster's destination fails with, in place of carrying out a request that waits for approval.
// To code that does not look for it, it is a refusal.
type Preview struct {
	// Name is the object's, which a create has only in its body.
	Name string
	// Object is the state that Pinned is bound to. It is nil for a plain create, and for what cannot be pinned.
	Object *v1.ObjectState
	// Creates is set if a PUT or an apply would create. IsDryRun is set if the request is sure to store nothing.
	Creates, IsDryRun bool
	// Diff shows no secret's value.
	Diff string
	// Pinned, of MediaType, is what to send once the request is approved. It is nil if the request's own will do.
	Pinned    []byte
	MediaType string
}

func (p *Preview) Error() string { return p.Unwrap().Error() }

// Unwrap returns the refusal.
func (*Preview) Unwrap() error {
	return Forbidden("a deny rule asks for approvers, and this request cannot wait for them")
}
