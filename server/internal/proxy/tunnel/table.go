package tunnel

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/gorilla/websocket"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

const (
	// maxTunnels bounds one cluster's on one replica. A further one ends the oldest.
	maxTunnels = 8
	// noticePause keeps a connector from busying the replicas with its notices.
	noticePause = 200 * time.Millisecond
)

// Table is the ways to all clusters that have connectors, as this replica knows them. Nothing of it is stored:
// a route lasts as long as the session that it came from, so the end of a dead tunnel takes only its own route.
type Table struct {
	pingInterval time.Duration

	mu    sync.Mutex
	links map[types.UID]*Link
	// local is this replica's tunnels, by ID.
	local     map[string]*route
	listeners map[*listener]struct{}
	leaving   bool
}

// NewTable returns an empty one.
func NewTable(pingInterval time.Duration) *Table {
	return &Table{
		pingInterval: pingInterval,
		links:        map[types.UID]*Link{}, local: map[string]*route{}, listeners: map[*listener]struct{}{},
	}
}

// link needs the mutex. Another replica may tell of a tunnel before this one has seen its Cluster object.
func (t *Table) link(cluster types.UID) *Link {
	if t.links[cluster] == nil {
		l := &Link{table: t, changed: make(chan struct{})}
		l.state.Store(&State{Since: time.Now(), Changed: l.changed})
		t.links[cluster] = l
	}
	return t.links[cluster]
}

// Admit returns a Cluster object's link. From now on only connectors with one key count, or with none no connector.
func (t *Table) Admit(cluster types.UID, key string) *Link {
	t.mu.Lock()
	defer t.mu.Unlock()
	l := t.link(cluster)
	l.served = true
	if l.key != key {
		l.key = key
		for _, r := range l.routes {
			if r.isLocal() && r.Key != key {
				go func() { _ = r.session.Close() }()
			}
		}
		l.publish()
	}
	return l
}

// Remove ends the tunnels of a Cluster object that is gone.
func (t *Table) Remove(cluster types.UID) {
	l := t.Admit(cluster, "")
	t.mu.Lock()
	defer t.mu.Unlock()
	l.served = false
	t.forgetIfUnused(cluster)
}

func (t *Table) forgetIfUnused(cluster types.UID) {
	if l := t.links[cluster]; l != nil && !l.served && len(l.routes) == 0 {
		delete(t.links, cluster)
	}
}

func (t *Table) isEmpty() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.links) == 0
}

// add needs the mutex. A new tunnel may stand in for one whose packets are being dropped.
func (t *Table) add(r *route) {
	l := t.link(r.Cluster)
	own := 0
	for _, other := range slices.Clone(l.routes) {
		if other.isLocal() {
			own++
		}
		switch {
		case other.isLocal() && (other.ID == r.Lost || own >= maxTunnels):
			go func() { _ = other.session.Close() }()
			t.drop(other)
		case other.session != r.session:
			other.session.closeIfSilent()
		}
	}
	l = t.link(r.Cluster)
	l.routes = slices.Insert(l.routes, 0, r)
	t.changed(r)
}

// changed needs the mutex.
func (t *Table) changed(r *route) {
	t.link(r.Cluster).publish()
	if r.isLocal() {
		for l := range t.listeners {
			l.tell(r.attachment)
		}
	}
}

// drop needs the mutex.
func (t *Table) drop(r *route) {
	if r.Gone {
		return
	}
	l := t.link(r.Cluster)
	l.routes, r.Gone = slices.DeleteFunc(l.routes, func(other *route) bool { return other == r }), true
	if r.isLocal() {
		delete(t.local, r.ID)
	}
	t.changed(r)
	t.forgetIfUnused(r.Cluster)
}

// Attach welcomes a connector that has proved its cluster's key, and holds its tunnel until that or the context ends.
// attached is called once the tunnel is in use.
func (t *Table) Attach(ctx context.Context, ws *websocket.Conn, name string, cluster types.UID, key, lost string, attached func()) error {
	r := &route{attachment: attachment{ID: rand.Text(), Cluster: cluster, Key: key, Lost: lost}}
	if err := ws.WriteJSON(Welcome{Cluster: name, ID: r.ID, PingInterval: metav1.Duration{Duration: t.pingInterval}}); err != nil {
		return err
	}
	r.session = newSession(afterHandshake(ws), true, t.pingInterval)
	defer func() { _ = r.session.Close() }()
	defer context.AfterFunc(ctx, func() { _ = r.session.Close() })()
	control, err := r.session.OpenStream()
	if err != nil {
		return err
	}
	r.notify = func(n Notice) { _ = json.NewEncoder(control).Encode(n) } // If it fails, the tunnel is ending.
	// Until its first notice, a tunnel is in no table and under no limit.
	unannounced := time.AfterFunc(2*time.Minute, func() { _ = r.session.Close() })
	defer unannounced.Stop()
	readLines(&stream{Stream: control}, maxNoticeBytes, func(n *Notice) {
		if err = t.apply(r, n); err != nil {
			_ = r.session.Close()
		} else if unannounced.Stop() {
			attached()
		}
		select {
		case <-time.After(noticePause):
		case <-r.session.CloseChan():
		}
	})
	t.mu.Lock()
	defer t.mu.Unlock()
	t.drop(r)
	return err
}

func (t *Table) apply(r *route, n *Notice) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	isNew := r.Credentials == nil
	switch l := t.links[r.Cluster]; {
	case r.Gone, l == nil, l.key != r.Key:
		return errors.New("the connector has been revoked or replaced")
	case isNew && n.Credentials == nil:
		return errors.New("the connector has sent no credentials")
	case n.Credentials != nil:
		r.Credentials = n.Credentials
	}
	r.Leaving = r.Leaving || n.Leaving || t.leaving
	if !isNew {
		t.changed(r)
		return nil
	}
	if t.leaving {
		go r.notify(Notice{Leaving: true})
	}
	t.local[r.ID] = r
	t.add(r)
	return nil
}

// Leave asks this replica's connectors to attach to another as well. Their tunnels stay open.
func (t *Table) Leave() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.leaving = true
	for _, r := range t.local {
		r.Leaving = true
		t.changed(r)
		go r.notify(Notice{Leaving: true})
	}
}

// Tunnels is how many this replica holds.
func (t *Table) Tunnels() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.local)
}
