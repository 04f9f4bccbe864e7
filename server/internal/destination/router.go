package destination

import (
	"net"
	"strings"

	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/ownapi"
)

// Route finds a call's destination. It goes by the decoded path, which is the one that is authorized.
func (s *Set) Route(c *call.Call, own call.Destination) {
	first, rest, _ := strings.Cut(c.Request.URL.Path[1:], "/")
	name, _, _ := strings.Cut(rest, "/")
	switch first {
	case routes.OwnAPI[1:]:
		c.Route = call.Route{Destination: own, Name: routes.OwnAPI, Prefix: routes.OwnAPI, Public: ownapi.IsPublic("/" + rest)}
		c.SetHeader(routes.OwnAPIHeader, "v1")
	case routes.Clusters[1:], routes.Services[1:]:
		c.Route = s.routes["/"+first+"/"+name]
		c.Route.Prefix = c.Route.Name
		if c.Route.Destination == nil {
			c.Route.NotFound = call.NotFound("the gateway has no %s called %q", strings.TrimSuffix(first, "s"), name)
		}
	default:
		c.Route = s.routeOfHost(c.Request.Host)
	}
	if c.Route.Destination != nil {
		c.Access.Target = c.Route.Destination.Policy().Target
	}
}

func (s *Set) routeOfHost(address string) call.Route {
	host, _, err := net.SplitHostPort(address)
	if err != nil {
		host = strings.Trim(address, "[]")
	}
	route, found := s.byHost[strings.ToLower(strings.TrimSuffix(host, "."))]
	if !found {
		route, found = s.routes[routes.Clusters+"/"+s.Config.DefaultCluster]
	}
	if !found {
		route.NotFound = call.NotFound("no cluster has the host name %q and there is no defaultCluster; use %s/NAME", host, routes.Clusters)
	}
	return route
}

// Serves reports what a reload has made of the route that a call took: whether there still is a
// route of that name, and whether it still leads to the very same destination.
func (s *Set) Serves(c *call.Call) (exists, same bool) {
	if c.Route.Destination == nil || c.Access.Target.IsOwnAPI() {
		return true, true
	}
	route, exists := s.routes[c.Route.Name]
	return exists, route.Destination == c.Route.Destination
}
