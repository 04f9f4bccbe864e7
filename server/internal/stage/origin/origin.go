// Package origin decides which web pages may use the gateway.
//
// It trusts the Origin header, which a browser sets and a page cannot. Browsers send
// client certificates unasked and apply no same-origin rule to websockets, so an
// upgrade from a page that is neither the gateway's own nor listed is refused, unless it
// brings a token. A browser adds none by itself, and a token alone decides who is calling.
package origin

import (
	"net/http"
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Stage checks a call's origin, and serves CORS.
type Stage struct {
	own     string
	allowed []string
}

// New returns the stage for a gateway's external URL and the allowed origins.
func New(own string, allowed []string) *Stage {
	s := &Stage{own: canonical(own)}
	for _, origin := range allowed {
		s.allowed = append(s.allowed, canonical(origin))
	}
	return s
}

func canonical(origin string) string {
	origin = strings.ToLower(origin)
	if strings.HasPrefix(origin, "https:") {
		return strings.TrimSuffix(origin, ":443")
	}
	return strings.TrimSuffix(origin, ":80")
}

// isOwn also takes the plain http that Python's client makes up from the server's address. From a browser, that could be
// a page that someone on the network has forged, but no page can change the browser's User-Agent on a websocket.
func (s *Stage) isOwn(origin string, r *http.Request) bool {
	return origin == s.own || origin == canonical("https://"+r.Host) ||
		origin == canonical("http://"+r.Host) && r.Method == http.MethodGet && !strings.HasPrefix(r.UserAgent(), "Mozilla/")
}

// Run answers an allowed page's preflight itself, since that carries no credential.
func (s *Stage) Run(c *call.Call) error {
	r := c.Request
	origins := r.Header["Origin"]
	if len(origins) == 0 {
		return nil
	}
	origin := canonical(strings.Join(origins, " "))
	if !slices.Contains(s.allowed, origin) {
		// An API server takes no body that a page can send without a preflight. A service may.
		posts := c.Access.Target.Service != "" && r.Method == http.MethodPost
		if (c.Upgrade() != "" || posts) && c.Tokens == (authn.Presented{}) && !s.isOwn(origin, r) {
			return call.Forbidden(
				"a page of the origin %q may not open a stream or post to %s without a token; it is not in the gateway's allowedOrigins",
				origins[0], c.Access.Target)
		}
		return nil
	}
	c.SetHeader("Access-Control-Allow-Origin", origins[0])
	c.SetHeader("Access-Control-Allow-Credentials", "true")
	c.SetHeader("Access-Control-Expose-Headers", "Audit-Id, Date, Etag, Location, Retry-After, Warning")
	header := c.Writer().Header()
	header.Add("Vary", "Origin")
	if r.Method != http.MethodOptions || r.Header.Get("Access-Control-Request-Method") == "" {
		return nil
	}
	header.Set("Access-Control-Allow-Methods", "GET, HEAD, POST, PUT, PATCH, DELETE")
	header["Access-Control-Allow-Headers"] = r.Header["Access-Control-Request-Headers"]
	header.Set("Access-Control-Max-Age", "600")
	c.Writer().WriteHeader(http.StatusNoContent)
	return call.ErrAnswered
}
