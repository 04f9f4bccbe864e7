// Package sessions finds and ends the open streams of every replica.
//
// It trusts its caller to have authorized the query, and the other replicas' answers. Nothing is
// written while nobody asks. An answer that lacks a replica, or part of one's streams, says so.
package sessions

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/replicas"
	"github.com/gatehouse/gatehouse/server/internal/access/streams"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Topic is under which replicas ask each other.
const Topic = "sessions"

// Query selects sessions. Replicas of other versions read it too.
type Query struct {
	// Name and User select if they are set.
	Name string `json:"name,omitempty"`
	User string `json:"user,omitempty"`
	// Owner, if set, admits only the streams of the User with that UID.
	Owner types.UID `json:"owner,omitempty"`
	// EndedBy is the user who ends the session of that Name.
	EndedBy string `json:"endedBy,omitempty"`
}

// Finder answers queries.
type Finder struct {
	streams *streams.Registry
	group   *replicas.Group
	replica string
	// Each question is a write to etcd. Those that anyone may ask have a limit of their own, so
	// that they cannot keep an administrator waiting.
	ofOwners, ofAll *rate.Limiter
	ofEach          *lru.Cache[types.UID, *rate.Limiter]
}

// New takes this replica's streams and its name.
func New(open *streams.Registry, group *replicas.Group, replica string) *Finder {
	f := &Finder{streams: open, group: group, replica: replica, ofOwners: rate.NewLimiter(10, 100), ofAll: rate.NewLimiter(50, 500)}
	f.ofEach, _ = lru.New[types.UID, *rate.Limiter](10_000) // It fails only for a size of 0.
	return f
}

func (f *Finder) mayAsk(owner types.UID) bool {
	if owner == "" {
		return f.ofAll.Allow()
	}
	own, known := f.ofEach.Get(owner)
	if !known {
		own = rate.NewLimiter(1, 20)
		f.ofEach.Add(owner, own)
	}
	return own.Allow() && f.ofOwners.Allow()
}

// Find returns the sessions, the oldest first, and a sentence about each part that is missing.
func (f *Finder) Find(ctx context.Context, q Query) (found []v1.Session, gaps []string, _ error) {
	found = f.here(q)
	if q.Name != "" && len(found) > 0 {
		return found, nil, nil
	}
	others, err := f.group.Others(ctx)
	if err == nil && len(others) > 0 {
		if !f.mayAsk(q.Owner) {
			return nil, nil, apierrors.NewTooManyRequests("the replicas have been asked for their sessions too often; wait a second", 1)
		}
		var theirs []v1.Session
		theirs, gaps, err = f.ask(ctx, others, q)
		found = append(found, theirs...)
	}
	if err == nil {
		var lapsed []string
		lapsed, err = f.group.Lapsed(ctx)
		for _, name := range lapsed {
			gaps = append(gaps, fmt.Sprintf("the replica %s did not answer, and is out of touch with etcd", name))
		}
	}
	if err != nil {
		gaps = []string{fmt.Sprintf("only the replica %s is listed, because the gateway's store is out of reach or full", f.replica)}
	}
	slices.SortStableFunc(found, func(a, b v1.Session) int { return a.CreationTimestamp.Compare(b.CreationTimestamp.Time) })
	return found, gaps, nil
}

func (f *Finder) ask(ctx context.Context, others []replicas.Replica, q Query) (found []v1.Session, gaps []string, _ error) {
	question, err := json.Marshal(q)
	if err != nil {
		return nil, nil, err
	}
	// No session or user has such a name, and the question is stored.
	if len(question) > 8<<10 || identity.Redact(string(question)) != string(question) {
		return nil, nil, nil
	}
	answers, err := f.group.Ask(ctx, others, Topic, question, func(text []byte) bool {
		if q.Name == "" {
			return false
		}
		a, err := decode(text)
		return err == nil && len(a.Sessions) > 0
	})
	for _, r := range others {
		switch a, err := decode(answers[r.ID]); {
		case err != nil:
			gaps = append(gaps, fmt.Sprintf("the replica %s did not answer", r.Name))
		case a.LeftOut > 0:
			gaps = append(gaps, fmt.Sprintf("the replica %s has %d more sessions; ask for one user's", r.Name, a.LeftOut))
			fallthrough
		default:
			found = append(found, a.Sessions...)
		}
	}
	return found, gaps, err
}

// Answer is the other end of Find.
func (f *Finder) Answer(question []byte) []byte {
	var q Query
	if json.Unmarshal(question, &q) != nil {
		return nil
	}
	most := 20_000
	if q.Owner != "" {
		most = 1000
	}
	return encode(f.here(q), most)
}

func (f *Finder) here(q Query) (found []v1.Session) {
	var open []*streams.Stream
	if q.Name == "" {
		open = f.streams.List()
	} else if s := f.streams.Get(q.Name); s != nil {
		open = append(open, s)
	}
	slices.SortFunc(open, func(a, b *streams.Stream) int { return a.Began.Compare(b.Began) })
	for _, s := range open {
		caller := s.Call.Caller()
		if cmp.Or(q.User, caller.Real().Name) != caller.Real().Name ||
			cmp.Or(q.Owner, caller.Credential.UserUID) != caller.Credential.UserUID {
			continue
		}
		found = append(found, f.describe(s))
		if q.Name != "" && q.EndedBy != "" {
			s.Call.Close(call.Forbidden("the session was ended by user %q", q.EndedBy))
		}
	}
	return found
}

// Of describes a call of this replica's that is registered as a stream.
func (f *Finder) Of(c *call.Call) (_ v1.Session, registered bool) {
	s := f.streams.Get(c.AuditID)
	if s == nil {
		// Without an audit log, its name is of the registry's own making.
		open := f.streams.List()
		at := slices.IndexFunc(open, func(s *streams.Stream) bool { return s.Call == c })
		if at < 0 {
			return v1.Session{}, false
		}
		s = open[at]
	}
	return f.describe(s), true
}

func (f *Finder) describe(s *streams.Stream) v1.Session {
	c := s.Call
	session := v1.Session{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name, CreationTimestamp: metav1.NewTime(s.Began)},
		Status: v1.SessionStatus{
			User: c.Caller().Real().Name, Agent: c.Caller().Credential.Agent, Credential: c.Caller().Credential.ID(),
			Cluster: c.Access.Target.Cluster, Service: c.Access.Target.Service,
			Action: c.Access.Action.Action, ClientAddress: c.Client().String(), Replica: f.replica,
		},
	}
	if c.Caller().Impersonator != nil {
		session.Status.ImpersonatedUser = c.Caller().User.Name
	}
	// The client chose these, and must not crowd others out of an answer with them.
	a := &session.Status.Action
	for _, text := range []*string{&a.Verb, &a.APIGroup, &a.Resource, &a.Subresource, &a.Namespace, &a.Name, &a.Path} {
		*text = identity.Excerpt(*text, 256)
	}
	return session
}
