// Package service is the two destinations below /services: an HTTP API at a URL, and a
// cluster as one of its components sees it.
//
// It trusts the configuration, which alone names an address, and the gateway's own policy,
// which decides. These routes widen access: nothing behind them authorizes the caller
// again. The caller's credential never goes on, and a token that is limited to clusters
// opens none of them.
package service

import (
	"fmt"
	"log/slog"

	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
)

// New reads a service's files, and returns it. It connects to nothing. key names its entry in
// messages, own is the own API's policy, and behind is the cluster of its component, if it has one.
func New(
	key string, entry config.Service, settings *config.Config, own *access.Policy, behind *cluster.Cluster, log *slog.Logger,
) (call.Destination, error) {
	switch {
	case entry.Component != "" && cluster.IsBuiltIn(behind.Config, entry.Component):
		return nil, fmt.Errorf("%s.component: %q is one of the gateway's own, which serve no caller; declare another", key, entry.Component)
	case entry.URL == "":
		return &throughComponent{own.ForComponentService(entry.Name, behind.Policy(), behind.Member(entry.Component)), behind}, nil
	}
	return newURL(key, entry, settings, own.ForURLService(entry), log.With("service", entry.Name))
}

// throughComponent is a cluster whose requests go with a component's credential.
type throughComponent struct {
	policy  *access.Policy
	cluster *cluster.Cluster
}

func (s *throughComponent) Policy() *access.Policy { return s.policy }

// Serve leaves it to the verdict to name the component.
func (s *throughComponent) Serve(c *call.Call) error { return s.cluster.Serve(c) }
