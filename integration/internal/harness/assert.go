package harness

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

var serial atomic.Int64

// Unique returns a name that no other test uses.
func Unique(prefix string) string { return fmt.Sprintf("%s-%d", prefix, serial.Add(1)) }

func Check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Must unwraps a result: must(os.ReadFile(name))(t).
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		Check(t, err)
		return value
	}
}

// Patience bounds every wait. It is no speed target: only a hang reaches it.
const Patience = 45 * time.Second

func Eventually(t testing.TB, condition func() error) {
	t.Helper()
	Check(t, lab.Eventually(t.Context(), Patience, condition))
}

func Receive[T any](t testing.TB, what string, from <-chan T) T {
	t.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(Patience):
		t.Fatalf("timed out waiting for %s", what)
		panic("unreachable")
	}
}

func Contains(t testing.TB, text string, parts ...string) {
	t.Helper()
	Check(t, Containing(text, parts...))
}

func Containing(text string, parts ...string) error {
	for _, part := range parts {
		if !strings.Contains(text, part) {
			return fmt.Errorf("missing %q in:\n%s", part, text)
		}
	}
	return nil
}

func Lacks(t testing.TB, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if at := strings.Index(text, part); at >= 0 {
			t.Fatalf("unwanted %q in: …%s…", part, text[max(0, at-300):min(len(text), at+300)])
		}
	}
}

// OK returns the output of a command that must have succeeded.
func OK(t testing.TB, result lab.Result) string {
	t.Helper()
	Check(t, result.Err())
	return result.Stdout
}

// Fails demands a failure that says certain things, and no result.
func Fails(t testing.TB, result lab.Result, parts ...string) {
	t.Helper()
	if result.Code != 1 {
		t.Fatalf("exit code %d, want 1; it printed:\n%s%s", result.Code, result.Stdout, result.Stderr)
	}
	Contains(t, result.Stderr, parts...)
}

func WriteFile(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	Check(t, os.WriteFile(path, data, 0o600))
	return path
}

func ReadFile(t testing.TB, path string) string {
	t.Helper()
	return string(Must(os.ReadFile(path))(t))
}

func Decode[T any](t testing.TB, text string) T {
	t.Helper()
	var value T
	Check(t, json.Unmarshal([]byte(text), &value))
	return value
}

func Equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("-want +got:\n%s", diff)
	}
}
