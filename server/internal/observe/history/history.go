// Package history keeps audit events in SQLite or PostgreSQL, to be searched, exported and decided again.
//
// It trusts its database for searches and replays. For an export it need not: each event is in a hash chain, which
// package auditchain verifies. Whatever a client chose reaches the database only as a parameter. No request waits for it, and
// what it never got is counted.
//
// Events lie in segments, of which each replica writes one at a time. Every query is about one segment, so its cost has a
// bound however large the history is, and old events go a segment at a time.
package history

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Dropped is how many events a destination never got, and how many of those were of callers without an identity.
type Dropped struct{ All, Unauthenticated uint64 }

// Options is what a History is made of.
type Options struct {
	config.History
	// File is SQLite's, unless there is Postgres.
	File    string
	Replica string
	CA      *pki.CA
	// Key vouches for the CAs that the gateway has had. Every replica has the same.
	Key     []byte
	Dropped func() Dropped
	// Others names the other replicas that run.
	Others func(context.Context) []string
	Log    *slog.Logger
}

// History is one replica's way to the database.
type History struct {
	options Options
	// reader and writer are apart, so that no search keeps an event waiting.
	reader, writer *database
	// id is set once the schema has been checked.
	id     atomic.Pointer[string]
	status atomic.Pointer[Status]
	shares shares

	// writing guards the fields below.
	writing sync.Mutex
	open    *openSegment
	// noted is the dropped events that the database knows of, and committed when it last took a write.
	noted             Dropped
	committed, failed time.Time
	// failure is why the last write failed, if it did.
	failure atomic.Pointer[error]
	// These are the open segment's number and the users' part of noted, for readers.
	current      atomic.Int64
	notedOfUsers atomic.Uint64
}

// New connects to nothing, and writes nothing.
func New(options Options) *History {
	h := &History{options: options, committed: time.Now(), shares: shares{left: map[share]*rate.Limiter{}}}
	h.reader, h.writer = openDatabase(options, false), openDatabase(options, true)
	h.status.Store(&Status{})
	return h
}

// Status is the database's size, as it was some seconds ago.
type Status struct {
	Bytes  int64
	Oldest time.Time
	// IsFull is set while events go before their time.
	IsFull bool
}

// Status asks no database.
func (h *History) Status() Status { return *h.status.Load() }

// Err is why the last write failed, or nil.
func (h *History) Err() error {
	if failure := h.failure.Load(); failure != nil {
		return *failure
	}
	return nil
}

// IsShared reports whether every replica has the same history.
func (h *History) IsShared() bool { return h.reader.postgres }

// Retention is how long events are kept, if there is room.
func (h *History) Retention() time.Duration { return h.options.Retention.Duration() }

// MaxBytes is the most that it keeps.
func (h *History) MaxBytes() int64 { return int64(h.options.MaxSizeMiB) << 20 }

// Maintain shows that this replica is recording although nothing happens, and deletes old events, until the context ends.
func (h *History) Maintain(ctx context.Context) {
	for interval := min(5*time.Second, h.Retention()/8); ; {
		h.shares.forgetWhole()
		err := h.keepAlive(ctx)
		if err == nil {
			err = h.sweep(ctx)
		}
		if err != nil && ctx.Err() == nil {
			h.options.Log.Error("cannot maintain the history", "error", err)
		}
		if !sleep.For(ctx, interval) {
			return
		}
	}
}

// Close ends this replica's segment, if it has had every event, and otherwise leaves it as a crash would.
func (h *History) Close(complete bool) {
	if complete {
		ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
		defer cancel()
		h.writing.Lock()
		defer h.writing.Unlock()
		if err := h.closeSegment(ctx); err != nil {
			h.options.Log.Error("cannot close the history's segment", "error", err)
		}
	}
	_, _ = h.reader.Close(), h.writer.Close() // Nothing is left to do about a failure.
}

// Check reports whether a gateway with these settings could use its database. It changes nothing.
func Check(ctx context.Context, settings config.History, file string) error {
	db := openDatabase(Options{History: settings, File: file}, false)
	defer func() { _ = db.Close() }()
	if !db.postgres && isAbsent(file) {
		return nil
	}
	_, err := db.readID(ctx, db)
	return err
}

// ready returns the history's ID, and makes its tables if there are none.
func (h *History) ready(ctx context.Context) (string, error) {
	if id := h.id.Load(); id != nil {
		return *id, nil
	}
	id, err := h.writer.prepare(ctx)
	if err != nil {
		return "", fmt.Errorf("opening the history: %w", err)
	}
	h.id.Store(&id)
	return id, nil
}
