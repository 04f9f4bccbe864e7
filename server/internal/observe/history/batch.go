package history

import (
	"encoding/json"
	"hash/maphash"
	"maps"
	"strconv"
	"time"

	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
)

const (
	// A checkpoint is kept for good after so many events, or so long. A change can be traced to the events between two of them.
	stretchEvents, stretchAge = 256, 10 * time.Minute
	// rowBytes is about what a row takes beside its text, with its indexes.
	rowBytes = 120

	microsecondsPerMinute = int64(time.Minute / time.Microsecond)
)

// batch is the rows of one write, and where the segment stands after it. The segment itself changes only in keep.
type batch struct {
	head
	segment                         *openSegment
	shared                          map[digest]int64
	callerRows, kindRows, eventRows values
	minutes                         []minute

	cut cutLine
	key []byte
}

// minute counts the requests that have ended in one, and the events of users that were found to be dropped.
type minute struct{ minute, allowed, refused, dropped, droppedSince int64 }

func newBatch(s *openSegment) *batch {
	b := &batch{head: s.head, segment: s, shared: map[digest]int64{}}
	if unkept := b.events - b.stretch; unkept >= stretchEvents || unkept > 0 && time.Since(b.stretchBegan) >= stretchAge {
		b.stretch, b.stretchBegan, b.bytes = b.events, time.Now(), b.bytes+4*rowBytes
	}
	return b
}

func (b *batch) keep() {
	b.segment.head = b.head
	maps.Copy(b.segment.shared, b.shared)
}

func (b *batch) add(e *Event) {
	if b.events == 0 {
		b.earliest, b.latest = e.time, e.time
	}
	// So that the order of IDs is that of times. The line keeps the exact one.
	b.latest = max(b.latest, e.time)
	b.cut.cut(e.line, e.namespace, e.name)
	b.eventRows = append(b.eventRows, firstID(b.segment.number)+b.events, b.latest, b.callerOf(e), b.kindOf(e),
		e.objectKey(b.segment.number), e.namespace, e.name, string(b.cut.ofEvent))
	b.events, b.hash = b.events+1, b.hash.Next(e.line)
	b.bytes += int64(rowBytes + 2*len(e.namespace) + len(e.name) + len(b.cut.ofEvent))
	switch {
	case e.ended && e.outcome == historyapi.Allowed:
		b.minuteOf(b.latest).allowed++
	case e.ended && e.outcome == historyapi.Refused:
		b.minuteOf(b.latest).refused++
	}
}

func (b *batch) minuteOf(microseconds int64) *minute {
	if at := microseconds / microsecondsPerMinute; len(b.minutes) == 0 || b.minutes[len(b.minutes)-1].minute != at {
		b.minutes = append(b.minutes, minute{minute: at})
	}
	return &b.minutes[len(b.minutes)-1]
}

// addGap notes the events that have been dropped since the last write.
func (b *batch) addGap(now, noted Dropped, since time.Time) {
	unauthenticated := now.Unauthenticated - noted.Unauthenticated
	ofUsers := now.All - noted.All - unauthenticated
	b.dropped, b.unauthenticated = b.dropped+ofUsers, b.unauthenticated+unauthenticated
	if ofUsers > 0 {
		m := b.minuteOf(time.Now().UnixMicro())
		m.dropped, m.droppedSince = int64(ofUsers), since.UnixMicro() //nolint:gosec // No count is that large.
	}
}

// idOf returns the ID of a shared row with some content, and whether that is still to be written.
func (b *batch) idOf(text []byte, fields ...string) (id int64, isNew bool) {
	b.key = append(b.key[:0], text...)
	for _, field := range fields {
		b.key = append(append(b.key, 0), field...)
	}
	s := b.segment
	key := digest{maphash.Bytes(s.seeds[0], b.key), maphash.Bytes(s.seeds[1], b.key)}
	id = max(s.shared[key], b.shared[key])
	if id != 0 {
		return id, false
	}
	id = firstID(s.number) + int64(len(s.shared)+len(b.shared))
	b.shared[key], b.bytes = id, b.bytes+int64(rowBytes+len(b.key))
	return id, true
}

// callerOf relies on the line naming all that a PastCaller has, or else the credential that it is a part of.
func (b *batch) callerOf(e *Event) int64 {
	id, isNew := b.idOf(b.cut.ofCaller, e.User, e.UserUID, strconv.FormatBool(e.request != nil))
	if isNew {
		var replay string
		if e.request != nil {
			replay = encode(b, e.request.PastCaller())
		}
		b.callerRows = append(b.callerRows, id, column(e.User), column(e.UserUID), string(b.cut.ofCaller), replay)
	}
	return id
}

func (b *batch) kindOf(e *Event) int64 {
	past := e.pastAction()
	a := &past.Action
	id, isNew := b.idOf(b.cut.template, e.cluster, e.verb, e.apiGroup, e.resource, e.subresource, e.grants,
		a.Verb, a.Resource, a.Namespace, a.Name, a.Method, a.URLPath, a.Upgrade, strconv.FormatBool(a.MayCreate))
	if isNew {
		var replay string
		if e.request != nil {
			replay = encode(b, past)
		}
		b.kindRows = append(b.kindRows, id, e.cluster, e.verb, e.apiGroup, e.resource, e.subresource, string(e.outcome), flag(e.ended),
			e.grants, string(b.cut.template), replay)
	}
	return id
}

func encode[T any](b *batch, past T) string {
	text, _ := json.Marshal(past) // Plain fields cannot fail.
	b.bytes += int64(len(text))
	return identity.Redact(string(text))
}
