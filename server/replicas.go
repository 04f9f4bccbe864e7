package server

import (
	"cmp"
	"context"
	"encoding/hex"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/replicas"
	"github.com/gatehouse/gatehouse/server/internal/host/serving"
)

// This file is the gateway as one of several on a store.

func fingerprints(ca *pki.CA) (all []string) {
	for _, cert := range ca.Trusted {
		all = append(all, pki.Fingerprint(cert))
	}
	return all
}

func sharesCA(ca *pki.CA, other replicas.Replica) bool {
	return slices.ContainsFunc(fingerprints(ca), func(own string) bool { return slices.Contains(other.CAs, own) })
}

func (g *gateway) self() replicas.Replica {
	return replicas.Replica{
		Name:    g.listeners.replicaName(),
		Address: g.replicaAddress(),
		CAs:     fingerprints(g.store.ca),
		Seal:    hex.EncodeToString(g.store.keyFor("replica")[:8]),
	}
}

// replicaAddress is by default the listener's. If that has no host, it takes the one by which this host reaches etcd.
func (g *gateway) replicaAddress() string {
	host, port, _ := net.SplitHostPort(g.listeners.api.Addr().String())
	if endpoints := g.config.Storage.Etcd.Endpoints; net.ParseIP(host).IsUnspecified() && len(endpoints) > 0 {
		_, etcd, _ := strings.Cut(endpoints[0], "://")
		// This sends nothing. If it fails, the others report that they cannot reach this replica.
		if conn, err := (&net.Dialer{Timeout: 5 * time.Second}).DialContext(context.Background(), "udp", etcd); err == nil {
			host, _, _ = net.SplitHostPort(conn.LocalAddr().String())
			_ = conn.Close()
		}
	}
	return cmp.Or(g.config.ReplicaAddress, net.JoinHostPort(host, port))
}

func (g *gateway) dialReplica(ctx context.Context, address string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if proxies := g.config.TrustedProxies; err == nil && proxies.ProxyProtocol {
		serving.AnnounceNoProxy(conn, proxies.Networks())
	}
	return conn, err
}

func (g *gateway) runReplica(ctx context.Context) {
	g.store.Replicas().Run(ctx, g.self(), replicas.Duties{
		Answers: g.features.answers,
		Lead: func(ctx context.Context) {
			var running sync.WaitGroup
			running.Go(func() { g.destinations.Lifecycle.Reap(ctx) })
			for _, duty := range g.features.lead {
				running.Go(func() { duty(ctx) })
			}
			running.Wait()
		},
	})
}

// examineReplicas also finds two that began at once, each with a CA of its own.
func (g *gateway) examineReplicas(ctx context.Context) (findings []Finding) {
	others, _ := g.store.Replicas().Others(ctx) // The store has a check of its own.
	for _, other := range others {
		const cure = "give every replica the same ca.crt, ca.key and seal.key, and restart it"
		switch check := "replica " + other.Name; {
		case !sharesCA(g.store.ca, other):
			findings = append(findings, finding.Fail(check, "it has another CA, so each refuses the other's certificates", cure))
		case other.Seal != g.self().Seal:
			findings = append(findings,
				finding.Warn(check, "it has another seal.key, so neither reads the other's renewed tokens or SSH challenges, "+
					"nor reaches the other's connectors", cure))
		case g.mesh.Fault(other.ID) != nil:
			findings = append(findings, finding.Fail(check, "its connectors cannot be reached: "+g.mesh.Fault(other.ID).Error(),
				"let the replicas reach each other's listen port, or give that one a replicaAddress that works"))
		default:
			findings = append(findings, finding.Pass(check, "it has the same CA"))
		}
	}
	return findings
}
