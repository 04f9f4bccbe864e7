// Package yamlsize measures a client's YAML before a decoder expands it.
//
// It trusts no document. Decoders count aliases and not their size, so a few kilobytes
// that repeat one long string can take gigabytes; what passes here cannot.
package yamlsize

import (
	"bytes"

	"go.yaml.in/yaml/v3"
)

// Within reports whether a document is at most about limit bytes once its aliases are
// expanded. One that has aliases and cannot be read is not.
func Within(text []byte, limit int) bool {
	if !bytes.Contains(text, []byte("&")) || !bytes.Contains(text, []byte("*")) {
		return len(text) <= limit
	}
	var document yaml.Node
	return len(text) <= limit && yaml.Unmarshal(text, &document) == nil && spend(&document, limit, 0) >= 0
}

// spend returns what is left of a budget. Each node costs at least one, so a cycle of
// aliases ends too.
func spend(node *yaml.Node, budget, depth int) int {
	const maxDepth = 1000
	budget -= 1 + len(node.Value)
	if budget < 0 || depth > maxDepth {
		return -1
	}
	if node.Alias != nil {
		return spend(node.Alias, budget, depth+1)
	}
	for _, child := range node.Content {
		budget = spend(child, budget, depth+1)
		if budget < 0 {
			break
		}
	}
	return budget
}
