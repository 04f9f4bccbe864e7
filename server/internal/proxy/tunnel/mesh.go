package tunnel

import (
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/replicas"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	// replicaProtocol tells a replica's connection from a client's in the TLS handshake, so that both use one port.
	replicaProtocol = "gatehouse-replica/1"
	// handover is how long a replica that is shutting down goes on relaying, while its connectors attach to others.
	handover = 3 * time.Second
)

// Mesh connects this replica to each other one, for as long as there is a Cluster object.
//
// Replicas know each other by one key, which each derives from the key that seals their store. No CA is involved,
// so no certificate that was issued to anyone passes for a replica's.
type Mesh struct {
	table *Table
	tls   *tls.Config
	log   *slog.Logger

	mu sync.Mutex
	// faults has an entry for each replica that is being followed or tried, by ID.
	faults map[string]error
}

// NewMesh takes 32 secret bytes that all replicas share.
func NewMesh(table *Table, secret []byte, log *slog.Logger) (*Mesh, error) {
	key := ed25519.NewKeyFromSeed(secret)
	cert, err := pki.SelfSign(key, "gatehouse replica", time.Hour) // Only its key is looked at.
	if err != nil {
		return nil, err
	}
	return &Mesh{table: table, log: log, faults: map[string]error{}, tls: &tls.Config{
		MinVersion: tls.VersionTLS13, NextProtos: []string{replicaProtocol}, SessionTicketsDisabled: true,
		Certificates: []tls.Certificate{{Certificate: [][]byte{cert.Raw}, PrivateKey: key}},
		ClientAuth:   tls.RequireAnyClientCert, InsecureSkipVerify: true, //nolint:gosec // VerifyConnection demands the one key.
		VerifyConnection: func(state tls.ConnectionState) error {
			if own, _ := cert.PublicKey.(ed25519.PublicKey); !own.Equal(state.PeerCertificates[0].PublicKey) {
				return errors.New("its certificate is not that of a replica with the same seal.key")
			}
			return nil
		},
	}}, nil
}

// AcceptOn has an HTTPS server take other replicas' connections too.
func (m *Mesh) AcceptOn(server *http.Server) {
	forClients := server.TLSConfig.GetConfigForClient
	server.TLSConfig.GetConfigForClient = func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
		if slices.Contains(hello.SupportedProtos, replicaProtocol) {
			return m.tls, nil
		}
		return forClients(hello)
	}
	ctx, stop := context.WithCancel(context.Background())
	server.RegisterOnShutdown(func() {
		if m.table.Tunnels() > 0 {
			time.Sleep(handover)
		}
		stop()
	})
	server.TLSNextProto[replicaProtocol] = func(_ *http.Server, conn *tls.Conn, _ http.Handler) {
		if budget.ConnOf(conn).Exempt(ctx, "system:gatehouse:replica") == nil {
			m.table.serveReplica(ctx, conn)
		}
	}
}

// Run follows the other replicas until the context ends. While they cannot be listed, it keeps those that it has.
func (m *Mesh) Run(
	ctx context.Context, others func(context.Context) ([]replicas.Replica, error), dial func(context.Context, string) (net.Conn, error),
) {
	var running sync.WaitGroup
	defer running.Wait()
	var following sync.Map
	for ; ctx.Err() == nil; sleep.For(ctx, 500*time.Millisecond) {
		if m.table.isEmpty() {
			continue
		}
		all, err := others(ctx)
		if err != nil {
			continue // The store reports its own outages.
		}
		m.mu.Lock()
		maps.DeleteFunc(m.faults, func(id string, _ error) bool {
			return !slices.ContainsFunc(all, func(r replicas.Replica) bool { return r.ID == id })
		})
		m.mu.Unlock()
		for _, other := range all {
			if _, already := following.LoadOrStore(other.ID, true); !already {
				running.Go(func() {
					defer following.Delete(other.ID)
					m.follow(ctx, other, dial)
				})
			}
		}
	}
}

func (m *Mesh) follow(ctx context.Context, other replicas.Replica, dial func(context.Context, string) (net.Conn, error)) {
	conn, err := m.connect(ctx, other.Address, dial)
	m.mu.Lock()
	known := m.faults[other.ID] != nil
	m.faults[other.ID] = err
	m.mu.Unlock()
	switch {
	case err == nil:
		m.table.followReplica(ctx, conn)
	case !known && ctx.Err() == nil:
		m.log.Warn("cannot reach a replica, and so none of the connectors that are attached to it; check its replicaAddress",
			"replica", other.Name, "error", err)
	}
}

func (m *Mesh) connect(ctx context.Context, address string, dial func(context.Context, string) (net.Conn, error)) (*tls.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	raw, err := dial(ctx, address)
	if err != nil {
		return nil, err
	}
	conn := tls.Client(raw, m.tls)
	if err := conn.HandshakeContext(ctx); err != nil {
		_ = raw.Close()
		return nil, fmt.Errorf("%s: %w", address, err)
	}
	return conn, nil
}

// Fault returns why another replica's connectors cannot be reached, or nil.
func (m *Mesh) Fault(id string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.faults[id]
}
