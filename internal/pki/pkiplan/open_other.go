//go:build !unix

package pkiplan

// noFollowFlags is nothing where files have no owners to be wary of.
const noFollowFlags = 0
