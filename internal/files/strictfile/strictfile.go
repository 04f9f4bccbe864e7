// Package strictfile decodes the YAML and JSON files that operators write. It does not trust
// their typing: an unknown or repeated key, and a second document, are errors.
package strictfile

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strings"

	goyaml "go.yaml.in/yaml/v2"
	strictjson "sigs.k8s.io/json"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/files/timespan"
)

// Read reads a YAML or JSON file, however it was saved, and returns it as JSON
// too. An unknown or repeated key is an error.
func Read[T any](path string, into *T) ([]byte, error) {
	text, err := textfile.Read(path)
	if err != nil {
		return nil, err
	}
	return Decode(text, into)
}

// Decode is Read for a file's text.
func Decode[T any](text []byte, into *T) ([]byte, error) {
	data, err := toJSON(text)
	if err != nil {
		return nil, err
	}
	unknown, err := strictjson.UnmarshalStrict(data, into)
	if typeErr := (*json.UnmarshalTypeError)(nil); errors.As(err, &typeErr) {
		return nil, wrongType(typeErr)
	} else if err != nil {
		return nil, err
	}
	for i, fault := range unknown {
		if field := strictjson.FieldError(nil); errors.As(fault, &field) && strings.HasPrefix(fault.Error(), "unknown") {
			unknown[i] = unknownKey(reflect.TypeFor[T](), field.FieldPath())
		}
	}
	return data, errors.Join(unknown...)
}

// toJSON converts the file's one document. sigs.k8s.io/yaml alone would drop a
// second one in silence.
func toJSON(text []byte) ([]byte, error) {
	if json.Valid(text) {
		return text, nil // JSON may be indented with tabs, which YAML may not.
	}
	if err := textfile.CheckAliases(text); err != nil {
		return nil, err
	}
	var only any
	decoder := goyaml.NewDecoder(bytes.NewReader(text))
	decoder.SetStrict(true)
	for {
		var document any
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF):
			if text, err = goyaml.Marshal(only); err != nil {
				return nil, err
			}
			return yaml.YAMLToJSON(text)
		case err != nil:
			return nil, textfile.ExplainYAML(text, err)
		case document != nil && only != nil:
			return nil, errors.New(`it holds more than one document; take out the "---" between them`)
		case document != nil:
			only = document
		}
	}
}

func wrongType(err *json.UnmarshalTypeError) error {
	want := textfile.Shape(err.Type)
	if err.Type == reflect.TypeFor[timespan.Span]() {
		want = "a length of time with a unit, such as 60s"
	}
	if err.Field == "" {
		return errors.New("it must be " + want)
	}
	// The path names embedded structs too, which alone begin with a capital.
	return fmt.Errorf("%s: must be %s", regexp.MustCompile(`\b[A-Z]\w*\.`).ReplaceAllString(err.Field, ""), want)
}

// unknownKey lists the keys that could stand in an unknown one's place.
func unknownKey(root reflect.Type, path string) error {
	known := keysOf(root)
	for step := range strings.SplitSeq(path, ".") {
		name, _, _ := strings.Cut(step, "[")
		child, ok := known[name]
		if !ok {
			break
		}
		known = keysOf(child)
	}
	names := slices.Sorted(maps.Keys(known))
	return fmt.Errorf("%+q: unknown key; the keys here are %s", path, strings.Join(names, ", "))
}

func keysOf(t reflect.Type) map[string]reflect.Type {
	for t.Kind() == reflect.Slice || t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	keys := map[string]reflect.Type{}
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
				keys[name] = field.Type
			} else if field.Anonymous {
				maps.Copy(keys, keysOf(field.Type))
			}
		}
	}
	return keys
}
