package textfile

import (
	"bytes"
	"errors"
	"reflect"
	"regexp"
	"strings"
)

// ExplainYAML adds the likely cause to a parser's error.
func ExplainYAML(text []byte, err error) error {
	message := strings.NewReplacer("error converting YAML to JSON: ", "", "yaml: ", "", "unmarshal errors:\n  ", "").Replace(err.Error())
	switch {
	case regexp.MustCompile(`(?m)^ *\t`).Match(text):
		message += "; indent with spaces, not tabs"
	case bytes.ContainsRune(text, '\u00a0'):
		message += "; the file holds non-breaking spaces, replace them with plain ones"
	case regexp.MustCompile("(?m)^```").Match(text):
		message += "; take out the Markdown fence"
	case strings.Contains(message, `key "kind" already set`):
		message += `; put a line "---" between two documents`
	}
	return errors.New(message)
}

// Shape words how a value of a type is written.
func Shape(t reflect.Type) string {
	switch t.Kind() {
	case reflect.String:
		return "text; put it in quotes"
	case reflect.Bool:
		return "true or false, without quotes"
	case reflect.Slice:
		return "a list, such as [a, b]"
	case reflect.Struct, reflect.Map:
		return "a set of keys and values"
	default:
		return "a whole number"
	}
}
