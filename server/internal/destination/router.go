package destination

import (
	"net"
	"strings"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/ownapi"
)

// Route finds a call's destination. It goes by the decoded path, which is the one that is authorized.
// A path that names none leaves that to the mark of a generated context, the host name, or defaultCluster.
func (s *Set) Route(c *call.Call, own call.Destination) error {
	first, rest, _ := strings.Cut(c.Request.URL.Path[1:], "/")
	name, _, _ := strings.Cut(rest, "/")
	switch first {
	case routes.OwnAPI[1:]:
		c.Route = ownRoute(c, own, "/"+rest)
		c.Route.Prefix = c.Route.Name
	case routes.Clusters[1:], routes.Services[1:]:
		c.Route = s.route("/" + first + "/" + name)
		c.Route.Prefix = c.Route.Name
		if c.Route.Destination == nil {
			c.Route.NotFound = call.NotFound("the gateway has no %s called %q", strings.TrimSuffix(first, "s"), name)
		}
	default:
		switch mark, marked := kubeconfig.MarkOf(c.Request, c.ForwardedHost); {
		case !marked:
			c.Route = s.routeOfHost(hostOf(c))
		case mark == kubeconfig.Mark{}:
			// At once, since this tells of no cluster, and a cluster's own credential would get only a 401.
			return droppedPath("the context's address does not say which cluster it means")
		default:
			c.Route = s.routeOfMark(c, own, mark)
		}
	}
	if c.Route.Destination != nil {
		c.Access.Target = c.Route.Destination.Policy().Target
	}
	return nil
}

func ownRoute(c *call.Call, own call.Destination, path string) call.Route {
	c.SetHeader(routes.OwnAPIHeader, "v1")
	return call.Route{Destination: own, Name: routes.OwnAPI, Public: ownapi.IsPublic(path)}
}

func hostOf(c *call.Call) string {
	host, _, err := net.SplitHostPort(c.Request.Host)
	if err != nil {
		host = strings.Trim(c.Request.Host, "[]")
	}
	return strings.ToLower(strings.TrimSuffix(host, "."))
}

func (s *Set) routeOfHost(host string) call.Route {
	route, found := s.byHost[host]
	if !found {
		route, found = s.routes[routes.Clusters+"/"+s.Config.DefaultCluster]
	}
	if !found {
		route.NotFound = call.NotFound("no cluster has the host name %q and there is no defaultCluster; use %s/NAME", host, routes.Clusters)
	}
	return route
}

// routeOfMark leads to the one destination that a mark fits, and never to defaultCluster in its place.
func (s *Set) routeOfMark(c *call.Call, own call.Destination, mark kubeconfig.Mark) call.Route {
	var fitting []call.Route
	for _, candidate := range s.AllClusters() {
		if mark.Fits(candidate.Config.Name) {
			fitting = append(fitting, routeTo(candidate))
		}
	}
	if mark.Fits(routes.OwnAPIName) {
		fitting = append(fitting, ownRoute(c, own, c.Request.URL.Path))
	}
	ofHost, hostSelects := s.byHost[hostOf(c)]
	switch {
	case len(fitting) == 0:
		return call.Route{NotFound: droppedPath("the gateway has no cluster for the context's " + mark.String())}
	case len(fitting) > 1:
		return call.Route{NotFound: droppedPath("the context's " + mark.String() + " fits more than one cluster")}
	case hostSelects && ofHost.Name != fitting[0].Name:
		return call.Route{NotFound: droppedPath("the host name selects another cluster than the context's " + mark.String())}
	}
	return fitting[0]
}

// droppedPath is no 404, which a client that deletes would take for success.
func droppedPath(cause string) error {
	return call.BadRequest("the client dropped the path of its context's server, and %s; "+
		"give `kubectl proxy` the flag --append-server-path, and use kubectl 1.34 or later for --raw, or begin its path with %s/NAME",
		cause, routes.Clusters)
}

// Serves reports what a reload has made of the route that a call took: whether there still is a
// route of that name, and whether it still leads to the very same destination.
func (s *Set) Serves(c *call.Call) (exists, same bool) {
	if c.Route.Destination == nil || c.Access.Target.IsOwnAPI() {
		return true, true
	}
	route := s.route(c.Route.Name)
	return route.Destination != nil, route.Destination == c.Route.Destination
}
