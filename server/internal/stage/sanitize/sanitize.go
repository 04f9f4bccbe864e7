// Package sanitize is the first stage: it refuses requests that two programs could
// read differently, and drops what a client may not say about itself.
//
// It trusts nothing. What passes has one path and one query, which the router, the
// authorizer and the upstream all understand alike.
package sanitize

import (
	"cmp"
	"net/http"
	"net/url"
	"strings"

	"golang.org/x/net/http/httpguts"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Stage sanitizes a call.
type Stage struct {
	// TokenParam is the query parameter that may carry a token.
	TokenParam string
	// Forwarders are the proxies whose X-Forwarded-For counts.
	Forwarders Networks
	// Console is the console's origin, if there is one.
	Console string
}

// Run lifts the tokens first, so that even a refused request holds none.
func (s Stage) Run(c *call.Call) error {
	r := c.Request
	c.Tokens = authn.Lift(r, s.TokenParam)
	c.URI = r.URL.RequestURI()
	c.Access.Context.Client = forwardedClient(c.Peer, r.Header["X-Forwarded-For"], s.Forwarders)
	c.ForwardedHost = r.Header.Get("X-Forwarded-Host")
	dropClaims(r.Header)
	dropConsoleCookie(r.Header)
	if r.URL.RawQuery != "" {
		if _, err := url.ParseQuery(r.URL.RawQuery); err != nil {
			// What cannot be parsed may hide a token.
			r.URL.RawQuery = ""
			r.RequestURI, c.URI = r.URL.RequestURI(), r.URL.RequestURI()
			return call.BadRequest(`the query cannot be parsed; percent-encode any ";" and "%%" in it`)
		}
	}
	switch r.Method {
	case http.MethodGet, http.MethodHead, http.MethodPost, http.MethodPut, http.MethodPatch, http.MethodDelete, http.MethodOptions:
	default:
		return call.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed,
			"the gateway does not take the method %q", r.Method)
	}
	if err := s.checkHost(r.Host); err != nil {
		return err
	}
	if err := checkSegments(r.URL); err != nil {
		return err
	}
	return readUpgrade(c)
}

// sentPath is the path as the client spelled it.
func sentPath(u *url.URL) string {
	return cmp.Or(u.RawPath, u.Path)
}

func checkSegments(u *url.URL) error {
	if u.Opaque != "" || !strings.HasPrefix(sentPath(u), "/") {
		return call.BadRequest(`the path must begin with "/"`)
	}
	if strings.Contains(sentPath(u), "//") {
		return call.BadRequest("the path has an empty segment")
	}
	if HasDotSegment(u.Path) {
		return call.BadRequest("the path has a dot segment")
	}
	return nil
}

// HasDotSegment reports whether a decoded path has "." or ".." as a segment.
func HasDotSegment(path string) bool {
	for segment := range strings.SplitSeq(path, "/") {
		if segment == "." || segment == ".." {
			return true
		}
	}
	return false
}

// readUpgrade admits only the protocols of Kubernetes' streams. Any other, h2c above
// all, would be a tunnel for requests that nobody authorized.
func readUpgrade(c *call.Call) error {
	header := c.Request.Header
	if !httpguts.HeaderValuesContainsToken(header["Connection"], "Upgrade") || len(header["Upgrade"]) == 0 {
		return nil
	}
	for _, protocol := range []string{call.WebSocket, call.SPDY} {
		if len(header["Upgrade"]) == 1 && strings.EqualFold(header["Upgrade"][0], protocol) {
			c.Access.Action.Upgrade = protocol
			return nil
		}
	}
	return call.BadRequest("the gateway upgrades only to %s and %s", call.WebSocket, call.SPDY)
}

// checkApplicationPath refuses what some web servers resolve as a dot segment or a slash, and
// others do not.
func checkApplicationPath(u *url.URL) error {
	for segment := range strings.SplitSeq(u.Path, "/") {
		if name, _, _ := strings.Cut(segment, ";"); name == "." || name == ".." || strings.Contains(segment, `\`) {
			return call.BadRequest("the path has a dot segment or a backslash")
		}
	}
	if strings.Contains(strings.ToLower(u.RawPath), "%2f") {
		return call.BadRequest(`the path has an encoded "/"`)
	}
	return nil
}
