package identity

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	systemPrefix  = "system:"
	gatewayPrefix = "gatehouse:"

	maxNameBytes = 1024
)

// CheckText refuses a value that a header would not carry unchanged, or that
// would read as another value on a screen. HTTP/1 trims padding, so
// " system:masters" would pass a prefix check here and arrive clean.
func CheckText(value string) error {
	switch {
	case value == "":
		return errors.New("must not be empty")
	case !utf8.ValidString(value):
		return errors.New("must be valid UTF-8")
	case strings.TrimSpace(value) != value:
		return errors.New("must not begin or end with white space")
	case strings.ContainsFunc(value, invisible):
		return errors.New("must not hold control or invisible characters")
	}
	return nil
}

func invisible(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp)
}

// CheckSystemName checks a user or group name from a source that may assert
// system: names.
func CheckSystemName(name string) error {
	if len(name) > maxNameBytes {
		return fmt.Errorf("must be at most %d bytes long", maxNameBytes)
	}
	if strings.HasPrefix(name, gatewayPrefix) {
		return fmt.Errorf("must not begin with %q, which is reserved for the gateway", gatewayPrefix)
	}
	return CheckText(name)
}

// CheckName checks a user or group name from any other source.
func CheckName(name string) error {
	if IsSystem(name) {
		return fmt.Errorf("must not begin with %q, which is reserved for Kubernetes", systemPrefix)
	}
	return CheckSystemName(name)
}

// IsSystem reports whether a name is one that Kubernetes reserves.
func IsSystem(name string) bool { return strings.HasPrefix(name, systemPrefix) }

// CheckUser applies check to a user's name and groups, and says which failed.
func CheckUser(name string, groups []string, check func(string) error) error {
	if err := check(name); err != nil {
		return fmt.Errorf("the user name %q %w", name, err)
	}
	for _, group := range groups {
		if err := check(group); err != nil {
			return fmt.Errorf("the group %q %w", group, err)
		}
	}
	return nil
}
