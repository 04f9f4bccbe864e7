package sanitize

import (
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

func FuzzOnlyTheConsolesCookieIsDropped(f *testing.F) {
	const ours = call.ConsoleCookie + "=secret"
	f.Add("a=1; "+ours, "b=2")
	f.Add(ours, "")
	f.Add("a=1;"+strings.ToUpper(ours)+" ;c=3", "="+ours)
	f.Add("a=1", "b=2")
	f.Fuzz(func(t *testing.T, first, second string) {
		header := http.Header{"Cookie": {first, second}}
		dropConsoleCookie(header)
		left := strings.Join(header["Cookie"], ";")
		if call.NamesConsoleCookie(left) {
			t.Fatalf("it is still in %q", left)
		}
		for _, cookie := range slices.DeleteFunc(strings.Split(first+";"+second, ";"), call.NamesConsoleCookie) {
			if !strings.Contains(left, strings.TrimSpace(cookie)) {
				t.Fatalf("%q is missing from %q", cookie, left)
			}
		}
	})
}
