package identity

import (
	"fmt"
	"net/url"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apiserver/pkg/authentication/user"
)

// This file spells values that a header or a path would not carry unchanged. The spelling can be
// reversed, and begins with a prefix that no source may assert, so it never is another's name.

const escapedPrefix = gatewayPrefix + "escaped:"

// escape writes bytes as in a URL, but after "~", since an object's name may hold no "%".
func escape(text string) string {
	escaped := []byte(escapedPrefix)
	for _, r := range text {
		if !invisible(r) && !unicode.IsSpace(r) && !strings.ContainsRune("/%~", r) {
			escaped = append(escaped, string(r)...)
			continue
		}
		for _, b := range []byte(string(r)) {
			escaped = fmt.Appendf(escaped, "~%02X", b)
		}
	}
	return string(escaped)
}

// unescape accepts only what escape returns.
func unescape(name string) (text string, ok bool) {
	if !IsEscaped(name) {
		return "", false
	}
	text, err := url.PathUnescape(strings.ReplaceAll(name[len(escapedPrefix):], "~", "%"))
	return text, err == nil && escape(text) == name
}

// IsEscaped reports whether a name stands for one that could not be written as it is.
func IsEscaped(name string) bool { return strings.HasPrefix(name, escapedPrefix) }

// ObjectName returns the name of a user's User object, which is a segment of a path.
func ObjectName(userName string) string {
	if len(content.IsPathSegmentName(userName)) == 0 {
		return userName
	}
	return escape(userName)
}

// UserName is the reverse of ObjectName.
func UserName(objectName string) string {
	if name, ok := unescape(objectName); ok && ObjectName(name) == objectName {
		return name
	}
	return objectName
}

// SystemObjectPrefixes returns what the ObjectName of a system: name can begin with.
func SystemObjectPrefixes() []string { return []string{systemPrefix, escapedPrefix + systemPrefix} }

// CheckStoredName is CheckName for what the gateway has stored, which may be escaped.
func CheckStoredName(name string) error {
	if _, ok := unescape(name); ok {
		return nil
	}
	return CheckName(name)
}

// visibleText returns text as it looks on a screen.
func visibleText(text string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		if invisible(r) {
			return -1
		}
		return r
	}, text))
}

// CheckAndEscape is Check for an identity from a directory, where one padded group or display name must not
// shut its owner out. It escapes such values, and drops empty groups. A user name is never escaped.
func CheckAndEscape(u *user.DefaultInfo, checkName func(string) error) error {
	checked, groups := user.DefaultInfo{Name: u.Name, Extra: map[string][]string{}}, []string(nil)
	for _, group := range u.Groups {
		switch {
		case group == "":
		case CheckText(group) != nil && !isReserved(visibleText(group)) && len(group) <= maxNameBytes:
			groups = append(groups, escape(group))
		default:
			groups, checked.Groups = append(groups, group), append(checked.Groups, group)
		}
	}
	for key, values := range u.Extra {
		checked.Extra[key], u.Extra[key] = nil, slices.Clone(values)
		for i, value := range values {
			u.Extra[key][i] = forHeader(value)
		}
	}
	if u.UID != "" {
		u.UID = forHeader(u.UID)
	}
	u.Groups = groups
	return Check(&checked, checkName)
}

func isReserved(name string) bool { return IsSystem(name) || strings.HasPrefix(name, gatewayPrefix) }

func forHeader(value string) string {
	if CheckDisplayText(value) != nil || strings.TrimSpace(value) != value || IsEscaped(value) {
		return escape(value)
	}
	return value
}

// WithLookalikes returns groups, and for each odd one the names that it reads as. Rules that take access
// away go by these, so that a rule on "Sales" binds a member of "Sales ". Rights and exceptions do not.
func WithLookalikes(groups []string) []string {
	all := slices.Clip(groups)
	for _, group := range groups {
		text, escaped := unescape(group)
		if !escaped {
			if !strings.ContainsFunc(group, func(r rune) bool { return r == ' ' || r >= utf8.RuneSelf }) {
				continue
			}
			text = group
		}
		visible := visibleText(text)
		for _, lookalike := range slices.Compact([]string{unpadded(text), unpadded(visible), visible}) {
			if lookalike != group {
				all = append(all, lookalike)
			}
		}
	}
	return all
}

// unpadded also trims a name behind a prefix such as "sso:", which a mapping has put before its padding.
func unpadded(group string) string {
	group = strings.TrimSpace(group)
	end := strings.IndexAny(group, ":#") + 1
	if name := strings.TrimSpace(group[end:]); name != group[end:] {
		return group[:end] + name
	}
	return group
}
