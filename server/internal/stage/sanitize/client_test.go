package sanitize

import (
	"net/netip"
	"testing"
)

// Nothing that a client puts before its proxy's entry changes who it is taken for.
func FuzzForwardedClient(f *testing.F) {
	for _, seed := range []string{"", "10.0.0.9", "203.0.113.1, 10.0.0.9", "unknown,", "[::1]:80", "::ffff:10.0.0.1", "fe80::1%eth0"} {
		f.Add(seed)
	}
	trusted := Networks{netip.MustParsePrefix("10.0.0.0/8")}
	proxy, client := netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("198.51.100.7")
	f.Fuzz(func(t *testing.T, claimed string) {
		for _, forwarded := range [][]string{
			{claimed + ", 198.51.100.7"},
			{claimed, "198.51.100.7:4711, 10.0.0.2"},
			{claimed, "::ffff:198.51.100.7"},
		} {
			if got := forwardedClient(proxy, forwarded, trusted); got != client {
				t.Errorf("%q gives %s", forwarded, got)
			}
		}
		if got := forwardedClient(client, []string{claimed}, trusted); got != client {
			t.Errorf("a stranger's %q gives %s", claimed, got)
		}
		if got := forwardedClient(proxy, []string{claimed, "garbage"}, trusted); got != proxy {
			t.Errorf("%q behind an unreadable entry gives %s", claimed, got)
		}
	})
}
