package etcd

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/client-go/util/connrotation"

	"github.com/gatehouse/gatehouse/internal/observe/stats"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	memberPause = 250 * time.Millisecond
	// memberGrace is how much later than the quickest a member may answer.
	memberGrace = time.Second
)

// members keeps calls and watches off an etcd member that is frozen, or cut off from the
// others. gRPC takes a quarter of a minute to notice the first, and never notices the second.
type members []*member

type member struct {
	address string
	// probe reaches this member alone.
	probe *clientv3.Client
	// conns holds the store's connections to it.
	conns            *connrotation.Dialer
	answers, skipped atomic.Bool
}

// newMembers has nothing to choose between where there is only one.
func newMembers(config clientv3.Config) (all members, err error) {
	if len(config.Endpoints) < 2 {
		return nil, nil
	}
	for _, endpoint := range slices.Clone(config.Endpoints) {
		m := &member{conns: connrotation.NewDialer((&net.Dialer{}).DialContext)}
		_, m.address, _ = strings.Cut(endpoint, "://")
		config.Endpoints = []string{endpoint}
		if m.probe, err = clientv3.New(config); err != nil {
			return all, err
		}
		all = append(all, m)
	}
	return all, nil
}

func (all members) dial(ctx context.Context, address string) (net.Conn, error) {
	at := slices.IndexFunc(all, func(m *member) bool { return m.address == address })
	if at < 0 || all[at].skipped.Load() {
		return nil, errors.New("this member is passed over while another answers")
	}
	return all[at].conns.DialContext(ctx, "tcp", address)
}

func (all members) close() {
	for _, m := range all {
		_ = m.probe.Close() // It reports only its own cancellation.
	}
}

// follow checks the members, by a read that needs a quorum, until the context ends.
func (all members) follow(ctx context.Context, key string, log *slog.Logger) {
	for len(all) > 0 {
		some := all.check(ctx, key)
		if ctx.Err() != nil {
			return
		}
		for _, m := range all {
			// If none answers, the fault may be the gateway's own.
			skipped := some && !m.answers.Load()
			switch was := m.skipped.Swap(skipped); {
			case skipped && !was:
				log.Warn("an etcd member is passed over while another answers", "endpoint", m.address)
			case was && m.answers.Load():
				log.Info("an etcd member answers again", "endpoint", m.address)
			}
			if skipped {
				// The client resumes its watches, and repeats its reads, on another.
				m.conns.CloseAll()
			}
		}
		sleep.For(ctx, memberPause)
	}
}

func (all members) check(ctx context.Context, key string) (some bool) {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	startGrace := sync.OnceFunc(func() {
		some = true
		time.AfterFunc(memberGrace, cancel)
	})
	var running sync.WaitGroup
	for _, m := range all {
		running.Go(func() {
			_, err := m.probe.Get(ctx, key, clientv3.WithCountOnly())
			m.answers.Store(err == nil)
			if err == nil {
				startGrace()
			}
		})
	}
	running.Wait()
	return some
}

// Members returns an external etcd's members, if there are several.
func (c *Client) Members() (servers []stats.Server) {
	for _, m := range c.members {
		servers = append(servers, stats.Server{Address: m.address, Up: m.answers.Load()})
	}
	return servers
}
