package history

import (
	"context"
	"crypto/hmac"
	"encoding/base64"
	"errors"
	"slices"

	"github.com/gatehouse/gatehouse/internal/auditchain"
	"github.com/gatehouse/gatehouse/internal/budget"
)

// ErrExpired is the failure of an export that retention has overtaken.
var ErrExpired = errors.New("the oldest events were deleted while they were being exported; ask for a later beginning")

// export is one that is under way.
type export struct {
	*History
	since, until int64
	// file is the hash of what has been written.
	file  auditchain.Hash
	write func(line []byte) error
	// begun is set once a segment has gone out.
	begun bool
}

// Export calls write with each line of a period, widened to the checkpoints around it. It checks nothing: what has been changed
// in the database goes out as it is, for the verifier to find.
func (h *History) Export(ctx context.Context, period Period, write func(line []byte) error) error {
	all, err := h.segments(ctx)
	if err != nil {
		return err
	}
	e := &export{History: h, write: write}
	e.since, e.until = period.microseconds()
	first := auditchain.Statement{Type: auditchain.Export, Since: period.Since.UTC(), Until: period.Until.UTC()}
	for _, s := range all {
		if s.overlaps(e.since, e.until) {
			first.About += s.events
		}
	}
	if first.FormerCAs, err = h.formerCAs(ctx); err != nil {
		return err
	}
	signer, err := auditchain.NewSigner(h.options.CA, *h.id.Load())
	if err == nil {
		err = e.emit(signer.Sign(first))
	}
	// Of those outside the period too go the checkpoints that prove it, so that no missing segment can pass for one of them.
	for i := 0; i < len(all) && err == nil; i++ {
		err = e.segment(ctx, all[i])
	}
	if err != nil {
		return err
	}
	return e.emit(signer.Sign(auditchain.Statement{Type: auditchain.End, Hash: e.file}))
}

func (e *export) emit(line []byte) error {
	e.file = e.file.Next(line)
	return e.write(line)
}

func (h *History) formerCAs(ctx context.Context) (former [][]byte, _ error) {
	var ca, mac string
	err := h.reader.each(ctx, h.reader, "SELECT DISTINCT ca, ca_mac FROM history_segments", nil, values{&ca, &mac}, func() error {
		der, err := base64.StdEncoding.DecodeString(ca)
		if err == nil && hmac.Equal([]byte(mac), []byte(h.vouchFor(ca))) && !slices.Equal(der, h.options.CA.Cert.Raw) {
			former = append(former, der)
		}
		return nil
	})
	return former, err
}

func (e *export) header(ctx context.Context, number int64) (line []byte, _ error) {
	err := e.reader.each(ctx, e.reader, "SELECT header FROM history_segments WHERE number = ?", values{number}, values{&line}, nil)
	if err == nil && line == nil {
		err = ErrExpired
	}
	return line, err
}

func (e *export) segment(ctx context.Context, s segment) error {
	header, err := e.header(ctx, s.number)
	if errors.Is(err, ErrExpired) && !e.begun {
		return nil
	} else if err != nil {
		return err
	}
	e.begun = true
	stated, _ := auditchain.Peek(header)
	if err := e.emit(header); err != nil || stated.Time.UnixMicro() > e.until && s.earliest > e.until {
		return err
	}
	var line []byte
	var checkpoints [][]byte
	err = e.reader.each(ctx, e.reader, "SELECT line FROM history_checkpoints WHERE id >= ? AND id < ? ORDER BY id",
		values{firstID(s.number), firstID(s.number + 1)}, values{&line}, func() error {
			// Of those before the period only the last goes out, which the chain goes on from.
			if e.isBefore(line) && len(checkpoints) == 1 {
				checkpoints = nil
			}
			checkpoints = append(checkpoints, line)
			return nil
		})
	if err == nil {
		err = e.stretches(ctx, s, checkpoints)
	}
	if err == nil {
		_, err = e.header(ctx, s.number)
	}
	return err
}

func (e *export) isBefore(checkpoint []byte) bool {
	stated, _ := auditchain.Peek(checkpoint)
	return stated.Latest.UnixMicro() < e.since
}

// stretches writes each checkpoint after the events that it covers.
func (e *export) stretches(ctx context.Context, s segment, checkpoints [][]byte) (err error) {
	at := func(count int64) int64 { return firstID(s.number) + min(max(count, 0), 1<<idBits) }
	var done int64
	for i, checkpoint := range checkpoints {
		stated, _ := auditchain.Peek(checkpoint)
		if i > 0 || !e.isBefore(checkpoint) {
			err = e.events(ctx, at(done), at(stated.Count))
		}
		if err == nil {
			err = e.emit(checkpoint)
		}
		if err != nil || stated.Latest.UnixMicro() > e.until {
			return err
		}
		done = stated.Count
	}
	// There are none, unless someone has added rows that searches would show.
	return e.events(ctx, at(done), at(s.events))
}

// events reads before it writes, so that a slow client holds nothing open in the database.
func (e *export) events(ctx context.Context, from, to int64) error {
	const atOnce = 256
	for ; from < to; from += atOnce {
		var stored storedLine
		var lines [][]byte
		giveBack := budget.Scope(ctx)
		err := e.reader.each(ctx, e.reader, "SELECT "+lineColumns+" FROM "+lineTables+" WHERE e.id >= ? AND e.id < ? ORDER BY e.id",
			values{from, min(from+atOnce, to)}, stored.columns(), func() error {
				lines = append(lines, stored.appendTo(nil))
				return budget.Take(ctx, 2*len(lines[len(lines)-1]))
			})
		for i := 0; i < len(lines) && err == nil; i++ {
			err = e.emit(lines[i])
		}
		giveBack()
		if err != nil {
			return err
		}
	}
	return nil
}
