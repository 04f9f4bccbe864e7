// Package scope reads and compares the scopes of tokens.
//
// It trusts no text. A scope that cannot be read allows nothing, and Within never
// takes a wider scope for a narrower one.
package scope

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apimachinery/pkg/util/validation"
)

// The scopes that name no role.
const (
	Full         = "user:full"
	Info         = "user:info"
	CheckAccess  = "user:check-access"
	ListProjects = "user:list-projects"
)

// AllNamespaces in a role scope also covers what lies outside namespaces.
const AllNamespaces = "*"

// Scope is one scope. The console's sessions store it under these JSON names.
type Scope struct {
	// Text is the scope as it was written.
	Text string `json:"Text"`
	// Role and Namespace are set for a role scope alone.
	Role      string `json:"Role"`
	Namespace string `json:"Namespace"`
	// Escalating is ":!", which keeps the rights that yield other credentials.
	Escalating bool `json:"Escalating"`
}

// Parse reads a scope. With an error it returns one that allows nothing.
func Parse(text string) (Scope, error) {
	if slices.Contains([]string{Full, Info, CheckAccess, ListProjects}, text) {
		return Scope{Text: text}, nil
	}
	rest, isRole := strings.CutPrefix(text, "role:")
	rest, escalating := strings.CutSuffix(rest, ":!")
	// At the last colon, since a role's name may hold colons.
	at := strings.LastIndex(rest, ":")
	if !isRole || at < 1 {
		return Scope{}, errors.New("must be user:full, user:info, user:check-access, user:list-projects, or role:ROLE:NAMESPACE " +
			"with * for all namespaces and perhaps :! after it")
	}
	role, namespace := rest[:at], rest[at+1:]
	if len(content.IsPathSegmentName(role)) > 0 || len(role) > 253 ||
		strings.ContainsFunc(role, func(r rune) bool { return r <= ' ' || r > '~' || r == '*' }) {
		return Scope{}, errors.New("must name one ClusterRole, in printable ASCII")
	}
	if namespace != AllNamespaces && len(validation.IsDNS1123Label(namespace)) > 0 {
		return Scope{}, errors.New("must end in the name of a namespace, or * for all")
	}
	return Scope{Text: text, Role: role, Namespace: namespace, Escalating: escalating}, nil
}

// Set is a token's scopes, which add to each other. An empty one limits nothing.
type Set []Scope

// ParseAll reads stored scopes. It returns nil if they limit nothing.
func ParseAll(texts []string) Set {
	if len(texts) == 0 || slices.Contains(texts, Full) {
		return nil
	}
	set := make(Set, len(texts))
	for i, text := range texts {
		set[i], _ = Parse(text)
	}
	return set
}

// Texts returns the scopes as they were written.
func (s Set) Texts() []string {
	texts := make([]string, len(s))
	for i, one := range s {
		texts[i] = one.Text
	}
	return texts
}

// Has reports whether the set gives one of the scopes that name no role. A role scope
// gives Info and CheckAccess too, since hardly a tool works without them.
func (s Set) Has(text string) bool {
	return len(s) == 0 || slices.ContainsFunc(s, func(one Scope) bool {
		return one.Text == text || one.Role != "" && (text == Info || text == CheckAccess)
	})
}

// Within reports whether a scope allows no more than a set does.
func (s Scope) Within(set Set) bool {
	if s.Role == "" || len(set) == 0 {
		return set.Has(s.Text)
	}
	return slices.ContainsFunc(set, func(outer Scope) bool {
		return outer.Role == s.Role && outer.Covers(s.Namespace) && (outer.Escalating || !s.Escalating)
	})
}

// Covers reports whether a role scope reaches into a namespace.
func (s Scope) Covers(namespace string) bool {
	return s.Role != "" && (s.Namespace == AllNamespaces || s.Namespace == namespace)
}
