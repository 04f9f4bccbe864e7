package lookup

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const (
	// maxLag is how far a token's stored time of last use may be behind.
	maxLag = time.Minute
	// maxUses bounds the memory when tokens come into use faster than that can be written.
	maxUses = 100_000
	// These bound what one Flush does for tokens that cannot lapse, since those that can wait for the next.
	maxWrites    = 1000
	maxFlushTime = 250 * time.Millisecond
	// writers lets etcd sync its disk once for several.
	writers = 8
)

// Usage knows when tokens were last used, and writes that down at most once a minute
// for each. It holds the tokens that were used within about that minute, or are yet to be written.
//
// A token with an inactivity timeout lives by these times. For any other they are only shown, so
// those are the ones that wait, or go unnoted, when there are too many.
type Usage struct {
	// Write stores a time of use; it must never move one backwards.
	Write func(ctx context.Context, name string, at time.Time) error

	mu     sync.Mutex
	tokens map[string]*use
}

type use struct {
	at, written time.Time
	lag         time.Duration
	streams     int
	lapses      bool
}

// Note records a use now.
func (u *Usage) Note(token *v1.AccessToken) {
	u.mu.Lock()
	defer u.mu.Unlock()
	entry := u.tokens[token.Name]
	if entry == nil {
		timeout := token.Spec.InactivityTimeout
		if timeout == nil && len(u.tokens) >= maxUses {
			return
		}
		entry = &use{written: token.Status.LastUsedAt.Time, lag: maxLag, lapses: timeout != nil}
		if entry.lapses {
			// So that after a crash a token lapses at most a third early.
			entry.lag = min(maxLag, timeout.Duration/3)
		}
		if u.tokens == nil {
			u.tokens = map[string]*use{}
		}
		u.tokens[token.Name] = entry
	}
	entry.at = time.Now()
}

// Hold counts a token that has just been noted as in use until release is called.
func (u *Usage) Hold(name string) (release func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	entry := u.tokens[name]
	if entry == nil {
		return func() {}
	}
	entry.streams++
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		entry.at = time.Now()
		entry.streams--
	}
}

// Last returns when a token was last used, or else created.
func (u *Usage) Last(token *v1.AccessToken) time.Time {
	last := token.CreationTimestamp.Time
	if token.Status.LastUsedAt.After(last) {
		last = token.Status.LastUsedAt.Time
	}
	u.mu.Lock()
	defer u.mu.Unlock()
	switch entry := u.tokens[token.Name]; {
	case entry != nil && entry.streams > 0:
		return time.Now()
	case entry != nil && entry.at.After(last):
		return entry.at
	}
	return last
}

// Flush writes the uses that are due, or with all set every one. It stops at an error.
func (u *Usage) Flush(ctx context.Context, all bool) error {
	writes, ctx := errgroup.WithContext(ctx)
	writes.SetLimit(writers)
	began := time.Now()
	for _, due := range u.due(all) {
		if !all && !due.lapses && time.Since(began) > maxFlushTime {
			break
		}
		writes.Go(func() error {
			err := ctx.Err()
			if err == nil {
				err = u.Write(ctx, due.name, due.at)
			}
			if err == nil {
				u.mu.Lock()
				defer u.mu.Unlock()
				u.tokens[due.name].written = due.at
			}
			return err
		})
	}
	return writes.Wait()
}

type dueUse struct {
	name   string
	at     time.Time
	lapses bool
}

// due puts the tokens that can lapse first.
func (u *Usage) due(all bool) []dueUse {
	u.mu.Lock()
	defer u.mu.Unlock()
	var lapsing, others []dueUse
	now, crowded := time.Now(), len(u.tokens) > maxUses/2
	for name, entry := range u.tokens {
		if entry.streams > 0 {
			entry.at = now
		}
		switch pending := entry.at.After(entry.written); {
		case !pending && (now.Sub(entry.at) > maxLag || crowded && !entry.lapses && entry.streams == 0):
			delete(u.tokens, name)
		case !pending || !all && now.Sub(entry.written) < entry.lag:
		case entry.lapses:
			lapsing = append(lapsing, dueUse{name, entry.at, true})
		case all || len(others) < maxWrites:
			others = append(others, dueUse{name, entry.at, false})
		}
	}
	return append(lapsing, others...)
}
