package manifest

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	goyaml "go.yaml.in/yaml/v3"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

// document is one of a file's, as it is written.
type document struct {
	text []byte
	// line is the file's line on which it begins.
	line int
}

// readFile counts only the documents that hold something, as a person does.
func (s *Set) readFile(file string, text []byte) {
	if !utf8.Valid(text) || bytes.IndexByte(text, 0) >= 0 {
		s.fault(file, "it is no text in UTF-8, nor in UTF-16 with a byte order mark")
		return
	}
	// Files that were joined bring their byte order marks along.
	text = []byte(strings.NewReplacer("\r\n", "\n", "\r", "\n", "\n\ufeff", "\n").Replace(string(text)))
	number := 0
	for _, d := range split(text) {
		var values []document
		err := s.aliases.Check(d.text)
		if err == nil {
			values, err = d.values(s.mayBeLoaded)
		}
		for _, value := range values {
			if string(value.text) != "null" {
				number++
				s.readValue(fmt.Sprintf("%s, document %d (line %d)", file, number, value.line), value.text, "", "")
			}
		}
		if err != nil {
			number++
			s.fault(fmt.Sprintf("%s, document %d", file, number), "%v", err)
		}
	}
	if number == 0 {
		s.doubt(file, "it holds no document")
	}
}

// split cuts at YAML's markers, which nothing can quote, so that one broken document hides
// no other's faults.
func split(text []byte) (documents []document) {
	line, from := 1, 0
	markers := regexp.MustCompile(`(?m)^(---|\.\.\.)([ \t]|$)|^%(YAML|TAG) .*`).FindAllIndex(text, -1)
	for _, marker := range append(markers, []int{len(text), len(text)}) {
		part := text[from:marker[0]]
		documents = append(documents, document{part, line})
		line, from = line+bytes.Count(part, []byte("\n")), marker[1]
	}
	return documents
}

// values returns a document as JSON. One of JSON may be several, one after another.
func (d document) values(mayBeLoaded func([]byte) bool) (values []document, _ error) {
	// Each offset is at least the one before.
	line, counted := d.line, 0
	lineAt := func(offset int) int {
		offset = max(offset, counted)
		line, counted = line+bytes.Count(d.text[counted:offset], []byte("\n")), offset
		return line
	}
	if trimmed := bytes.TrimSpace(d.text); regexp.MustCompile(`^(\[\s*)?\{\s*"`).Match(trimmed) {
		for decoder := json.NewDecoder(bytes.NewReader(d.text)); ; {
			var value json.RawMessage
			err := decoder.Decode(&value)
			if errors.Is(err, io.EOF) {
				return values, nil
			}
			if err != nil {
				if _, notYAML := d.fromYAML(mayBeLoaded); len(values) == 0 && notYAML == nil {
					break // It is YAML in flow style.
				}
				at := int(decoder.InputOffset())
				if syntax := (*json.SyntaxError)(nil); errors.As(err, &syntax) {
					at = min(int(syntax.Offset), len(d.text))
				}
				return values, fmt.Errorf("line %d: it is no JSON: %w", lineAt(at), err)
			}
			values = append(values, document{value, lineAt(int(decoder.InputOffset()) - len(value))})
		}
	}
	value, err := d.fromYAML(mayBeLoaded)
	if err != nil {
		return nil, err
	}
	preamble := regexp.MustCompile(`^(\s*(#.*)?\n)*`).Find(d.text)
	return []document{{value, lineAt(len(preamble))}}, nil
}

func (d document) fromYAML(mayBeLoaded func([]byte) bool) ([]byte, error) {
	// The converter stops at the end of the first value, and would drop what follows in silence.
	var first, second goyaml.Node
	if decoder := goyaml.NewDecoder(bytes.NewReader(d.text)); decoder.Decode(&first) == nil && !errors.Is(decoder.Decode(&second), io.EOF) {
		return nil, fmt.Errorf(`more follows the object that begins on line %d; `+
			`check the indentation, and put a line "---" between two documents`, d.line+first.Line-1)
	}
	value, err := yaml.YAMLToJSON(d.text)
	if err == nil {
		// Published files repeat keys here and there. That matters only in what is loaded, and
		// a repeated kind is two documents that lack their "---".
		if err = repeatedKey(&first, d.line-1); err == nil || !strings.Contains(err.Error(), `key "kind"`) && !mayBeLoaded(value) {
			return value, nil
		}
	} else {
		// Again at its place in the file, so that the message has the file's line numbers.
		_, err = yaml.YAMLToJSON(append(bytes.Repeat([]byte("\n"), d.line-1), d.text...))
		// These go on to quote a value, which in a Secret is one.
		quoting := regexp.MustCompile(`invalid map key|unknown anchor|unsupported map key|cannot decode`)
		if cause := quoting.FindString(fmt.Sprint(err)); cause != "" {
			err = fmt.Errorf("after line %d: %s; put values with special characters in quotes", d.line-1, cause)
		}
	}
	if bytes.Contains(d.text, []byte("{{")) {
		return nil, fmt.Errorf("%w; if this is a template, render it first", textfile.ExplainYAML(d.text, err))
	}
	return nil, textfile.ExplainYAML(d.text, err)
}

// repeatedKey does not count a key that overrides a merged one, as the converter's strict mode would.
func repeatedKey(node *goyaml.Node, linesBefore int) error {
	var errs []error
	seen := map[string]bool{}
	for i, child := range node.Content {
		if node.Kind == goyaml.MappingNode && i%2 == 0 {
			if seen[child.Value] {
				errs = append(errs, fmt.Errorf("line %d: key %q already set", linesBefore+child.Line, child.Value))
			}
			seen[child.Value] = true
		}
		errs = append(errs, repeatedKey(child, linesBefore))
	}
	return errors.Join(errs...)
}
