package signon

import (
	"encoding/base64"
	"encoding/json"
	"strings"
)

// claims is what a JWT says, which counts only once the token has been verified.
type claims map[string]json.RawMessage

// claimsOf is empty for what is no JWT.
func claimsOf(token string) (c claims) {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil
	}
	if data, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "=")); err != nil || json.Unmarshal(data, &c) != nil {
		return nil
	}
	return c
}

// text spells a string, a number or a boolean, and is empty for anything else.
func (c claims) text(name string) (text string) {
	raw := c[name]
	if json.Unmarshal(raw, &text) == nil || len(raw) == 0 || raw[0] == '[' || raw[0] == '{' {
		return text
	}
	return string(raw)
}

// match reports whether each claim is its value, or begins with what is before a final *.
func (c claims) match(wanted map[string]string) bool {
	for name, value := range wanted {
		start, open := strings.CutSuffix(value, "*")
		if have := c.text(name); have == "" || have != value && (!open || !strings.HasPrefix(have, start)) {
			return false
		}
	}
	return true
}
