// Package service is the two destinations below /services: an HTTP API at a URL, and a
// cluster as one of its components sees it.
//
// It trusts the configuration, which alone names an address, and the gateway's own policy,
// which decides. These routes widen access: nothing behind them authorizes the caller
// again. The caller's credential never goes on, and a token that is limited to clusters
// opens none of them.
package service

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/catalog"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/ownapi"
)

// Service is one configured service.
type Service interface {
	call.Destination
	// Receive makes the service a call's destination.
	Receive(c *call.Call)
}

// New reads the services' files, and returns them by name. It connects to nothing.
func New(settings *config.Config, policy *ownapi.Policy, clusters []*cluster.Cluster, log *slog.Logger) (map[string]Service, error) {
	services := map[string]Service{}
	var errs []error
	for i, entry := range settings.Services {
		key := fmt.Sprintf("services[%d]", i)
		b := base{name: entry.Name, prefix: routes.Services + "/" + entry.Name, where: fmt.Sprintf("service %q", entry.Name), policy: policy}
		at := slices.IndexFunc(clusters, func(c *cluster.Cluster) bool { return c.Config.Name == entry.Cluster })
		switch {
		case entry.Component != "" && cluster.IsBuiltIn(clusters[at].Config, entry.Component):
			errs = append(errs, fmt.Errorf("%s.component: %q is one of the gateway's own, which serve no caller; declare another", key, entry.Component))
		case entry.URL == "":
			services[entry.Name] = &throughComponent{b, clusters[at], clusters[at].Member(entry.Component)}
		default:
			s, err := newURL(b, key, entry, settings.ComponentOf(entry), settings.PingInterval.Duration(), log.With("service", entry.Name))
			services[entry.Name], errs = s, append(errs, err)
		}
	}
	return services, errors.Join(errs...)
}

// base is what both kinds share.
type base struct {
	name, prefix, where string
	policy              *ownapi.Policy
}

func (b *base) receive(c *call.Call, destination call.Destination) {
	c.Destination, c.Service, c.Where, c.Route, c.Prefix = destination, b.name, b.where, b.prefix, b.prefix
	c.Cluster = routes.OwnAPIName
}

// Authorizer is that of the gateway's own policy.
func (b *base) Authorizer() *authz.Authorizer { return b.policy.Authorizer }

// Catalog is the own API's resources.
func (b *base) Catalog() *catalog.Catalog { return b.policy.Catalog() }

// byPath returns a request as one for its path at the gateway; ok is false for a question
// that has no path of its own.
func (b *base) byPath(q *call.Question) (_ *authorizer.AttributesRecord, ok bool) {
	return &authorizer.AttributesRecord{User: q.User, Verb: strings.ToLower(q.Method), Path: q.FullPath}, q.Method != ""
}

// decide asks the gateway's own policy. A deny rule for the service's path holds whatever its
// requests are authorized as.
func (b *base) decide(caller *identity.Caller, q *call.Question) (authz.Decision, error) {
	if len(caller.Credential.Clusters) > 0 {
		return authz.LimitedToClusters(&caller.Credential), nil
	}
	decision, err := b.policy.Decide(caller, &q.AttributesRecord)
	if path, ok := b.byPath(q); err == nil && decision.Allowed && ok {
		denial, denied := b.Authorizer().Denies(caller, path)
		if denied {
			return denial, nil
		}
		decision = decision.WithNotices(denial)
	}
	return decision, err
}
