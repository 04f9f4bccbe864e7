package server

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"

	"github.com/gatehouse/gatehouse/internal/kubeconfig"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/ownapi"
)

const servicesPath = "/services"

// router picks a call's destination. A request can choose among the configured
// ones, and can never name an address.
type router struct {
	mux *chi.Mux
	own *ownapi.API

	byName, byHost map[string]*target
	fallback       *target
}

// target is a cluster with the strings that each of its calls needs.
type target struct {
	cluster       *cluster.Cluster
	where, prefix string
}

func newRouter(own *ownapi.API, clusters []*cluster.Cluster, defaultCluster string) *router {
	r := &router{mux: chi.NewRouter(), own: own, byName: map[string]*target{}, byHost: map[string]*target{}}
	for _, c := range clusters {
		t := &target{cluster: c, where: fmt.Sprintf("cluster %q", c.Config.Name), prefix: kubeconfig.ClustersPath + "/" + c.Config.Name}
		r.byName[c.Config.Name] = t
		for _, host := range c.Config.Hosts {
			r.byHost[host] = t
		}
	}
	r.fallback = r.byName[defaultCluster]

	under := func(prefix string, pick func(*call.Call, *chi.Context) error) {
		handler := http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			if result, ok := w.(*routed); ok {
				result.err = pick(call.From(req.Context()), chi.RouteContext(req.Context()))
			}
		})
		if prefix != "" {
			r.mux.Handle(prefix, handler)
		}
		r.mux.Handle(prefix+"/*", handler)
	}
	under(kubeconfig.OwnPath, r.toOwnAPI)
	under(kubeconfig.ClustersPath, r.toNamedCluster)
	under(servicesPath, r.toService)
	under("", r.toClusterOfHost)
	return r
}

// routed takes the place of the response while chi picks a route.
type routed struct {
	http.ResponseWriter
	err error
}

func (r *router) route(c *call.Call) error {
	// chi would route on the encoded path, and the authorizer reads the decoded one.
	routing := chi.NewRouteContext()
	routing.RoutePath = c.Request.URL.Path
	result := &routed{ResponseWriter: c.Writer()}
	r.mux.ServeHTTP(result, c.Request.WithContext(context.WithValue(c.Context(), chi.RouteCtxKey, routing)))
	return result.err
}

func (r *router) toOwnAPI(c *call.Call, _ *chi.Context) error {
	c.Destination, c.Where, c.Prefix = r.own, "its own API", kubeconfig.OwnPath
	c.Public = c.Request.URL.Path == kubeconfig.OwnPath+ownapi.ReadyPath
	c.Writer().Header().Set(kubeconfig.OwnHeader, "v1")
	return nil
}

func (r *router) toNamedCluster(c *call.Call, routing *chi.Context) error {
	name, _, _ := strings.Cut(routing.URLParam("*"), "/")
	t := r.byName[name]
	if t == nil {
		return call.NotFound("the gateway has no cluster called %q", name)
	}
	c.Destination, c.Where, c.Prefix = t.cluster, t.where, t.prefix
	return nil
}

func (*router) toService(_ *call.Call, routing *chi.Context) error {
	name, _, _ := strings.Cut(routing.URLParam("*"), "/")
	return call.NotFound("the gateway has no service called %q", name)
}

func (r *router) toClusterOfHost(c *call.Call, _ *chi.Context) error {
	host, _, err := net.SplitHostPort(c.Request.Host)
	if err != nil {
		host = strings.Trim(c.Request.Host, "[]")
	}
	t := r.byHost[strings.ToLower(strings.TrimSuffix(host, "."))]
	if t == nil {
		t = r.fallback
	}
	if t == nil {
		return call.NotFound("no cluster has the host name %q and there is no defaultCluster; use %s/NAME", host, kubeconfig.ClustersPath)
	}
	c.Destination, c.Where = t.cluster, t.where
	return nil
}
