//go:build !unix

package pkiplan

// carefully is nothing where files have no owners to be wary of.
const carefully = 0
