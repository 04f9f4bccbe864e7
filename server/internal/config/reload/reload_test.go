package reload

import (
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"testing"
	"time"
)

func TestAFileIsReadOnlyWhenItMayHaveChanged(t *testing.T) {
	path, long := filepath.Join(t.TempDir(), "file"), time.Now().Add(-time.Hour)
	write := func(path, text string, at time.Time) error {
		return errors.Join(os.WriteFile(path, []byte(text), 0o600), os.Chtimes(path, at, at))
	}
	v, _ := New("key", Files(path), func() (*string, error) {
		text, _ := os.ReadFile(path)
		return new(string(text)), nil
	})
	now := time.Now()
	for _, step := range []struct {
		want   string
		change func() error
	}{
		{"made", func() error { return write(path, "made", long) }},
		{"swap", func() error { return errors.Join(write(path+".new", "swap", long), os.Rename(path+".new", path)) }},
		{"longer", func() error { return write(path, "longer", long) }},
		{"edited", func() error { return write(path, "edited", now) }},
		{"within", func() error { return write(path, "within", now) }}, // The file system's clock has not moved.
		{"", func() error { return os.Remove(path) }},
		{"back", func() error { return write(path, "back", long) }},
	} {
		if err := step.change(); err != nil {
			t.Fatal(err)
		}
		if v.mayHaveChanged() {
			v.refresh(slog.New(slog.DiscardHandler))
		}
		if *v.Get() != step.want {
			t.Fatalf("it has %q, want %q", *v.Get(), step.want)
		}
	}
	if v.mayHaveChanged() {
		t.Error("a file that has not changed is read again")
	}
}
