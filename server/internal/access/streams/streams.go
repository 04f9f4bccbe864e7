// Package streams knows every open long-running call, and ends each as soon as its
// credential or its right does.
//
// It trusts the chain to add each call once it is authorized, and to be told of every
// change. A change checks again only the streams that are indexed under it; one that
// comes while a stream is being added is not missed; and a stream that cannot be
// checked is ended. No stream outlives Close, and none begins after it.
package streams

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/google/uuid"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Registry is the set of open streams.
type Registry struct {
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

	checker *Checker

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
	for _, name := range credential.ParentUsers {
		keys = append(keys, key{userKey, name})
	}
	for _, group := range identity.WithLookalikes(slices.Concat(caller.User.Groups, caller.Real().Groups, credential.DroppedGroups)) {
		keys = append(keys, key{groupKey, group})
	}
	return keys
}

// Mark returns what Add needs to tell whether anything changed since.
func (r *Registry) Mark() uint64 { return r.changes.Load() }

// Add registers an authorized call until it finishes. mark is from before it was
// authenticated.
func (r *Registry) Add(c *call.Call, mark uint64, checker *Checker) error {
	s := &Stream{Name: c.AuditID, Began: time.Now(), Call: c, checker: checker}
	if s.Name == "" {
		s.Name = uuid.NewString()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return call.ShuttingDown()
	}
	if r.byName == nil {
		r.byName, r.index = map[string]*Stream{}, map[key]map[*Stream]struct{}{}
	}
	r.byName[s.Name] = s
	r.active.Add(1)
	r.indexStream(s, &c.Verdict)
	if r.changes.Load() != mark {
		r.recheck(s)
	}
	c.Defer(func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		s.closed = true
		r.unindexStream(s)
		delete(r.byName, s.Name)
		r.active.Done()
	})
	return nil
}

// indexStream indexes a stream under what its caller depends on, and sets its next check.
func (r *Registry) indexStream(s *Stream, v *access.Verdict) {
	r.unindexStream(s)
	s.keys = keysOf(v.RunAs.Caller)
	for _, k := range s.keys {
		if r.index[k] == nil {
			r.index[k] = map[*Stream]struct{}{}
		}
		r.index[k][s] = struct{}{}
	}
	if !v.ValidUntil.IsZero() {
		s.timer = time.AfterFunc(max(time.Until(v.ValidUntil), 10*time.Millisecond), func() {
			r.mu.Lock()
			defer r.mu.Unlock()
			r.recheck(s)
		})
	}
}

func (r *Registry) unindexStream(s *Stream) {
	for _, k := range s.keys {
		delete(r.index[k], s)
		if len(r.index[k]) == 0 {
			delete(r.index, k)
		}
	}
	if s.timer != nil {
		s.timer.Stop()
	}
}

// recheck gives each stream a goroutine, so that one that waits on a cluster holds up no other.
func (r *Registry) recheck(s *Stream) {
	s.again = s.checking
	switch {
	case s.closed:
	case s.checking:
		// The check that is under way may be waiting for a cluster.
		go func() {
			if _, err := s.checker.recheck(s.Call, access.RecheckLocally); err != nil {
				s.Call.Close(err)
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
		v, err := s.checker.recheck(s.Call, access.Recheck)
		if err != nil {
			s.Call.Close(err)
			return
		}
		r.mu.Lock()
		if !s.closed {
			// A change under a key that the stream has only now would have been missed.
			s.again = s.again || r.Mark() != mark && !slices.Equal(s.keys, keysOf(v.RunAs.Caller))
			r.indexStream(s, v)
		}
		again, wait := s.again, !s.again && !confirmed && slices.ContainsFunc(v.Checks, access.Check.ByReview)
		s.again, s.checking = false, !s.closed && (again || wait)
		goOn := s.checking
		r.mu.Unlock()
		if !goOn {
			return
		}
		confirmed = wait
		if wait {
			time.Sleep(catchUp)
		}
	}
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
		return c.Access.Target.Cluster == cluster && (c.Verdict.View.Narrowed() ||
			!change.OnlyAdds && (change.Namespace == "" || change.Namespace == c.Access.Action.Namespace || c.Access.As != nil))
	}, keys...)
}

func subjectKeys(subjects []policycache.Subject) []key {
	keys := make([]key, len(subjects))
	for i, s := range subjects {
		keys[i] = key{userKey, s.Name}
		if s.Group {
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

// CAsChanged checks the streams of client certificates, after a change of the CAs that count.
func (r *Registry) CAsChanged(*pki.Bundle) {
	r.CheckAll(func(c *call.Call) bool { return c.Access.Caller.Credential.Kind == identity.Certificate })
}
