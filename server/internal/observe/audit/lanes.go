package audit

import (
	"cmp"
	"slices"

	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// stranger is the lane of all who have proved no identity. No user has that name.
const stranger = ""

// lanes holds the events that wait for a destination, in one lane for each user and one for all strangers. When it is
// full, strangers lose their newest events first, and then the user with the most. It is not safe for concurrent use.
type lanes struct {
	// capacity is in bytes. A short event counts as one queuedEvents-th of it, save for the history.
	capacity int
	byUser   map[string]*lane
	// waiting is the users' lanes, in the order in which they are served.
	waiting  []*lane
	used     int
	sequence uint64
}

type lane struct {
	user    string
	entries []entry
	used    int
}

func (l *lanes) cost(e entry) int {
	if e.event != nil {
		return len(e.line) + history.EventBytes
	}
	return max(len(e.line), l.capacity/queuedEvents)
}

func (l *lanes) usedBy(user string) int {
	if own := l.byUser[user]; own != nil {
		return own.used
	}
	return 0
}

// isCrowdedBy reports whether a caller has more than a small part of lanes that are half full.
func (l *lanes) isCrowdedBy(user string) bool {
	if user == stranger {
		return l.usedBy(stranger) > l.capacity/8
	}
	return l.used-l.usedBy(stranger) > l.capacity/2 && l.usedBy(user) > l.capacity/64
}

// add returns the events that have lost their place, which may include the new one.
func (l *lanes) add(e entry) (dropped []entry) {
	cost := l.cost(e)
	if e.user == stranger && l.usedBy(stranger)+cost > l.capacity/4 {
		return []entry{e}
	}
	for l.used+cost > l.capacity {
		loser := l.byUser[stranger]
		if loser == nil && len(l.waiting) > 0 {
			loser = slices.MaxFunc(l.waiting, func(a, b *lane) int { return cmp.Compare(a.used, b.used) })
		}
		if loser == nil || e.user == stranger || loser.user != stranger && loser.used <= l.usedBy(e.user)+cost {
			return append(dropped, e)
		}
		dropped = append(dropped, l.remove(loser, len(loser.entries)-1))
		if len(loser.entries) == 0 {
			l.waiting = slices.DeleteFunc(l.waiting, func(other *lane) bool { return other == loser })
		}
	}
	own := l.byUser[e.user]
	if own == nil {
		own = &lane{user: e.user}
		l.byUser[e.user] = own
		if e.user != stranger {
			l.waiting = append(l.waiting, own)
		}
	}
	l.sequence++
	e.sequence = l.sequence
	own.entries, own.used, l.used = append(own.entries, e), own.used+cost, l.used+cost
	return dropped
}

// remove takes a lane's first or last entry.
func (l *lanes) remove(from *lane, at int) entry {
	e := from.entries[at]
	from.entries[at] = entry{}
	if at == 0 {
		from.entries = from.entries[1:]
	} else {
		from.entries = from.entries[:at]
	}
	from.used, l.used = from.used-l.cost(e), l.used-l.cost(e)
	if len(from.entries) == 0 {
		delete(l.byUser, from.user)
	}
	return e
}

// take returns a batch of about batchBytes, in the order of arrival. Users take turns, and strangers get what room is left.
func (l *lanes) take(batchBytes int) (batch []entry) {
	for size := 0; size < batchBytes && l.used > 0; size += len(batch[len(batch)-1].line) {
		if len(l.waiting) == 0 {
			batch = append(batch, l.remove(l.byUser[stranger], 0))
			continue
		}
		next := l.waiting[0]
		batch, l.waiting = append(batch, l.remove(next, 0)), l.waiting[1:]
		if len(next.entries) > 0 {
			l.waiting = append(l.waiting, next)
		}
	}
	slices.SortFunc(batch, func(a, b entry) int { return cmp.Compare(a.sequence, b.sequence) })
	return batch
}
