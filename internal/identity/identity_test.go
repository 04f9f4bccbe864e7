package identity

import (
	"bufio"
	"bytes"
	"net/http"
	"net/textproto"
	"regexp"
	"strings"
	"testing"
)

func TestTokenNameIsTheSHA256OfTheWholeToken(t *testing.T) {
	// From: printf gatehouse_AAA…A | sha256sum
	const want = "3d9e73d6109cde70d1be911ea2af9b21c71e5209fec9ec1e760bb6b3655cf3c7"
	if name, ok := TokenName(TokenPrefix + strings.Repeat("A", 43)); !ok || name != want || !IsHash(name) {
		t.Errorf("got %q, want %q", name, want)
	}
}

func FuzzToken(f *testing.F) {
	token, _ := NewToken()
	for _, seed := range []string{
		token, token + "A", token[:52], token + "\n", "x " + token + token, TokenPrefix + token, "gatehouse_demo",
	} {
		f.Add(seed)
	}
	form := regexp.MustCompile(`gatehouse_[A-Za-z0-9_-]{43}`)
	f.Fuzz(func(t *testing.T, text string) {
		if _, ok := TokenName(text); ok != (text != "" && form.FindString(text) == text) {
			t.Errorf("TokenName(%q) says %t", text, ok)
		}
		if redacted := Redact(text); form.MatchString(redacted) || (redacted != text) != form.MatchString(text) {
			t.Errorf("Redact(%q) = %q", text, redacted)
		}
	})
}

// A name that passes arrives as itself, and so never as a reserved one.
func FuzzCheckName(f *testing.F) {
	for _, seed := range []string{
		"alice", "zoë o'neil", " system:masters", "system:masters", "a\r\nb", "\tx", "x\u00a0", "\xff", "gatehouse:x",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if CheckName(name) != nil {
			return
		}
		var wire bytes.Buffer
		http.Header{"Name": {name}}.Write(&wire)
		wire.WriteString("\r\n")
		arrived, err := textproto.NewReader(bufio.NewReader(&wire)).ReadMIMEHeader()
		if got := arrived.Get("Name"); err != nil || got != name || IsSystem(got) {
			t.Errorf("%q arrived as %q (%v)", name, got, err)
		}
	})
}
