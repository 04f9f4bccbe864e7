//go:build !unix

package atomicfile

import "io/fs"

// OwnerOf returns nil: files here have no numeric owner.
func OwnerOf(fs.FileInfo) *Owner { return nil }
