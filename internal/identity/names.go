package identity

import (
	"errors"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"

	"k8s.io/apiserver/pkg/authentication/user"
)

const (
	systemPrefix  = "system:"
	gatewayPrefix = "gatehouse:"

	extraPrefix = "gatehouse.auth/"

	// OriginalUserExtra tells a cluster who the real caller is under --as.
	OriginalUserExtra = extraPrefix + "original-user"

	// CredentialExtra tells a user which credential they use.
	CredentialExtra = extraPrefix + "credential"

	// TouchedExtra tells them when a passkey last verified it.
	TouchedExtra = extraPrefix + "passkey-touched"

	// PlaceholderAnnotation marks a disabled User that was added only to shut its name out.
	PlaceholderAnnotation = extraPrefix + "placeholder"

	// MaxGroups bounds a User's assigned groups, and the provider's, to keep headers well within what an API server accepts.
	MaxGroups = 500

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
	case strings.ContainsFunc(value, invisible) && !onlyJoins([]rune(value)):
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

// IsJoiner reports whether a character says how its neighbours join, as in Persian, in Indic scripts and in emoji.
func IsJoiner(r rune) bool { return r == '\u200c' || r == '\u200d' }

// onlyJoins reports whether each invisible character is a joiner in a place where it changes what is shown.
func onlyJoins(text []rune) bool {
	joins := func(r rune) bool {
		return !invisible(r) && r >= utf8.RuneSelf && unicode.In(r, unicode.Arabic, unicode.Syriac, unicode.Nko, unicode.Mongolian,
			unicode.Devanagari, unicode.Bengali, unicode.Gurmukhi, unicode.Gujarati, unicode.Oriya, unicode.Tamil, unicode.Telugu,
			unicode.Kannada, unicode.Malayalam, unicode.Sinhala, unicode.So, unicode.Sk, unicode.Variation_Selector)
	}
	for i, r := range text {
		if invisible(r) && (!IsJoiner(r) || i == 0 || i == len(text)-1 || !joins(text[i-1]) || !joins(text[i+1])) {
			return false
		}
	}
	return true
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

// Check applies checkName to a user's name and groups, checks the UID and the extras,
// and says what failed.
func Check(u *user.DefaultInfo, checkName func(string) error) error {
	if err := checkName(u.Name); err != nil {
		return fmt.Errorf("the user name %.100q %w", u.Name, err)
	}
	for _, group := range u.Groups {
		if err := checkName(group); err != nil {
			return fmt.Errorf("the group %.100q %w", group, err)
		}
	}
	if u.UID != "" {
		if err := CheckText(u.UID); err != nil {
			return fmt.Errorf("the UID %.100q %w", u.UID, err)
		}
	}
	for key, values := range u.Extra {
		if strings.HasPrefix(strings.ToLower(key), extraPrefix) {
			return fmt.Errorf("the extra %.100q is reserved for the gateway", key)
		}
		for _, text := range append([]string{key}, values...) {
			if err := CheckText(text); err != nil {
				return fmt.Errorf("the extra %.100q %w", key, err)
			}
		}
	}
	return nil
}
