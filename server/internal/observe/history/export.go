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
	// With all those between, since a missing number is a fault.
	overlaps := func(s segment) bool { return s.seen >= e.since && min(s.earliest, s.started) <= e.until }
	for len(all) > 0 && !overlaps(all[0]) {
		all = all[1:]
	}
	for len(all) > 0 && !overlaps(all[len(all)-1]) {
		all = all[:len(all)-1]
	}
	for _, s := range all {
		first.About += s.events
	}
	if first.FormerCAs, err = h.formerCAs(ctx); err != nil {
		return err
	}
	signer, err := auditchain.NewSigner(h.options.CA, *h.id.Load())
	if err == nil {
		err = e.emit(signer.Sign(first))
	}
	for i := 0; i < len(all) && err == nil; i++ {
		err = e.segment(ctx, all[i].number)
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

func (e *export) segment(ctx context.Context, number int64) error {
	header, err := e.header(ctx, number)
	if err != nil {
		return err
	}
	var line []byte
	var checkpoints [][]byte
	err = e.reader.each(ctx, e.reader, "SELECT line FROM history_checkpoints WHERE id >= ? AND id < ? ORDER BY id",
		values{firstID(number), firstID(number + 1)}, values{&line}, func() error {
			checkpoints = append(checkpoints, line)
			return nil
		})
	if err == nil {
		err = e.emit(header)
	}
	isBefore := func(checkpoint []byte) bool {
		stated, _ := auditchain.Peek(checkpoint)
		return stated.Latest.UnixMicro() < e.since
	}
	var done int64
	for i, checkpoint := range checkpoints {
		// Of those before the period only the last goes out, which the chain goes on from.
		if err != nil || i+1 < len(checkpoints) && isBefore(checkpoints[i+1]) && done == 0 {
			continue
		}
		stated, _ := auditchain.Peek(checkpoint)
		if done > 0 || !isBefore(checkpoint) {
			err = e.events(ctx, firstID(number)+done, firstID(number)+min(stated.Count, 1<<idBits))
		}
		if done = stated.Count; err == nil {
			err = e.emit(checkpoint)
		}
		if stated.Latest.UnixMicro() > e.until {
			break
		}
	}
	if err == nil {
		_, err = e.header(ctx, number)
	}
	return err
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
