package identity

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"strings"
)

const (
	// TokenPrefix begins every gateway token.
	TokenPrefix = "gatehouse_"

	secretBytes = 32
	secretChars = 43
)

// NewToken makes a token, and the name that its record is stored under.
func NewToken() (token, name string) {
	var secret [secretBytes]byte
	_, _ = rand.Read(secret[:]) // Never fails: it ends the program instead.
	token = TokenPrefix + base64.RawURLEncoding.EncodeToString(secret[:])
	name, _ = TokenName(token)
	return token, name
}

// TokenName returns the name of a token's record, or false if it is not of a
// gateway token's form.
func TokenName(token string) (string, bool) {
	secret, ok := strings.CutPrefix(token, TokenPrefix)
	if !ok || len(secret) != secretChars || secretLength(secret) != secretChars {
		return "", false
	}
	sum := sha256.Sum256([]byte(token))
	return hex.EncodeToString(sum[:]), true
}

// IsHash reports whether name is of the form of a token's name or a fingerprint.
func IsHash(name string) bool {
	return len(name) == 2*sha256.Size && strings.Trim(name, "0123456789abcdef") == ""
}

// Redact replaces every gateway token in text, for places where one may turn up
// by mistake, such as a path or an annotation.
func Redact(text string) string {
	if !strings.Contains(text, TokenPrefix) {
		return text
	}
	var out strings.Builder
	for {
		before, after, found := strings.Cut(text, TokenPrefix)
		out.WriteString(before)
		if !found {
			return out.String()
		}
		out.WriteString(TokenPrefix)
		if n := secretLength(after); n >= secretChars {
			out.WriteString("[redacted]")
			after = after[n:]
		}
		text = after
	}
}

// secretLength counts the leading base64url characters of s.
func secretLength(s string) int {
	for i := range len(s) {
		switch c := s[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9', c == '-', c == '_':
		default:
			return i
		}
	}
	return len(s)
}

// Excerpt returns about the first bytes of a client's text, redacted and as valid UTF-8.
func Excerpt(text string, bytes int) string {
	// First, or half a token could be left that no longer looks like one.
	text = Redact(text)
	if len(text) > bytes {
		text = text[:bytes] + "..."
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}
