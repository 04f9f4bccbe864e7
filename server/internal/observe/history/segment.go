package history

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/hex"
	"hash/maphash"
	"time"

	"github.com/gatehouse/gatehouse/internal/auditchain"
)

// A segment ends at the first of these, or at a sixteenth of the history's size or an eighth of its retention.
const (
	segmentEvents = 100_000
	segmentBytes  = 32 << 20
	segmentAge    = 24 * time.Hour
	// segmentShared bounds the callers and kinds that a replay must hold at once.
	segmentShared = 16_000
)

// openSegment is the one that this replica writes.
type openSegment struct {
	head
	number  int64
	started time.Time
	signer  *auditchain.Signer
	// shared has the IDs of the segment's callers and kinds, by a digest of their content.
	shared map[digest]int64
	seeds  [2]maphash.Seed
}

// digest is long and secret enough that no two contents have the same.
type digest [2]uint64

// head is where a segment stands.
type head struct {
	events, bytes    int64
	earliest, latest int64
	hash             auditchain.Hash
	// stretch is how many events lie before the last checkpoint that is kept for good. Each write replaces the one after it.
	stretch                  int64
	stretchBegan             time.Time
	dropped, unauthenticated uint64
}

func (h *History) isFull() bool {
	s := h.open
	// Times within a segment never go back, so a clock that has been set back needs a new one.
	return s.events >= segmentEvents || len(s.shared) >= segmentShared || s.bytes >= min(segmentBytes, h.MaxBytes()/16) ||
		time.Since(s.started) >= min(segmentAge, h.Retention()/8) || time.Until(time.UnixMicro(s.latest)) > time.Minute
}

func (h *History) openSegment(ctx context.Context) error {
	id, err := h.ready(ctx)
	if err != nil {
		return err
	}
	s := &openSegment{number: 1, started: time.Now(), shared: map[digest]int64{},
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}}
	if s.signer, err = auditchain.NewSigner(h.options.CA, id); err != nil {
		return err
	}
	now, ca := s.started.UnixMicro(), base64.StdEncoding.EncodeToString(h.options.CA.Cert.Raw)
	s.earliest, s.latest, s.stretchBegan = now, now, s.started
	err = h.writer.transact(ctx, func(tx querier) error {
		if err := h.writer.lock(ctx, tx); err != nil {
			return err
		}
		var number, events int64
		after := map[int64]int64{}
		err := h.writer.each(ctx, tx, "SELECT number, events FROM history_segments ORDER BY number DESC LIMIT 16", nil,
			values{&number, &events}, func() error {
				after[number], s.number = events, max(s.number, number+1)
				return nil
			})
		if err != nil {
			return err
		}
		header := s.signer.Sign(auditchain.Statement{Type: auditchain.Segment, Segment: s.number, Replica: h.options.Replica, After: after})
		s.bytes = int64(len(header) + len(ca))
		return h.writer.insert(ctx, tx, "history_segments",
			"number, replica, started, seen, closed, earliest, latest, events, bytes, hash, header, ca, ca_mac",
			values{s.number, h.options.Replica, now, now, 0, now, now, 0, s.bytes, s.hash.String(), string(header), ca, h.vouchFor(ca)})
	})
	if err == nil {
		h.open = s
		h.current.Store(s.number)
	}
	return err
}

// vouchFor marks a CA as one that the gateway has had, in a way that whoever can write to the database cannot.
func (h *History) vouchFor(ca string) string {
	mac := hmac.New(sha256.New, h.options.Key)
	mac.Write([]byte(ca))
	return hex.EncodeToString(mac.Sum(nil))
}

// segment is a row of the table.
type segment struct {
	number, events, bytes           int64
	started, seen, earliest, latest int64
	replica                         string
	closed                          bool
}

func (s *segment) overlaps(since, until int64) bool { return s.latest >= since && s.earliest <= until }

// segments returns them all, by their numbers.
func (h *History) segments(ctx context.Context) (all []segment, _ error) {
	if _, err := h.ready(ctx); err != nil {
		return nil, err
	}
	var s segment
	err := h.reader.each(ctx, h.reader,
		"SELECT number, events, bytes, started, seen, earliest, latest, replica, closed FROM history_segments ORDER BY number", nil,
		values{&s.number, &s.events, &s.bytes, &s.started, &s.seen, &s.earliest, &s.latest, &s.replica, &s.closed}, func() error {
			all = append(all, s)
			return nil
		})
	return all, err
}
