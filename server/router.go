package server

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"strings"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/service"
)

// router picks a call's destination. A request can choose among the configured
// ones, and can never name an address.
type router struct {
	own *ownapi.API

	byName, byHost map[string]*target
	fallback       *target
	services       map[string]service.Service
}

// target is a cluster with the strings that each of its calls needs.
type target struct {
	cluster       *cluster.Cluster
	where, prefix string
}

func newRouter(own *ownapi.API, d *destinations) *router {
	r := &router{own: own, services: d.services, byName: map[string]*target{}, byHost: map[string]*target{}}
	for _, entry := range d.config.Clusters {
		t := &target{cluster: d.cluster(entry.Name), where: fmt.Sprintf("cluster %q", entry.Name), prefix: routes.Clusters + "/" + entry.Name}
		r.byName[entry.Name] = t
		for _, host := range entry.Hosts {
			r.byHost[host] = t
		}
	}
	r.fallback = r.byName[d.config.DefaultCluster]
	return r
}

// route goes by the decoded path, which is the one that the authorizer reads.
func (r *router) route(c *call.Call) error {
	first, rest, _ := strings.Cut(c.Request.URL.Path[1:], "/")
	name, _, _ := strings.Cut(rest, "/")
	switch first {
	case routes.OwnAPI[1:]:
		r.toOwnAPI(c)
	case routes.Clusters[1:]:
		r.toNamedCluster(c, name)
	case routes.Services[1:]:
		r.toService(c, name)
	default:
		r.toClusterOfHost(c)
	}
	return nil
}

// has is false of a call whose route a reload has taken away since.
func (r *router) has(c *call.Call) bool {
	if c.Service != "" {
		return r.services[c.Service] != nil
	}
	return c.Cluster == "" || c.Cluster == routes.OwnAPIName || r.byName[c.Cluster] != nil
}

func (r *router) toOwnAPI(c *call.Call) {
	c.Destination, c.Where, c.Route, c.Prefix = r.own, "its own API", routes.OwnAPI, routes.OwnAPI
	c.Cluster = routes.OwnAPIName
	path := c.Request.URL.Path[len(routes.OwnAPI):]
	c.Public = path == routes.Ready || path == routes.SSHChallenge || loginapi.IsPublic(path)
	c.SetHeader(routes.OwnAPIHeader, "v1")
}

func (r *router) toNamedCluster(c *call.Call, name string) {
	if t := r.byName[name]; t != nil {
		t.receive(c)
		c.Prefix = t.prefix
	} else {
		toNowhere(c, call.NotFound("the gateway has no cluster called %q", name))
	}
}

func (r *router) toService(c *call.Call, name string) {
	if s := r.services[name]; s != nil {
		s.Receive(c)
	} else {
		toNowhere(c, call.NotFound("the gateway has no service called %q", name))
	}
}

func (r *router) toClusterOfHost(c *call.Call) {
	host, _, err := net.SplitHostPort(c.Request.Host)
	if err != nil {
		host = strings.Trim(c.Request.Host, "[]")
	}
	if t := cmp.Or(r.byHost[strings.ToLower(strings.TrimSuffix(host, "."))], r.fallback); t != nil {
		t.receive(c)
	} else {
		toNowhere(c, call.NotFound("no cluster has the host name %q and there is no defaultCluster; use %s/NAME", host, routes.Clusters))
	}
}

func (t *target) receive(c *call.Call) {
	c.Destination, c.Identities, c.Where, c.Route = t.cluster, t.cluster.Identities, t.where, t.prefix
	c.Cluster = t.cluster.Config.Name
}

// nowhere holds a 404 back until the caller is authenticated, so that strangers cannot
// try out names and a bad credential still gets 401.
type nowhere struct {
	call.Decider // Nil: no call gets past Decide.
	refusal      error
}

func toNowhere(c *call.Call, refusal error) {
	c.Destination, c.Where = nowhere{refusal: refusal}, "the gateway"
}

func (n nowhere) Decide(context.Context, *identity.Caller, *call.Question) (authz.Decision, error) {
	return authz.Decision{}, n.refusal
}

func (n nowhere) Serve(*call.Call) error { return n.refusal }
