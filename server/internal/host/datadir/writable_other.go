//go:build !unix

package datadir

func writable(string) bool { return true }
