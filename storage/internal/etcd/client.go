// Package etcd connects to the gateway's etcd, embedded or external, and lays
// k8s.io/apiserver's storage over it.
//
// It trusts whoever can write to that etcd completely, so the embedded one has no
// listener at all. Every call has a deadline, and one that etcd did not answer
// fails as 503. A store of another format is refused before anything is written.
package etcd

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/storage"
	"go.uber.org/zap"
	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
)

const (
	// CallTimeout bounds one read or write. etcd's client waits for ever otherwise.
	CallTimeout = 5 * time.Second
	openTimeout = 15 * time.Second
)

// Options says where the store is.
type Options struct {
	// Endpoints of an external etcd. With none, etcd runs in-process in Dir.
	Endpoints []string
	TLS       func() *tls.Config
	Dir       string
	// History is how much an embedded etcd keeps before it compacts.
	History time.Duration
	// Quota is etcd's limit in bytes. Zero means what an external one reports, or else etcd's default of 2 GiB.
	Quota int64
	// Prefix begins every key; it has a leading slash and no trailing one.
	Prefix string
	// LookOnly leaves an empty store empty.
	LookOnly bool
	// Rewrite does so too, and admits a store whose restore or upgrade has not finished.
	Rewrite bool
	Log     *slog.Logger
}

// Client is an open store.
type Client struct {
	*clientv3.Client
	// Prefix begins every key and ends in a slash.
	Prefix string
	// Feed serves the own API's watches once something publishes to it.
	Feed Feed

	// format is the one that the store had when it was opened.
	format   int
	embedded *embedded
	members  members
	writes   *writeGuard
	// quota is that of the options.
	quota int64
	log   *slog.Logger
}

// Open connects, and checks or sets the store's format.
func Open(ctx context.Context, options Options) (*Client, error) {
	config := clientv3.Config{
		Endpoints: options.Endpoints,
		// Its warnings repeat, once for each retry, errors that callers get anyway.
		Logger:               zap.NewNop(),
		DialKeepAliveTime:    10 * time.Second,
		DialKeepAliveTimeout: 5 * time.Second,
		// gRPC's own back-off grows to two minutes.
		DialOptions: []grpc.DialOption{grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: time.Second},
			MinConnectTimeout: CallTimeout,
		})},
	}
	c := &Client{Prefix: options.Prefix + "/", log: options.Log, quota: options.Quota}
	c.writes = newWriteGuard(cmp.Or(options.Quota, storage.DefaultQuotaBytes))
	if options.Rewrite {
		c.writes.quota.Store(math.MaxInt64 / 8) // A restore may use all that etcd allows.
	}
	config.DialOptions = append(config.DialOptions, grpc.WithChainUnaryInterceptor(c.writes.intercept),
		// gRPC would let 16 MiB pile up for each list that waits for its turn.
		grpc.WithStaticStreamWindowSize(1<<20), grpc.WithStaticConnWindowSize(16<<20))
	var err error
	if len(options.Endpoints) == 0 {
		if c.embedded, err = startEmbedded(ctx, options); err != nil {
			return nil, err
		}
		c.writes.disk = c.embedded.disk
		config.Endpoints = []string{"http://embedded"}
		config.DialOptions = append(config.DialOptions, grpc.WithContextDialer(c.embedded.dial))
	} else if strings.HasPrefix(options.Endpoints[0], "https:") {
		config.DialOptions = append(config.DialOptions,
			grpc.WithTransportCredentials(freshTLS{credentials.NewTLS(options.TLS()), options.TLS}))
	}
	c.members, err = newMembers(config)
	if len(c.members) > 0 {
		config.DialOptions = append(slices.Clone(config.DialOptions), grpc.WithContextDialer(c.members.dial))
	}
	if err == nil {
		c.Client, err = clientv3.New(config)
	}
	if err == nil {
		c.KV = drainingKV{c.KV}
		go c.members.follow(c.Ctx(), c.FormatKey(), c.log)
		err = c.initFormat(ctx, options)
	}
	if err != nil {
		c.Close()
		return nil, err
	}
	return c, nil
}

// Close disconnects, and stops an embedded etcd.
func (c *Client) Close() {
	if c.Client != nil {
		_ = c.Client.Close() // It reports only its own cancellation.
	}
	c.members.close()
	if c.embedded != nil {
		c.embedded.stop()
	}
}

// Stopped is closed if an embedded etcd stops. For an external one it never is.
func (c *Client) Stopped() <-chan struct{} {
	if c.embedded == nil {
		return nil
	}
	return c.embedded.etcd.Server.StopNotify()
}

// Check makes a read that needs a quorum, and asks for alarms and versions.
func (c *Client) Check(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, CallTimeout)
	defer cancel()
	if _, err := c.Get(ctx, c.FormatKey()); err != nil {
		return fmt.Errorf("etcd at %v does not answer: %w", c.Endpoints(), err)
	}
	// An account without etcd's root role may not ask, and is none the worse for it.
	if raised, err := c.AlarmList(ctx); err == nil && len(raised.Alarms) > 0 {
		return fmt.Errorf("etcd has raised the alarm %s, and takes no writes", raised.Alarms[0].GetAlarm())
	}
	c.measure(ctx)
	if c.writes.full() {
		return c.writes.fullError()
	}
	return cmp.Or(c.checkDisk(), c.checkVersions(ctx))
}
