// Package replicas lets the gateways on one store find each other, elect a leader and ask each
// other questions, all through etcd, so that those need no network between them.
//
// It trusts whoever can write to that etcd. Every key hangs on a lease of its writer's. For as
// long as leaseLife, two may both think that they lead, so what a
// leader does must be safe to do twice.
package replicas

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/client/v3/concurrency"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	leaseLife   = 10 * time.Second
	callTimeout = 5 * time.Second
)

// Replica is what one says of itself.
type Replica struct {
	// ID is new with each process.
	ID string `json:"-"`
	// Name is for people: its host and port.
	Name string `json:"name"`
	// Address is where the others reach it, for the connectors that are attached to it.
	Address string `json:"address,omitempty"`
	// CAs are the fingerprints of the CAs that it trusts as its own.
	CAs []string `json:"cas"`
	// Seal tells keys that seal apart, and gives nothing of one away.
	Seal string `json:"seal"`
}

// Group is the replicas, as one of them sees them.
type Group struct {
	client *clientv3.Client
	prefix string
	id     string
	// linger is how long one that has lost etcd may go on serving.
	linger time.Duration
	log    *slog.Logger

	// lease is zero while this one is not a member.
	lease   atomic.Int64
	leading atomic.Bool
	tried   chan struct{}
}

// New keeps its keys under a prefix. With no client, the gateway is known to be alone.
func New(client *clientv3.Client, prefix string, linger time.Duration, log *slog.Logger) *Group {
	return &Group{client: client, prefix: prefix, id: rand.Text(), linger: linger, log: log, tried: make(chan struct{})}
}

// Leading reports whether this one is the leader.
func (g *Group) Leading() bool { return g.leading.Load() }

// Tried is closed once Run has joined, or failed to.
func (g *Group) Tried() <-chan struct{} { return g.tried }

// Others returns the replicas but this one.
func (g *Group) Others(ctx context.Context) (others []Replica, _ error) {
	if g.client == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	folder := g.prefix + "replicas/"
	found, err := g.client.Get(ctx, folder, clientv3.WithPrefix())
	if err != nil {
		return nil, fmt.Errorf("reading the replicas from etcd: %w", err)
	}
	for _, kv := range found.Kvs {
		r := Replica{ID: strings.TrimPrefix(string(kv.Key), folder)}
		if json.Unmarshal(kv.Value, &r) != nil {
			r.Name = r.ID
		}
		if r.ID != g.id {
			others = append(others, r)
		}
	}
	return others, nil
}

// Duties is what a member does.
type Duties struct {
	// Lead runs until its context ends, which it does when the lead is lost.
	Lead func(context.Context)
	// Answers has an entry for each topic that others may ask about.
	Answers map[string]func(question []byte) (answer []byte)
}

// Run keeps this one a member until the context ends. It outlasts any outage.
func (g *Group) Run(ctx context.Context, self Replica, duties Duties) {
	tried := sync.OnceFunc(func() { close(g.tried) })
	if g.client == nil {
		tried()
		g.lead(ctx, duties)
		return
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer tried()
	running.Go(func() { g.stayKnown(ctx, self.Name) })
	for quiet := false; ctx.Err() == nil; {
		err := g.runMember(ctx, self, duties, func() { quiet = false; tried() })
		tried()
		if ctx.Err() == nil && !quiet {
			g.log.Warn("this replica is out of touch with the others; trying again", "error", err)
			quiet = true
		}
		sleep.For(ctx, time.Second)
	}
}

func (g *Group) lead(ctx context.Context, duties Duties) {
	g.leading.Store(true)
	defer g.leading.Store(false)
	duties.Lead(ctx)
}

// runMember lasts for one lease.
func (g *Group) runMember(ctx context.Context, self Replica, duties Duties, joined func()) error {
	joining, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	lease, err := g.client.Grant(joining, int64(leaseLife/time.Second))
	if err != nil {
		return err
	}
	defer g.leave(ctx, lease.ID)
	defer g.lease.Store(0)
	text, err := json.Marshal(self)
	if err != nil {
		return err
	}
	put, err := g.client.Put(joining, g.prefix+"replicas/"+g.id, string(text), clientv3.WithLease(lease.ID))
	if err != nil {
		return err
	}
	session, err := concurrency.NewSession(g.client, concurrency.WithLease(lease.ID), concurrency.WithContext(ctx))
	if session == nil {
		return errors.Join(errors.New("its lease cannot be kept"), err)
	}
	var running sync.WaitGroup
	defer running.Wait()
	defer session.Orphan()
	g.lease.Store(int64(lease.ID))
	joined()

	failed, elected := make(chan error, 1), make(chan error, 1)
	running.Go(func() { failed <- g.answer(session.Ctx(), lease.ID, put.Header.GetRevision(), duties.Answers) })
	// Not waited for: a campaign that is called off writes to etcd with no deadline.
	go func() {
		elected <- concurrency.NewElection(session, g.prefix+"leader").Campaign(session.Ctx(), self.Name)
	}()
	for {
		select {
		case <-session.Done():
			return errors.New("its lease has ended")
		case err := <-failed:
			return err
		case err := <-elected:
			if err != nil {
				return err
			}
			g.log.Info("this replica is the leader")
			running.Go(func() { g.lead(session.Ctx(), duties) })
		}
	}
}

// leave ends a lease at once, and so hands the lead on.
func (g *Group) leave(ctx context.Context, lease clientv3.LeaseID) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_, _ = g.client.Revoke(ctx, lease) // Otherwise it ends by itself.
}
