package connector

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/internal/identity"
)

func TestAConnectorKeepsEachKeyThatTheGatewayMayKnow(t *testing.T) {
	dir := t.TempDir()
	c := &connector{Options: Options{TokenFile: filepath.Join(dir, "token")}, state: stateDir(dir)}
	keysWith := func(token string) []key {
		t.Helper()
		if err := os.WriteFile(c.TokenFile, []byte(token), 0o600); err != nil {
			t.Fatal(err)
		}
		keys, err := c.keys(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		return keys
	}
	one, _ := identity.NewToken()
	other, _ := identity.NewToken()
	first := keysWith(one)[0]
	// It has died before it heard of its join, and comes back with the same token as an editor saved it, or with none.
	for _, token := range []string{"\ufeff" + one + "\r\n", ""} {
		if again := keysWith(token); len(again) != 1 || !again[0].private.Equal(first.private) {
			t.Errorf("with %q it has other keys", token)
		}
	}
	c.noteJoined(t.Context(), first)
	both := keysWith(other)
	if len(both) != 2 || both[0].joinToken != other || both[0].private.Equal(first.private) || !both[1].private.Equal(first.private) {
		t.Fatalf("a new token must give a new key, and leave the old one: %v", both)
	}
	c.noteJoined(t.Context(), both[0])
	stored, _ := os.ReadFile(filepath.Join(dir, stateName))
	if len(keysWith("")) != 1 || strings.Contains(string(stored), other[len(identity.TokenPrefix):]) {
		t.Errorf("after the second join the state is %s", stored)
	}
}
