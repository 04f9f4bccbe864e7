package projects

import "testing"

func FuzzAContinueTokenIsReadWholeOrRefused(f *testing.F) {
	for _, seed := range []string{"", "projects.", "projects.1", "projects.1.a", "projects.1.a.b", "other.1.a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, token string) {
		if version, after, ok := parseContinue(token); ok && continueToken(version, after) != token {
			t.Fatalf("%q was read as %q and %q", token, version, after)
		}
		if version, after, ok := parseContinue(continueToken("1", token)); !ok || version != "1" || after != token {
			t.Fatalf("the name %q came back as %q", token, after)
		}
	})
}
