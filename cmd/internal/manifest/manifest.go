// Package manifest reads a policy's objects from files as projects publish them and people save
// them.
//
// It trusts nothing in them. The roles and bindings that it returns are valid in
// rbac.authorization.k8s.io/v1. Of the gateway's own kinds it checks the fields, and the gateway their values.
// An unknown field is an error, since a rule without its misspelt resourceNames covers every
// name; and each error names its file, document and field.
package manifest

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/gatehouse/gatehouse/internal/files/textfile"
)

// Object has the fields of all kinds together.
type Object struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata"`

	Rules           []rbacv1.PolicyRule     `json:"rules,omitempty"`
	AggregationRule *rbacv1.AggregationRule `json:"aggregationRule,omitempty"`
	RoleRef         rbacv1.RoleRef          `json:"roleRef,omitzero"`
	Subjects        []rbacv1.Subject        `json:"subjects,omitempty"`
	// Spec is that of one of the gateway's own kinds.
	Spec json.RawMessage `json:"spec,omitempty"`
}

// Key tells objects apart.
type Key struct{ Kind, Namespace, Name string }

func (k Key) String() string { return k.Kind + " " + strings.TrimPrefix(k.Namespace+"/"+k.Name, "/") }

// Key is the object's own.
func (o *Object) Key() Key { return Key{o.Kind, o.Namespace, o.Name} }

// IsBinding is true of RBAC's two kinds of binding.
func (o *Object) IsBinding() bool { return o.Kind == "RoleBinding" || o.Kind == "ClusterRoleBinding" }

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
	// Doubts are the warnings that may mean that an object has been missed.
	Doubts []string

	byKey   map[Key]*Entry
	options Options
	faults  []error
	aliases textfile.Aliases
}

// Has reports whether the files hold an object.
func (s *Set) Has(key Key) bool { return s.byKey[key] != nil }

// Options says how to read.
type Options struct {
	// Namespace is for whatever needs one and has none.
	Namespace string
	// AllKinds reads the gateway's own kinds too, and Recursive the folders in a folder.
	AllKinds, Recursive bool
}

// Read reads files, the manifests in folders, and "-" for stdin. It reports every fault at once.
func Read(paths []string, stdin io.Reader, options Options) (*Set, error) {
	if len(validation.IsDNS1123Label(options.Namespace)) > 0 {
		return nil, fmt.Errorf("%q is not a namespace's name", options.Namespace)
	}
	s := &Set{Skipped: map[string]int{}, byKey: map[Key]*Entry{}, options: options}
	unread, read := sets.New[string](), sets.New[string]()
	for _, path := range paths {
		files, others, err := s.expand(path)
		s.faults = append(s.faults, err)
		unread.Insert(others...)
		for _, file := range files {
			read.Insert(filepath.Clean(file))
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
	// Moving a deny rule into a folder must not prune it.
	if missed := sets.List(unread.Difference(read)); options.AllKinds && len(missed) > 0 {
		s.doubt(missed[0], "the manifests in folders below are not read, %d with this one; --recursive reads them", len(missed))
	}
	return s, errors.Join(s.faults...)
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

// add takes the last of two that differ, as kubectl does. Of the gateway's own kinds that would drop a restriction.
func (s *Set) add(entry *Entry) {
	earlier := s.byKey[entry.Key()]
	if earlier == nil {
		s.Entries, s.byKey[entry.Key()] = append(s.Entries, entry), entry
		return
	}
	switch {
	case equality.Semantic.DeepEqual(earlier.Object, entry.Object):
	case KindOf(entry.Kind).IsRBAC():
		s.warn(entry.Place, "it replaces the differing one in %s", earlier.Place)
		*earlier = *entry
	default:
		s.fault(entry.Place, "a differing one has this name in %s; rename one of them", earlier.Place)
	}
}

// Summary says what was read and what was skipped.
func (s *Set) Summary() string {
	rbac := len(slices.DeleteFunc(slices.Clone(s.Entries), func(e *Entry) bool { return !KindOf(e.Kind).IsRBAC() }))
	text := fmt.Sprintf("Read %d roles and bindings.", rbac)
	if s.options.AllKinds {
		text = fmt.Sprintf("Read %d roles and bindings, and %d of the gateway's own kinds.", rbac, len(s.Entries)-rbac)
	}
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
