package datadir

import (
	"log/slog"
	"maps"
	"slices"
	"testing"
)

func newSecrets(t *testing.T) Secrets {
	dir := Dir(t.TempDir())
	_, err := dir.EnsureCA(slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	secrets, err := dir.ReadSecrets()
	if err != nil {
		t.Fatal(err)
	}
	return secrets
}

func TestABackupMendsItsOwnCAAndMatchesNoOther(t *testing.T) {
	saved, other := newSecrets(t), newSecrets(t)
	if _, err := saved.SealKey(); err != nil {
		t.Fatalf("a seal key without a file is not saved: %v", err)
	}
	for _, lost := range [][]string{{caCert}, {caKey}, {sealName}, secretNames()} {
		present := maps.Clone(saved)
		for _, name := range lost {
			delete(present, name)
		}
		if !present.SameCA(saved) || !present.Repaired(saved).Equal(saved) {
			t.Errorf("the loss of %v is not mended", lost)
		}
	}
	for _, present := range []Secrets{
		other, {caCert: other[caCert]}, {caKey: other[caKey]}, {caCert: saved[caCert], caKey: []byte("damaged")},
	} {
		if present.SameCA(saved) {
			t.Errorf("another CA passes, with %d files", len(present))
		}
	}

	rotating := maps.Clone(saved)
	rotating[caCert], rotating[nextCAKey] = slices.Concat(saved[caCert], other[caCert]), other[caKey]
	if !saved.Repaired(rotating).Equal(saved) {
		t.Error("a CA that a rotation has dropped is trusted again")
	}
	dir := Dir(t.TempDir())
	for _, wanted := range []Secrets{rotating, other} {
		if err := dir.PrepareSecrets(); err != nil {
			t.Fatal(err)
		} else if err := dir.WriteSecrets(wanted); err != nil {
			t.Fatal(err)
		}
		if got, err := dir.ReadSecrets(); err != nil || !got.Equal(wanted) {
			t.Errorf("it read back other files (%v)", err)
		}
	}
}
