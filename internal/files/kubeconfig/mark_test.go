package kubeconfig

import (
	"crypto/tls"
	"net/http"
	"net/url"
	"strings"
	"testing"
)

// Kubeconfigs that have been handed out hold these very spellings.
func TestAMarkKeepsItsSpellingAndIsReadBack(t *testing.T) {
	for _, c := range []struct {
		marking                      Marking
		url, name, server, handshake string
		// names is whether the mark says which context it is of.
		names bool
	}{
		{InServerName, "https://127.0.0.1:8443", "staging", "https://127.0.0.1:8443/clusters/staging", "staging.gatehouse.localhost", true},
		{InServerName, "https://[::1]:8443", "gatehouse", "https://[::1]:8443/gatehouse", "gatehouse.gatehouse.localhost", true},
		{InServerName, "https://[::1]", "a.b", "https://[::1]/clusters/a.b", "2e7336dc8eba87ef472df568c35482ab.gatehouse.localhost", true},
		{InHost, "https://gateway.example.com", "staging", "https://GatEwAY.EXamPLe.coM/clusters/staging", "gateway.example.com", true},
		{InHost, "https://GATEWAY.example.com:1", "staging", "https://GatEwAY.EXamPLe.coM:1/clusters/staging", "gateway.example.com", true},
		{InHost, "https://gw1:8443", "staging", "https://gW1:8443/clusters/staging", "gw1", false},
		{InHost, "https://192.0.2.1:8443", "staging", "https://192.0.2.1:08443/clusters/staging", "", false},
		{InHost, "https://[2001:db8::ab]", "gatehouse", "https://[2001:db8::ab]:0443/gatehouse", "", false},
	} {
		entry := c.marking.Entry(c.url, c.name)
		if entry.Server != c.server || entry.TLSServerName != c.handshake || ClusterOf(entry.Server) != c.name {
			t.Errorf("%+v: got %s and %q", c, entry.Server, entry.TLSServerName)
		}
		server, err := url.Parse(entry.Server)
		if err != nil {
			t.Fatal(err)
		}
		mark, marked := MarkOf(&http.Request{Host: server.Host, TLS: &tls.ConnectionState{ServerName: entry.TLSServerName}}, "")
		if !marked || mark.Fits(c.name) != c.names || (mark != Mark{}) != c.names || mark.Fits("production") {
			t.Errorf("%+v: read back as %q, %t", c, mark, marked)
		}
		if plain := "https://" + strings.TrimSuffix(PlainHost(server.Host), ":443"); plain != strings.ToLower(c.url) {
			t.Errorf("%+v: without its mark it is %s", c, plain)
		}
	}
}

func TestAnAddressAsPeopleWriteItHasNoMark(t *testing.T) {
	for _, host := range []string{
		"", "A", "gateway.example.com", "GATEWAY.EXAMPLE.COM:443", "Gateway.Example.Com.", "myGateway.example.com", "gateway.CORP.LOCAL",
		"127.0.0.1:8443", "[2001:db8::aB]:8443", "[2001:db8::aB]",
	} {
		if mark, marked := MarkOf(&http.Request{Host: host}, host); marked {
			t.Errorf("%q has the mark %q", host, mark)
		}
	}
}
