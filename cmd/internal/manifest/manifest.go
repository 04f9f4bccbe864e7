// Package manifest reads RBAC objects from files as projects publish them and people save
// them.
//
// It trusts nothing in them. What it returns is valid in rbac.authorization.k8s.io/v1. An
// unknown field is an error, since a rule without its misspelt resourceNames covers every
// name; and each error names its file, document and field.
package manifest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

// Object is a role or a binding: the four kinds' fields together.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Rules           []rbacv1.PolicyRule     `json:"rules,omitempty"`
	AggregationRule *rbacv1.AggregationRule `json:"aggregationRule,omitempty"`
	RoleRef         rbacv1.RoleRef          `json:"roleRef,omitzero"`
	Subjects        []rbacv1.Subject        `json:"subjects,omitempty"`
}

// Kinds returns the four, roles before the bindings that refer to them.
func Kinds() []string { return []string{"ClusterRole", "Role", "ClusterRoleBinding", "RoleBinding"} }

// Key tells objects apart.
type Key struct{ Kind, Namespace, Name string }

func (k Key) String() string { return k.Kind + " " + strings.TrimPrefix(k.Namespace+"/"+k.Name, "/") }

// Key is the object's own.
func (o *Object) Key() Key { return Key{o.Kind, o.Namespace, o.Name} }

// IsBinding is false for a role.
func (o *Object) IsBinding() bool { return strings.HasSuffix(o.Kind, "Binding") }

// Role is the one that a binding refers to.
func (o *Object) Role() Key {
	if o.RoleRef.Kind == "Role" {
		return Key{o.RoleRef.Kind, o.Namespace, o.RoleRef.Name}
	}
	return Key{Kind: o.RoleRef.Kind, Name: o.RoleRef.Name}
}

// Entry is an object, and where it stands.
type Entry struct {
	Object
	Place string
}

// Set is what some files hold.
type Set struct {
	// Entries are in the files' order.
	Entries []*Entry
	// Skipped counts the objects of other kinds, by kind.
	Skipped  map[string]int
	Warnings []string
	// Doubts are the warnings that may mean that a role or a binding has been missed.
	Doubts []string

	byKey     map[Key]*Entry
	namespace string
	faults    []error
}

// Has reports whether the files hold an object.
func (s *Set) Has(key Key) bool { return s.byKey[key] != nil }

// Read reads files, the manifests directly in folders, and "-" for stdin. namespace is for
// whatever needs one and has none. It reports every fault at once.
func Read(paths []string, stdin io.Reader, namespace string) (*Set, error) {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return nil, fmt.Errorf("%q is not a namespace's name", namespace)
	}
	s := &Set{Skipped: map[string]int{}, byKey: map[Key]*Entry{}, namespace: namespace}
	for _, path := range paths {
		files, err := expand(path)
		s.faults = append(s.faults, err)
		for _, file := range files {
			var text []byte
			if file == "-" {
				file = "stdin"
				text, err = textfile.ReadFrom(stdin)
			} else {
				text, err = textfile.Read(file)
			}
			s.faults = append(s.faults, err)
			if err == nil {
				s.readFile(file, text)
			}
		}
	}
	return s, errors.Join(s.faults...)
}

func expand(path string) (files []string, _ error) {
	if info, err := os.Stat(path); path == "-" || err != nil || !info.IsDir() {
		return []string{path}, nil //nolint:nilerr // Reading it says what is wrong.
	}
	entries, err := os.ReadDir(path)
	for _, entry := range entries {
		// Hidden ones are editors' and macOS's.
		if !entry.IsDir() && !strings.HasPrefix(entry.Name(), ".") &&
			slices.Contains([]string{".yaml", ".yml", ".json"}, strings.ToLower(filepath.Ext(entry.Name()))) {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	if err == nil && len(files) == 0 {
		err = fmt.Errorf("the folder %s has no .yaml, .yml or .json file", path)
	}
	return files, err
}

func (s *Set) fault(place, format string, args ...any) {
	s.faults = append(s.faults, fmt.Errorf("%s: %s", place, fmt.Sprintf(format, args...)))
}

func (s *Set) warn(place, format string, args ...any) {
	s.Warnings = append(s.Warnings, place+": "+fmt.Sprintf(format, args...))
}

func (s *Set) doubt(place, format string, args ...any) {
	s.warn(place, format, args...)
	s.Doubts = append(s.Doubts, s.Warnings[len(s.Warnings)-1])
}

// add takes the last of two that differ, as kubectl does.
func (s *Set) add(entry *Entry) {
	earlier := s.byKey[entry.Key()]
	if earlier == nil {
		s.Entries, s.byKey[entry.Key()] = append(s.Entries, entry), entry
		return
	}
	if !equality.Semantic.DeepEqual(earlier.Object, entry.Object) {
		s.warn(entry.Place, "it replaces the differing one in %s", earlier.Place)
		*earlier = *entry
	}
}

// Summary says what was read and what was skipped.
func (s *Set) Summary() string {
	text := fmt.Sprintf("Read %d roles and bindings.", len(s.Entries))
	var total int
	var kinds []string
	for _, kind := range slices.Sorted(maps.Keys(s.Skipped)) {
		total, kinds = total+s.Skipped[kind], append(kinds, fmt.Sprintf("%d %s", s.Skipped[kind], kind))
	}
	if total > 0 {
		text += fmt.Sprintf(" Skipped %d of other kinds: %s.", total, strings.Join(kinds, ", "))
	}
	return text
}
