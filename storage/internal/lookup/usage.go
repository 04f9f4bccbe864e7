package lookup

import (
	"context"
	"sync"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// maxLag is how far a token's stored time of last use may be behind.
const maxLag = time.Minute

// Usage knows when tokens were last used, and writes that down at most once a minute
// for each. It holds only the tokens that were used within about that minute.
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
}

// Note records a use now.
func (u *Usage) Note(token *v1.AccessToken) {
	u.mu.Lock()
	defer u.mu.Unlock()
	entry := u.tokens[token.Name]
	if entry == nil {
		entry = &use{written: token.Status.LastUsedAt.Time, lag: maxLag}
		if timeout := token.Spec.InactivityTimeout; timeout != nil {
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
	for name, at := range u.due(all) {
		if err := u.Write(ctx, name, at); err != nil {
			return err
		}
		u.mu.Lock()
		u.tokens[name].written = at
		u.mu.Unlock()
	}
	return nil
}

func (u *Usage) due(all bool) map[string]time.Time {
	u.mu.Lock()
	defer u.mu.Unlock()
	due, now := map[string]time.Time{}, time.Now()
	for name, entry := range u.tokens {
		if entry.streams > 0 {
			entry.at = now
		}
		switch pending := entry.at.After(entry.written); {
		case pending && (all || now.Sub(entry.written) >= entry.lag):
			due[name] = entry.at
		case !pending && now.Sub(entry.at) > maxLag:
			delete(u.tokens, name)
		}
	}
	return due
}
