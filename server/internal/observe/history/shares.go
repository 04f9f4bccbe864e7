package history

import (
	"maps"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"github.com/gatehouse/gatehouse/internal/historyapi"
)

// shareTime is how long a user takes to get back two whole shares.
const shareTime = 7 * 24 * time.Hour

// shares keeps one user from pushing everyone's events out of the history. Each has two shares of a quarter of its size, so
// that a flood of ordinary requests does not hide those that matter most.
type shares struct {
	mu   sync.Mutex
	left map[share]*rate.Limiter
}

type share struct {
	user string
	// matters is set for allowed writes, shells, and reads of secrets.
	matters bool
}

func (e *Event) share() share {
	isRead := e.verb == "get" || e.verb == "list" || e.verb == "watch"
	isShell := e.subresource == "exec" || e.subresource == "attach" || e.subresource == "portforward"
	return share{e.User, e.outcome != historyapi.Refused && (!isRead || isShell || e.resource == "secrets")}
}

// HasRoomFor reports whether an event's user is within their share. Unauthenticated callers are for the queue to limit.
func (h *History) HasRoomFor(e *Event) bool {
	h.shares.mu.Lock()
	defer h.shares.mu.Unlock()
	left := h.shares.left[e.share()]
	return left == nil || left.Tokens() > 0
}

// charge counts what has been stored.
func (h *History) charge(bytes map[share]int64) {
	h.shares.mu.Lock()
	defer h.shares.mu.Unlock()
	size := h.MaxBytes() / 4
	for who, used := range bytes {
		if h.shares.left[who] == nil {
			h.shares.left[who] = rate.NewLimiter(rate.Limit(2*float64(size)/min(shareTime, h.Retention()).Seconds()), int(size))
		}
		h.shares.left[who].ReserveN(time.Now(), int(min(used, size)))
	}
}

// forgetWhole drops the shares of which nothing is used.
func (s *shares) forgetWhole() {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.left, func(_ share, left *rate.Limiter) bool { return left.Tokens() >= float64(left.Burst()) })
}
