// Package claims reads what an OIDC issuer says of someone, and which claims a mapping needs.
//
// It verifies nothing: a Set counts only once its token has been verified. Before that, it may
// only pick an authenticator or lead to a refusal.
package claims

import (
	"encoding/base64"
	"encoding/json"
	"maps"
	"regexp"
	"strings"
)

// Set is the claims of an ID token or of a userinfo response. None is null.
type Set map[string]json.RawMessage

// Parse is nil for what is no JSON object.
func Parse(data []byte) (s Set) {
	if json.Unmarshal(data, &s) != nil {
		return nil
	}
	maps.DeleteFunc(s, func(_ string, value json.RawMessage) bool { return string(value) == "null" })
	return s
}

// Payload returns the JSON in a JWT, or nil.
func Payload(token string) []byte {
	parts := strings.SplitN(token, ".", 4)
	if len(parts) != 3 {
		return nil
	}
	data, err := base64.RawURLEncoding.DecodeString(strings.TrimRight(parts[1], "="))
	if err != nil {
		return nil
	}
	return data
}

// Of is nil for what is no JWT.
func Of(token string) Set { return Parse(Payload(token)) }

// Has reports whether a claim is there.
func (s Set) Has(name string) bool { return s[name] != nil }

// Text spells a string, a number or a boolean, and is empty for anything else.
func (s Set) Text(name string) (text string) {
	raw := s[name]
	if json.Unmarshal(raw, &text) == nil || len(raw) == 0 || raw[0] == '[' || raw[0] == '{' {
		return text
	}
	return string(raw)
}

// Match reports whether each claim is its value, or begins with what is before a final *.
func (s Set) Match(wanted map[string]string) bool {
	for name, value := range wanted {
		start, open := strings.CutSuffix(value, "*")
		if have := s.Text(name); have == "" || have != value && (!open || !strings.HasPrefix(have, start)) {
			return false
		}
	}
	return true
}

// ReadBy names the claims that a mapping or a rule reads: its claim, or those that its CEL expression spells out.
func ReadBy(claim, expression string) (names []string) {
	if claim != "" {
		return []string{claim}
	}
	selection := regexp.MustCompile(`\bclaims[\s)]*(?:\.\??\s*(\w+)|\[\??\s*['"]([^'"]+)['"])`)
	for _, found := range selection.FindAllStringSubmatch(expression, -1) {
		names = append(names, found[1]+found[2])
	}
	return names
}

// Groups is how an issuer's groups are mapped.
type Groups struct {
	// Claims are those that the mapping reads.
	Claims []string
	// fetched is set if Kubernetes' authenticator would fetch a distributed claim. It does so for no expression.
	fetched bool
}

// GroupsBy takes the mapping's claim or its expression.
func GroupsBy(claim, expression string) Groups { return Groups{ReadBy(claim, expression), claim != ""} }

// LeftOut reports whether a set says that there are groups which it does not hold, as Entra ID's does past 200.
// Mapping it would give none, and no deny rule on them would bind. fetchFailed says that a source which the set names was of no use.
func (g Groups) LeftOut(s Set, fetchFailed bool) bool {
	var names map[string]string
	var sources map[string]struct {
		Endpoint    string `json:"endpoint"`
		AccessToken string `json:"access_token"`
	}
	// What cannot be read names nothing, and the authenticator refuses it.
	_ = json.Unmarshal(s["_claim_names"], &names)
	_ = json.Unmarshal(s["_claim_sources"], &sources)
	for _, claim := range g.Claims {
		name, elsewhere := names[claim]
		source := sources[name]
		// Microsoft Graph serves no distributed claim, and needs a token that Entra ID does not give.
		usable := g.fetched && source.Endpoint != "" && !strings.Contains(source.Endpoint, "/getMemberObjects") &&
			(source.AccessToken != "" || !fetchFailed)
		if !s.Has(claim) && (elsewhere && !usable || !elsewhere && claim == "groups" && s.Text("hasgroups") == "true") {
			return true
		}
	}
	return false
}

// FetchFailed reports whether Kubernetes' OIDC authenticator could not fetch a distributed claim. It says so only in its error's text.
func FetchFailed(err error) bool {
	return err != nil && strings.Contains(err.Error(), "could not expand distributed claims")
}
