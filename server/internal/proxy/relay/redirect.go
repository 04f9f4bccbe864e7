package relay

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// confineRedirect leaves only redirects within the server, as paths. Clients repeat
// their request, with their credential, wherever they are led.
func (r *Relay) confineRedirect(in *call.Call, res *http.Response) error {
	location := res.Header.Get("Location")
	res.Header.Del("Location")
	if location == "" {
		return nil
	}
	path, ok := confine(location, res.Request.URL, r.options.Server, in.Route.Prefix)
	if !ok {
		return r.BadGateway("it redirected to somewhere outside itself")
	}
	res.Header.Set("Location", path)
	return nil
}

// confine returns a Location as a path below the server's, for a route with a prefix.
func confine(location string, asked, server *url.URL, prefix string) (string, bool) {
	target, err := asked.Parse(location)
	if err != nil || target.Scheme != server.Scheme || target.Host != server.Host || target.Opaque != "" {
		return "", false
	}
	// Browsers read a backslash as a slash, and resolve encoded dots.
	decoded := strings.TrimPrefix(strings.ReplaceAll(target.Path, `\`, "/"), server.Path)
	path := strings.TrimPrefix(target.RequestURI(), server.EscapedPath())
	if !strings.HasPrefix(path, "/") || strings.HasPrefix(decoded, "//") || sanitize.HasDotSegment(decoded) {
		return "", false
	}
	// Without a prefix the cluster shares its paths with the gateway's other routes.
	for _, route := range [...]string{routes.OwnAPI, routes.Clusters, routes.Services} {
		if prefix == "" && strings.HasPrefix(decoded+"/", route+"/") {
			return "", false
		}
	}
	if target.Fragment != "" {
		path += "#" + target.EscapedFragment()
	}
	return path, true
}
