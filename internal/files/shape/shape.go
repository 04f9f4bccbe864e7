// Package shape measures a document before anything decodes it.
//
// It trusts no document. Decoding takes hundreds of bytes for a value that is written in two, and some
// of it takes time by the square of the depth. Measuring takes time by the document's length.
package shape

import (
	"fmt"
	"strconv"
)

// Size is how large a document is once it has been decoded, or how large it may be.
type Size struct {
	// Bytes has YAML's aliases expanded.
	Bytes int
	// Nodes counts keys, values, lists and objects.
	Nodes int
	Depth int
}

// Check names the first limit that a size is past.
func (s Size) Check(limit Size) error {
	switch {
	case s.Bytes > limit.Bytes:
		return fmt.Errorf("it is larger than %s, with any YAML aliases expanded", Bytes(limit.Bytes))
	case s.Nodes > limit.Nodes:
		return fmt.Errorf("it has more than %d keys and values", limit.Nodes)
	case s.Depth > limit.Depth:
		return fmt.Errorf("it is nested more than %d levels deep", limit.Depth)
	}
	return nil
}

// Bytes words a limit that is a whole number of KiB.
func Bytes(n int) string {
	if n%(1<<20) == 0 {
		return strconv.Itoa(n>>20) + " MiB"
	}
	return strconv.Itoa(n>>10) + " KiB"
}

// OfJSON never underrates what a decoder makes of a text, even one that is not well-formed.
func OfJSON(text []byte) Size {
	size, depth, inWord := Size{Bytes: len(text)}, 0, false
	for i := 0; i < len(text); i++ {
		wasInWord := inWord
		inWord = false
		switch text[i] {
		case '"':
			size.Nodes++
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '{', '[':
			size.Nodes++
			depth++
			size.Depth = max(size.Depth, depth)
		case '}', ']':
			depth = max(depth-1, 0)
		case ',', ':', ' ', '\t', '\r', '\n':
		default:
			inWord = true
			if !wasInWord {
				size.Nodes++
			}
		}
	}
	return size
}
