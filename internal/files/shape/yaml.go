package shape

import (
	"bytes"
	"errors"
	"io"

	"go.yaml.in/yaml/v3"
)

// Indicators counts the characters that may begin a key, a value or a collection in YAML. No document has more than
// three nodes for each, so this bounds what parsing it takes. Those within text count too: only a parser can tell.
func Indicators(text []byte) (count int) {
	for i, c := range text {
		switch c {
		case ',', ':', '[', '{':
			count++
		case '-', '?':
			// A list's dash is followed by a space, and a name's hyphen by a letter or a digit.
			if i+1 == len(text) || text[i+1] < '0' || text[i+1] > 'z' {
				count++
			}
		}
	}
	return count
}

// OfYAML measures all the documents of a text, and stops soon after it has passed a limit. It parses the text, so bound
// Indicators first. wellFormed is false if only a part could be measured.
func OfYAML(text []byte, limit Size) (size Size, wellFormed bool) {
	defer func() { size.Bytes = max(size.Bytes, len(text)) }()
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); err != nil {
			return size, errors.Is(err, io.EOF)
		}
		for _, root := range document.Content {
			if !size.add(root, 0, limit) {
				return size, true
			}
		}
	}
}

// add reports whether the size is still within the limit. Each node counts, so a cycle of aliases ends too.
func (s *Size) add(node *yaml.Node, depth int, limit Size) bool {
	if node.Alias != nil {
		node = node.Alias
	}
	if node.Kind != yaml.ScalarNode {
		depth++
	}
	s.Bytes, s.Nodes, s.Depth = s.Bytes+len(node.Value), s.Nodes+1, max(s.Depth, depth)
	if s.Check(limit) != nil {
		return false
	}
	for _, child := range node.Content {
		if !s.add(child, depth, limit) {
			return false
		}
	}
	return true
}

// MayHaveAliases is false only if a YAML text has none.
func MayHaveAliases(text []byte) bool {
	return bytes.ContainsRune(text, '&') && bytes.ContainsRune(text, '*')
}
