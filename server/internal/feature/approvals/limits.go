package approvals

import (
	"fmt"
	"hash/crc32"
	"sync"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
)

// These hold for each user, and apart from that for all of their agents together.
const (
	// maxHeld is for each replica. A further request gets its approval all the same, and is refused at once.
	maxHeld = 10
	// These keep one caller from filling the store, or a chat.
	maxOpen, maxDaily = 20, 500
)

// holders counts the requests that are held on this replica.
type holders struct {
	mu   sync.Mutex
	held map[budget.Owner]int
	// making, picked by a user's hash, holds from counting their approvals to adding one.
	making [64]sync.Mutex
}

// enter returns nil if a caller has too many requests held.
func (h *holders) enter(who budget.Owner) (leave func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.held[who] >= maxHeld {
		return nil
	}
	if h.held == nil {
		h.held = map[budget.Owner]int{}
	}
	h.held[who]++
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.held[who]--
		if h.held[who] == 0 {
			delete(h.held, who)
		}
	}
}

func (h *holders) lock(user string) (unlock func()) {
	lock := &h.making[crc32.ChecksumIEEE([]byte(user))%uint32(len(h.making))]
	lock.Lock()
	return lock.Unlock
}

// Held counts the requests that this replica holds.
func (s *Service) Held() (all int) {
	s.holders.mu.Lock()
	defer s.holders.mu.Unlock()
	for _, held := range s.holders.held {
		all += held
	}
	return all
}

// whyNoRoom is empty if a caller may have one more approval.
func (s *Service) whyNoRoom(spec *v1.ApprovalSpec) string {
	var open, today int
	for _, a := range s.Index.of(spec.User) {
		if (a.Spec.Agent == "") != (spec.Agent == "") {
			continue
		}
		if isOpen(a) {
			open++
		}
		if time.Since(a.CreationTimestamp.Time) < 24*time.Hour {
			today++
		}
	}
	switch {
	case open >= maxOpen:
		return fmt.Sprintf("%d requests of this caller are open already, which is the most; "+
			"`gatehouse approval list` shows them, and `gatehouse approval deny` withdraws one", maxOpen)
	case today >= maxDaily:
		return fmt.Sprintf("this caller has asked for %d approvals within a day, which is the most", maxDaily)
	}
	return ""
}
