package tunnel

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"time"
)

// This file is the session between two replicas. The one that dials hears of the other's tunnels on the first
// stream, one attachment a line. It begins each further stream with a line that names one of them.

// replicaPingInterval is short, since many clusters hang on one such session, and there are few of them.
const replicaPingInterval = time.Second

// overTLS is the carrier between replicas.
type overTLS struct {
	*tls.Conn
	frame []byte
}

func (c *overTLS) writeFrame(header, body []byte) error {
	c.frame = append(append(c.frame[:0], header...), body...)
	_, err := c.Write(c.frame)
	return err
}

// listener is what another replica has yet to be told. It holds the last word on each tunnel, so a slow one costs no more than that.
type listener struct {
	pending map[string]attachment
	wake    chan struct{}
}

// tell needs the table's mutex.
func (l *listener) tell(a attachment) {
	if a.Gone {
		a = attachment{ID: a.ID, Cluster: a.Cluster, Gone: true}
	}
	l.pending[a.ID] = a
	select {
	case l.wake <- struct{}{}:
	default:
	}
}

// serveReplica lends this replica's tunnels to another, until their connection or the context ends.
func (t *Table) serveReplica(ctx context.Context, conn *tls.Conn) {
	s := newSession(&overTLS{Conn: conn}, false, replicaPingInterval)
	var running sync.WaitGroup
	defer running.Wait()
	defer func() { _ = s.Close() }()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	control, err := s.AcceptStream()
	if err != nil {
		return
	}
	running.Go(func() {
		t.keepTelling(json.NewEncoder(control), s.CloseChan())
		_ = s.Close()
	})
	for {
		inner, err := s.AcceptStream()
		if err != nil {
			return
		}
		go func() {
			accepted := &stream{Stream: inner}
			if conn, err := t.dialFor(ctx, accepted); err == nil || errors.As(err, new(dialError)) {
				serveStream(accepted, func() (net.Conn, error) { return conn, err })
			}
			_ = accepted.Close() // Without an answer, the other replica tries another route.
		}()
	}
}

// dialFor takes only this replica's own tunnels, so no connection makes a second hop.
func (t *Table) dialFor(ctx context.Context, accepted *stream) (net.Conn, error) {
	id, err := readLine(accepted)
	if err != nil {
		return nil, err
	}
	t.mu.Lock()
	r := t.local[id]
	if r == nil {
		t.mu.Unlock()
		return nil, ErrAway
	}
	l := t.link(r.Cluster)
	t.mu.Unlock()
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	return l.dialRoute(ctx, r)
}

func (t *Table) keepTelling(to *json.Encoder, done <-chan struct{}) {
	l := &listener{pending: map[string]attachment{}, wake: make(chan struct{}, 1)}
	t.mu.Lock()
	t.listeners[l] = struct{}{}
	for _, r := range t.local {
		l.tell(r.attachment)
	}
	t.mu.Unlock()
	defer func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.listeners, l)
	}()
	for {
		select {
		case <-done:
			return
		case <-l.wake:
		}
		t.mu.Lock()
		news := slices.Collect(maps.Values(l.pending))
		clear(l.pending)
		t.mu.Unlock()
		for _, a := range news {
			if to.Encode(a) != nil {
				return
			}
		}
	}
}

// followReplica uses another replica's tunnels, until their connection or the context ends.
func (t *Table) followReplica(ctx context.Context, conn *tls.Conn) {
	s := newSession(&overTLS{Conn: conn}, true, replicaPingInterval)
	defer func() { _ = s.Close() }()
	defer context.AfterFunc(ctx, func() { _ = s.Close() })()
	control, err := s.OpenStream()
	if err != nil {
		return
	}
	routes := map[string]*route{}
	// JSON may spell a byte of a connector's notice with six.
	readLines(&stream{Stream: control}, 8*maxNoticeBytes, func(a *attachment) {
		t.mu.Lock()
		defer t.mu.Unlock()
		switch r := routes[a.ID]; {
		case r == nil && a.Gone:
		case r == nil:
			routes[a.ID] = &route{attachment: *a, session: s}
			t.add(routes[a.ID])
		case a.Gone:
			delete(routes, a.ID)
			t.drop(r)
		default:
			r.Credentials, r.Leaving = a.Credentials, a.Leaving
			t.changed(r)
		}
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range routes {
		t.drop(r)
	}
}
