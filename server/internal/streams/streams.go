// Package streams knows every open long-running call, and ends each as soon as its
// credential or its right does.
//
// It trusts the chain to add each call once it is authorized, and to be told of every
// change. A change checks again only the streams that are indexed under it; one that
// comes while a stream is being added is not missed; and a stream that cannot be
// checked is ended. No stream outlives Close, and none begins after it.
package streams

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Registry is the set of open streams.
type Registry struct {
	// Check decides a call again. It returns the caller as they are now, and whether the
	// answer came from a cluster that may not have caught up.
	Check func(c *call.Call) (caller *identity.Caller, provisional bool, err error)
	// Glance is the quick part of Check, for a change that comes while Check waits on a cluster.
	Glance func(c *call.Call) error

	// changes counts what might concern a stream that is not registered yet.
	changes atomic.Uint64

	mu     sync.Mutex
	byName map[string]*Stream
	index  map[key]map[*Stream]struct{}
	closed bool
	active sync.WaitGroup
}

// Stream is an open call.
type Stream struct {
	Name  string
	Began time.Time
	Call  *call.Call

	// The rest is guarded by Registry.mu.
	keys                    []key
	timer                   *time.Timer
	checking, again, closed bool
}

// key is something that a stream depends on.
type key struct {
	kind keyKind
	name string
}

type keyKind int

const (
	credentialKey keyKind = iota
	userKey
	groupKey
	scopeRoleKey
)

func keysOf(caller *identity.Caller) []key {
	credential := &caller.Credential
	var keys []key
	for _, id := range slices.Concat([]string{credential.ID()}, credential.Aliases, credential.DerivedFrom) {
		keys = append(keys, key{credentialKey, id})
	}
	for _, s := range credential.Scopes {
		keys = append(keys, key{scopeRoleKey, s.Role})
	}
	keys = append(keys, key{userKey, caller.User.Name}, key{userKey, caller.Real().Name})
	for _, group := range slices.Concat(caller.User.Groups, caller.Real().Groups) {
		keys = append(keys, key{groupKey, group})
	}
	return keys
}

func shuttingDown() error { return call.Unavailable("the gateway is shutting down") }

// Mark returns what Add needs to tell whether anything changed since.
func (r *Registry) Mark() uint64 { return r.changes.Load() }

// Add registers an authorized call until it finishes. mark is from before it was
// authenticated.
func (r *Registry) Add(c *call.Call, mark uint64) error {
	s := &Stream{Name: c.AuditID, Began: time.Now(), Call: c}
	if s.Name == "" {
		s.Name = uuid.NewString()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return shuttingDown()
	}
	if r.byName == nil {
		r.byName, r.index = map[string]*Stream{}, map[key]map[*Stream]struct{}{}
	}
	r.byName[s.Name] = s
	r.active.Add(1)
	r.follow(s, c.Caller, c.Caller.Credential.RecheckAt)
	if r.changes.Load() != mark {
		r.recheck(s)
	}
	c.Defer(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		s.closed = true
		r.forget(s)
		delete(r.byName, s.Name)
		r.active.Done()
	})
	return nil
}

// follow indexes a stream under what its caller depends on, and sets its next check.
func (r *Registry) follow(s *Stream, caller *identity.Caller, next time.Time) {
	r.forget(s)
	s.keys = keysOf(caller)
	for _, k := range s.keys {
		if r.index[k] == nil {
			r.index[k] = map[*Stream]struct{}{}
		}
		r.index[k][s] = struct{}{}
	}
	if !next.IsZero() {
		s.timer = time.AfterFunc(max(time.Until(next), 10*time.Millisecond), func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.recheck(s)
		})
	}
}

func (r *Registry) forget(s *Stream) {
	for _, k := range s.keys {
		if delete(r.index[k], s); len(r.index[k]) == 0 {
			delete(r.index, k)
		}
	}
	if s.timer != nil {
		s.timer.Stop()
	}
}

// recheck gives each stream a goroutine, so that one that waits on a cluster holds up no other.
func (r *Registry) recheck(s *Stream) {
	switch s.again = s.checking; {
	case s.closed:
	case s.checking:
		go func() {
			if err := r.Glance(s.Call); err != nil {
				s.End(err)
			}
		}()
	default:
		s.checking = true
		go r.check(s)
	}
}

func (r *Registry) check(s *Stream) {
	// A cluster hears of a change when the mirror does, and may answer before it has.
	const catchUp = 400 * time.Millisecond
	for confirmed := false; ; {
		mark := r.Mark()
		caller, provisional, err := r.Check(s.Call)
		if err != nil {
			s.End(err)
			return
		}
		s.Call.Refresh(caller)
		r.mu.Lock()
		if !s.closed {
			// A change under a key that the stream has only now would have been missed.
			s.again = s.again || r.Mark() != mark && !slices.Equal(s.keys, keysOf(caller))
			r.follow(s, caller, caller.Credential.RecheckAt)
		}
		again, wait := s.again, !s.again && provisional && !confirmed
		s.again, s.checking = false, !s.closed && (again || wait)
		goOn := s.checking
		r.mu.Unlock()
		if !goOn {
			return
		}
		if confirmed = wait; wait {
			time.Sleep(catchUp)
		}
	}
}

// End ends a stream, and tells the audit log why.
func (s *Stream) End(why error) {
	if s.Call.Context().Err() == nil {
		auditnote.Add(auditnote.NewContext(context.Background(), &s.Call.Notes), "gatehouse.auth/closed", why.Error())
	}
	s.Call.End(why)
}

func (r *Registry) changed(concerns func(*call.Call) bool, keys ...key) {
	r.changes.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, k := range keys {
		for s := range r.index[k] {
			if concerns == nil || concerns(s.Call) {
				r.recheck(s)
			}
		}
	}
}

// CredentialChanged checks the streams of a credential, and of those made with it.
func (r *Registry) CredentialChanged(id string) { r.changed(nil, key{credentialKey, id}) }

// SubjectsChanged checks the streams of users and groups, on every destination.
func (r *Registry) SubjectsChanged(subjects ...policycache.Subject) {
	r.changed(nil, subjectKeys(subjects)...)
}

// PolicyChanged checks the streams that a change in one destination's RBAC can affect.
func (r *Registry) PolicyChanged(cluster string, change policycache.Change) {
	keys := subjectKeys(change.Subjects)
	if change.ClusterRole != "" {
		keys = append(keys, key{scopeRoleKey, change.ClusterRole})
	}
	r.changed(func(c *call.Call) bool {
		// A project list gains from any namespace, and --as may rest on another namespace's binding.
		return c.Cluster == cluster && (c.Decision.Narrowed ||
			!change.OnlyAdds && (change.Namespace == "" || change.Namespace == c.Action().Namespace || c.Requested != nil))
	}, keys...)
}

func subjectKeys(subjects []policycache.Subject) []key {
	keys := make([]key, len(subjects))
	for i, s := range subjects {
		if keys[i] = (key{userKey, s.Name}); s.Group {
			keys[i].kind = groupKey
		}
	}
	return keys
}

// CheckAll checks every stream that a change of unknown reach concerns; nil means all.
func (r *Registry) CheckAll(concerns func(*call.Call) bool) {
	r.changes.Add(1)
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, s := range r.byName {
		if concerns == nil || concerns(s.Call) {
			r.recheck(s)
		}
	}
}

// Get returns an open stream, or nil.
func (r *Registry) Get(name string) *Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.byName[name]
}

// List returns the open streams, in no order.
func (r *Registry) List() []*Stream {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.byName))
}
