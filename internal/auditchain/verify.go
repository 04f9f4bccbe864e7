package auditchain

import (
	"bufio"
	"bytes"
	"crypto/ed25519"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// maxLineBytes is several times the largest event.
const maxLineBytes = 8 << 20

// Lines reads an export, or any other stream of the history's.
func Lines(from io.Reader) *bufio.Scanner {
	lines := bufio.NewScanner(transform.NewReader(from, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(make([]byte, 64<<10), maxLineBytes)
	return lines
}

// Summary describes an export that is whole.
type Summary struct {
	Events int64
	// Export is the file's first statement. Ends has the last of each segment, with Replica set.
	Export Statement
	Ends   []Statement
	// Begins is when the history's first segment began.
	Begins time.Time
	// Compared counts the kept checkpoints that the file agrees with.
	Compared int
}

// Verifier checks one export.
type Verifier struct {
	CAs []*x509.Certificate
	// Kept are checkpoints from an earlier export, which this one must not contradict.
	Kept []Statement

	summary               Summary
	file                  Hash
	line, lastCheckpoint  int
	exportKey, segmentKey ed25519.PublicKey
	// segment is where the present segment's chain stands, and unsigned how many of its events no checkpoint has covered yet.
	segment  Statement
	unsigned int64
	kept     map[[2]int64][]Hash
	ended    bool
}

// Verify fails at the first line at which a change shows.
func (v *Verifier) Verify(export io.Reader) (*Summary, error) {
	lines := Lines(export)
	for lines.Scan() {
		v.line++
		if len(bytes.TrimSpace(lines.Bytes())) == 0 {
			continue
		}
		if err := v.take(lines.Bytes()); err != nil {
			return nil, fmt.Errorf("line %d: %w", v.line, err)
		}
		v.file = v.file.Next(lines.Bytes())
	}
	switch {
	case lines.Err() != nil:
		return nil, fmt.Errorf("line %d: %w", v.line+1, lines.Err())
	case v.exportKey == nil:
		return nil, errors.New("it is empty")
	case !v.ended:
		return nil, fmt.Errorf("its end is cut off after line %d: the last checkpoint is missing", v.line)
	}
	return &v.summary, v.checkKeptAreReached()
}

func (v *Verifier) take(line []byte) error {
	switch {
	case v.ended:
		return errors.New("it has been added after the export's end")
	case v.exportKey == nil && !IsCheckpoint(line):
		return errors.New("this is not how an export begins; verify takes the file that `gatehouse audit export` wrote, not compressed")
	case !IsCheckpoint(line):
		v.segment.Hash, v.segment.Count = v.segment.Hash.Next(line), v.segment.Count+1
		v.unsigned++
		return v.compareWithKept()
	}
	c, stated, err := parse(line)
	if err != nil {
		return fmt.Errorf("the checkpoint cannot be read: %w", err)
	}
	if err := v.checkSignature(c, stated); err != nil {
		return err
	}
	defer func() { v.lastCheckpoint = v.line }()
	switch stated.Type {
	case Export:
		return v.beginExport(stated)
	case Events:
		return v.checkEvents(stated)
	case Segment:
		return v.beginSegment(stated)
	}
	v.ended = true
	if err := v.endSegment(); err != nil || stated.Hash == v.file {
		return err
	}
	return errors.New("the file is not the one that was exported: a line has been changed, removed, moved or inserted")
}

func (v *Verifier) checkSignature(c checkpoint, stated Statement) (err error) {
	key := v.segmentKey
	switch {
	case (stated.Type == Export) != (v.exportKey == nil):
		return errors.New("an export has its first checkpoint on its first line, and only there")
	case stated.Type == Export:
		key, err = v.keyOf(c, stated.Time)
		v.exportKey = key
	case stated.History != v.summary.Export.History:
		return errors.New("the checkpoint is of another history")
	case stated.Type == Segment:
		key, err = v.keyOf(c, stated.Time)
		v.segmentKey = key
	case stated.Type == End:
		key = v.exportKey
	case stated.Type != Events:
		return fmt.Errorf("this version knows no checkpoint of the type %.40q", stated.Type)
	}
	if err == nil && (key == nil || !ed25519.Verify(key, c.Signed, c.Signature)) {
		return errors.New("the checkpoint's signature is wrong: it has been changed, or its segment's first line has been removed")
	}
	return err
}

// keyOf goes by the time of signing, since the history outlasts its certificates.
func (v *Verifier) keyOf(c checkpoint, signed time.Time) (ed25519.PublicKey, error) {
	chain, err := x509.ParseCertificates(bytes.Join(c.Certificates, nil))
	if err != nil || len(chain) == 0 {
		return nil, errors.New("the checkpoint's certificate cannot be read")
	}
	usage := []x509.ExtKeyUsage{x509.ExtKeyUsageTimeStamping}
	key, isEd25519 := chain[0].PublicKey.(ed25519.PublicKey)
	if !isEd25519 || !slices.Equal(chain[0].ExtKeyUsage, usage) {
		return nil, errors.New("the checkpoint's certificate is not one for signing the history")
	}
	options := x509.VerifyOptions{Roots: pool(v.CAs), Intermediates: pool(chain[1:]), KeyUsages: usage, CurrentTime: signed}
	if _, err := chain[0].Verify(options); err != nil {
		return nil, fmt.Errorf("the checkpoint's key is certified by %q, and the given CAs do not confirm that: %w. "+
			"If the gateway had that CA on %s, give its file too", chain[0].Issuer.CommonName, err, signed.Format(time.DateOnly))
	}
	return key, nil
}

func pool(certificates []*x509.Certificate) *x509.CertPool {
	all := x509.NewCertPool()
	for _, cert := range certificates {
		all.AddCert(cert)
	}
	return all
}

func (v *Verifier) beginExport(stated Statement) error {
	v.summary.Export, v.kept = stated, map[[2]int64][]Hash{}
	for _, kept := range v.Kept {
		if kept.History != stated.History {
			return errors.New("the kept checkpoints are of another history, so the database has been replaced, or is another replica's")
		}
		at := [2]int64{kept.Segment, kept.Count}
		v.kept[at] = append(v.kept[at], kept.Hash)
	}
	former, err := x509.ParseCertificates(bytes.Join(stated.FormerCAs, nil))
	v.CAs = append(slices.Clip(v.CAs), former...)
	return err
}

func (v *Verifier) beginSegment(stated Statement) error {
	if err := v.endSegment(); err != nil {
		return err
	}
	if v.segment.Segment == 0 {
		v.summary.Begins = stated.Time
	} else if stated.Segment != v.segment.Segment+1 {
		return fmt.Errorf("segment %d follows segment %d, so one has been removed or moved", stated.Segment, v.segment.Segment)
	}
	v.segment = Statement{Segment: stated.Segment, Replica: stated.Replica, Time: stated.Time}
	for number, count := range stated.After {
		if end, found := v.endOf(number); found && end.Count < count && !v.StopsAtUntil(end) {
			return fmt.Errorf("segment %d had %d events when this one began, and only %d are left", number, count, end.Count)
		}
	}
	return nil
}

func (v *Verifier) endOf(number int64) (_ Statement, found bool) {
	ends := v.summary.Ends
	if len(ends) == 0 || number < ends[0].Segment || number > ends[len(ends)-1].Segment {
		return Statement{}, false
	}
	return ends[number-ends[0].Segment], true
}

// StopsAtUntil reports whether the rest of a segment lies after the period that was exported.
func (v *Verifier) StopsAtUntil(end Statement) bool {
	until := v.summary.Export.Until
	return !until.IsZero() && (end.Latest.After(until) || end.Type == "" && end.Time.After(until))
}

func (v *Verifier) endSegment() error {
	if v.unsigned > 0 {
		return fmt.Errorf("no checkpoint covers the events since line %d", v.lastCheckpoint)
	}
	if v.segment.Segment != 0 {
		v.summary.Ends = append(v.summary.Ends, v.segment)
	}
	return nil
}

func (v *Verifier) checkEvents(stated Statement) error {
	isFirst := v.segment.Type == "" && v.unsigned == 0
	switch where := fmt.Sprintf("between line %d and this checkpoint", v.lastCheckpoint); {
	case stated.Segment != v.segment.Segment || v.segment.Closed:
		return errors.New("the checkpoint is out of place")
	case isFirst && stated.Latest.Before(v.summary.Export.Since):
		// The events so far lie before the period.
	case stated.Count > v.segment.Count:
		return fmt.Errorf("%d of the events %s have been removed", stated.Count-v.segment.Count, where)
	case stated.Count < v.segment.Count:
		return fmt.Errorf("%d of the lines %s have been inserted", v.segment.Count-stated.Count, where)
	case stated.Hash != v.segment.Hash:
		return fmt.Errorf("an event %s has been changed, replaced or moved", where)
	}
	stated.Replica = v.segment.Replica
	v.segment, v.summary.Events, v.unsigned = stated, v.summary.Events+v.unsigned, 0
	return v.compareWithKept()
}

func (v *Verifier) compareWithKept() error {
	at := [2]int64{v.segment.Segment, v.segment.Count}
	for _, hash := range v.kept[at] {
		if hash != v.segment.Hash {
			return fmt.Errorf("up to here segment %d differs from what the kept checkpoint states, so it has been rewritten", at[0])
		}
		v.summary.Compared++
	}
	delete(v.kept, at)
	return nil
}

// checkKeptAreReached finds an end that has been cut off in the database.
func (v *Verifier) checkKeptAreReached() error {
	export, ends := v.summary.Export, v.summary.Ends
	for _, kept := range v.Kept {
		end, found := v.endOf(kept.Segment)
		expired := len(ends) > 0 && kept.Segment < ends[0].Segment
		if kept.Time.Before(export.Time) && !expired && (!found || end.Count < kept.Count && !v.StopsAtUntil(end)) {
			return fmt.Errorf("a kept checkpoint of %s states %d events in segment %d, and only %d are left: "+
				"the history's end has been cut off",
				kept.Time.Format(time.RFC3339), kept.Count, kept.Segment, end.Count)
		}
	}
	return nil
}

// ReadCheckpoints returns what an earlier export, or just its checkpoints, state about events.
func ReadCheckpoints(from io.Reader) (kept []Statement, _ error) {
	lines := Lines(from)
	for lines.Scan() {
		if !IsCheckpoint(lines.Bytes()) {
			continue
		}
		if stated, err := Peek(lines.Bytes()); err != nil {
			return nil, fmt.Errorf("a checkpoint cannot be read: %w", err)
		} else if stated.Type == Events {
			kept = append(kept, stated)
		}
	}
	if lines.Err() == nil && kept == nil {
		return nil, errors.New("it holds no checkpoint")
	}
	return kept, lines.Err()
}
