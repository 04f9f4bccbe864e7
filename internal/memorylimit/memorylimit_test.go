package memorylimit

import "testing"

func TestEveryFormOfGOMEMLIMITIsRead(t *testing.T) {
	for text, want := range map[string]int64{"": None, "off": None, "1000": 1000, "1000B": 1000, "512MiB": 512 << 20, "2GiB": 2 << 30} {
		t.Setenv("GOMEMLIMIT", text)
		if got := OfEnvironment(); got != want {
			t.Errorf("%q is %d", text, got)
		}
	}
}
