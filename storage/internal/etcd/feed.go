package etcd

import (
	"cmp"
	"iter"
	"math"
	"slices"
	"strings"
	"sync"

	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/runtime"
)

// The feed keeps the latest changes, up to both of these. A watcher that is further behind than that is ended.
const feedChanges, feedBytes = 4096, 4 << 20

// Feed passes the events of one watch on etcd to any number of the own API's watchers, who so cost etcd nothing.
// All share the one copy of each change, so watchers that stall add nothing to it. Its zero value serves nobody.
type Feed struct {
	mu sync.Mutex
	// codecs has the folders whose changes are kept.
	codecs map[string]runtime.Codec
	recent []*change
	bytes  int
	// complete is the revision after which recent lacks nothing. It is zero until Reset.
	complete int64
	topics   map[string]*topic
}

// change is one event. Its objects are decoded for the first watcher that needs them, and must not be changed.
type change struct {
	key      string
	revision int64
	bytes    int
	objects  func() (objects, error)
}

// objects has nil for one that did not exist.
type objects struct{ now, before runtime.Object }

// topic is a key, or a folder with its final slash, that someone watches.
type topic struct {
	name     string
	watchers int
	changes  []*change
	// complete is as in Feed.
	complete int64
	// changed is closed and replaced with each change.
	changed chan struct{}
}

func (t *topic) wake() {
	close(t.changed)
	t.changed = make(chan struct{})
}

func (f *Feed) keep(folder string, codec runtime.Codec) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.codecs == nil {
		f.codecs = map[string]runtime.Codec{}
	}
	f.codecs[folder] = codec
}

// Reset says that Publish will get every event after a revision, and that earlier ones may have been missed.
func (f *Feed) Reset(revision int64) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, t := range f.topics {
		t.changes, t.complete = nil, math.MaxInt64
		t.wake()
	}
	f.recent, f.bytes, f.complete, f.topics = nil, 0, revision, map[string]*topic{}
}

// Publish takes events in order, with their previous values. It never waits for a watcher.
func (f *Feed) Publish(events []*clientv3.Event) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, event := range events {
		c := f.newChange(event)
		if c == nil {
			continue
		}
		f.recent, f.bytes = append(f.recent, c), f.bytes+c.bytes
		for t := range f.topicsOf(c.key) {
			t.changes = append(t.changes, c)
			t.wake()
		}
	}
	// The newest stay, however large, until their watchers have had a chance.
	for len(f.recent) > len(events) && (len(f.recent) > feedChanges || f.bytes > feedBytes) {
		oldest := f.recent[0]
		f.recent[0], f.recent, f.bytes, f.complete = nil, f.recent[1:], f.bytes-oldest.bytes, oldest.revision
		for t := range f.topicsOf(oldest.key) {
			t.changes[0], t.changes, t.complete = nil, t.changes[1:], oldest.revision
		}
	}
}

// newChange returns nil for a key that is no object of the own API.
func (f *Feed) newChange(event *clientv3.Event) *change {
	key := string(event.Kv.Key)
	for name := range namesOf(key) {
		if codec := f.codecs[name]; codec != nil {
			return &change{
				key: key, revision: event.Kv.ModRevision, bytes: len(event.Kv.Value) + len(event.PrevKv.GetValue()),
				objects: sync.OnceValues(func() (objects, error) { return decodeEvent(codec, event) }),
			}
		}
	}
	return nil
}

// namesOf yields the folders of a key, and then the key.
func namesOf(key string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(key) {
			if (key[i] == '/' || i == len(key)-1) && !yield(key[:i+1]) {
				return
			}
		}
	}
}

func (f *Feed) topicsOf(key string) iter.Seq[*topic] {
	return func(yield func(*topic) bool) {
		for name := range namesOf(key) {
			if t := f.topics[name]; t != nil && !yield(t) {
				return
			}
		}
	}
}

// join returns nil if the feed lacks some change after a revision. Otherwise leave must follow.
func (f *Feed) join(name string, after int64) *topic {
	f.mu.Lock()
	defer f.mu.Unlock()
	t := f.topics[name]
	if t == nil {
		t = &topic{name: name, complete: f.complete, changed: make(chan struct{})}
		for _, c := range f.recent {
			if c.key == name || strings.HasSuffix(name, "/") && strings.HasPrefix(c.key, name) {
				t.changes = append(t.changes, c)
			}
		}
	}
	if f.complete == 0 || after < t.complete {
		return nil
	}
	f.topics[name] = t
	t.watchers++
	return t
}

func (f *Feed) leave(t *topic) {
	f.mu.Lock()
	defer f.mu.Unlock()
	t.watchers--
	if t.watchers == 0 && f.topics[t.name] == t {
		delete(f.topics, t.name)
	}
}

// next returns the changes of a topic's first revision after another, or else a channel that is closed when there may be
// some. Both are nil if the feed has dropped one.
func (f *Feed) next(t *topic, after int64) (_ []*change, changed <-chan struct{}) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if after < t.complete {
		return nil, nil
	}
	search := func(revision int64) int {
		at, _ := slices.BinarySearchFunc(t.changes, revision, func(c *change, r int64) int { return cmp.Compare(c.revision, r) })
		return at
	}
	first := search(after + 1)
	if first == len(t.changes) {
		return nil, t.changed
	}
	return slices.Clone(t.changes[first:search(t.changes[first].revision+1)]), nil
}
