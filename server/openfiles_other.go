//go:build !unix

package server

// openFileLimit stands in for one: Windows has none that a gateway would reach.
func openFileLimit() int64 { return 1 << 20 }
