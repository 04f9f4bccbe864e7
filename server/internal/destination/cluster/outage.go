package cluster

import (
	"context"
	"errors"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// This file keeps callers from waiting for a cluster that is dead. Retries hide a short outage. Past that
// they only add up, with the client's own, to a silent minute.

const (
	// suspectAfter is how long a request may go unanswered before the cluster's health is checked.
	suspectAfter = time.Second
	// deadAfter is how long a cluster must have been out of reach, and how long one check may take.
	deadAfter = 3 * time.Second
	// recheckWait is how long a request to a dead cluster waits to learn whether it is back.
	recheckWait = 500 * time.Millisecond
	// outageMemory is how long a failed check counts.
	outageMemory = 30 * time.Second
)

// outage is what the checks have found. They run only while requests are waiting, and one at a time.
type outage struct {
	checks singleflight.Group
	// failing is nil unless the last check has failed.
	failing atomic.Pointer[failedChecks]
}

type failedChecks struct{ first, last time.Time }

func (o *outage) isDead() bool {
	f := o.failing.Load()
	return f != nil && time.Since(f.first) >= deadAfter && time.Since(f.last) < outageMemory
}

// end follows any answer of the cluster's.
func (o *outage) end() {
	if o.failing.Load() != nil {
		o.failing.Store(nil)
	}
}

// checkForOutage joins the check that is under way, or begins one. The channel yields at its end.
func (c *connections) checkForOutage() <-chan singleflight.Result {
	return c.outage.checks.DoChan("", func() (any, error) {
		ctx, cancel := context.WithTimeout(context.Background(), deadAfter)
		defer cancel()
		failed := failedChecks{first: time.Now()}
		if c.answers(ctx) {
			c.outage.end()
			return nil, nil
		}
		if before := c.outage.failing.Load(); before != nil && time.Since(before.last) < outageMemory {
			failed.first = before.first
		}
		failed.last = time.Now()
		c.outage.failing.Store(&failed)
		return nil, nil
	})
}

// answers takes any sign of life, from any of the API servers: a reply, or a new connection's TLS handshake. So a cluster that
// is slow, or that takes no further connections, is not dead. It blames none for the gateway's own limits.
func (c *connections) answers(ctx context.Context) bool {
	if len(c.Config.Endpoints) > 0 && c.endpoints.AnyAnswers() {
		return true // They are checked all the time.
	}
	ctx, end := context.WithCancelCause(ctx)
	defer end(nil)
	alive := errors.New("the cluster is alive")
	check := func(ctx context.Context, fresh bool) {
		if _, err := c.checkHealth(ctx, fresh); err == nil || errors.As(err, new(*apierrors.StatusError)) {
			end(alive)
		}
	}
	handshake := &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { end(alive) }}
	var checks sync.WaitGroup
	checks.Go(func() { check(httptrace.WithClientTrace(ctx, handshake), true) })
	check(ctx, false)
	checks.Wait()
	return errors.Is(context.Cause(ctx), alive)
}

// dead has no Retry-After, on which client-go would try ten times more.
func (c *connections) dead() error {
	if c.joined != nil && c.joined.link.State().Connectors == 0 {
		return c.away()
	}
	return call.Unavailable("the gateway cannot reach cluster %q, which has not answered for some seconds; "+
		"the request was not carried out. `gatehouse doctor` says why", c.Config.Name)
}

// refuseIfDead lets a request through as soon as the cluster is back.
func (c *connections) refuseIfDead() error {
	if !c.outage.isDead() {
		return nil
	}
	select {
	case <-c.checkForOutage():
	case <-time.After(recheckWait):
	}
	if c.outage.isDead() {
		return c.dead()
	}
	return nil
}

// watchForSilence ends a read that waits for a dead cluster, unless stop comes first. A write may
// have been carried out, so that waits for its connection to fail.
func (c *connections) watchForSilence(ctx context.Context, read bool) (stop func()) {
	var stopped atomic.Bool
	timer := time.AfterFunc(suspectAfter, func() {
		for !stopped.Load() {
			<-c.checkForOutage()
			if waiting := call.From(ctx); c.outage.isDead() && read && waiting != nil && !stopped.Load() {
				waiting.End(c.dead())
			}
			if c.outage.failing.Load() == nil {
				return // It is only slow.
			}
			time.Sleep(suspectAfter)
		}
	})
	return func() {
		stopped.Store(true)
		timer.Stop()
	}
}
