package backupfile

import (
	"bufio"
	"bytes"
	"cmp"
	"compress/gzip"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"
)

// maxLine holds etcd's largest value with every byte escaped.
const maxLine = 16 << 20

// ErrDamaged is why a backup that begins as one cannot be read.
var ErrDamaged = errors.New("the backup is cut short or damaged")

type reader struct {
	lines *bufio.Scanner
	sum   hash.Hash
	// number is that of the last line that was asked for.
	number int
}

// Read reads the header of a backup, gzipped or not.
func Read(from io.Reader) (*Backup, error) {
	buffered := bufio.NewReader(from)
	from = buffered
	if magic, _ := buffered.Peek(2); bytes.Equal(magic, []byte{0x1f, 0x8b}) {
		unpacked, err := gzip.NewReader(buffered)
		if err != nil {
			return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
		}
		from = unpacked
	}
	r := &reader{lines: bufio.NewScanner(from), sum: sha256.New()}
	r.lines.Buffer(nil, maxLine)
	r.lines.Split(withLineEnds)
	text, err := r.next()
	var first firstLine
	// The kind and version are filled in even if a later version has changed another field's type.
	decodeErr := json.Unmarshal(text, &first)
	switch {
	case err != nil && r.lines.Err() != nil:
		return nil, err
	case first.Kind != kind:
		return nil, errors.New("it does not begin as the files of `gatehouse backup` do")
	case first.Version > version:
		return nil, fmt.Errorf("the backup's file has version %d and this gateway reads version %d; run the newer one that wrote it",
			first.Version, version)
	case decodeErr != nil || first.Version < 1 || first.Format < 1:
		return nil, r.damaged("it is no header")
	}
	r.sum.Write(text)
	return &Backup{Header: first.Header, Records: func(yield func(Record, error) bool) {
		if err := r.records(yield); err != nil {
			yield(Record{}, err)
		}
	}}, nil
}

// withLineEnds keeps every byte, since the checksum covers them all.
func withLineEnds(data []byte, atEnd bool) (int, []byte, error) {
	if end := bytes.IndexByte(data, '\n'); end >= 0 {
		return end + 1, data[:end+1], nil
	}
	if atEnd && len(data) > 0 {
		return 0, nil, io.ErrUnexpectedEOF
	}
	return 0, nil, nil
}

func (r *reader) damaged(why string) error {
	return fmt.Errorf("%w at line %d: %s", ErrDamaged, r.number, why)
}

func (r *reader) next() ([]byte, error) {
	r.number++
	if !r.lines.Scan() {
		return nil, r.damaged(cmp.Or(r.lines.Err(), io.ErrUnexpectedEOF).Error())
	}
	return r.lines.Bytes(), nil
}

func (r *reader) records(yield func(Record, error) bool) error {
	for last := ""; ; {
		text, err := r.next()
		if err != nil {
			return err
		}
		var l line
		switch err := json.Unmarshal(text, &l); {
		case err != nil:
			return r.damaged("it is no record")
		case l.SHA256 != "":
			return r.end(l.SHA256)
		case l.Key <= last:
			return r.damaged("its key is out of order")
		}
		r.sum.Write(text)
		last = l.Key
		if !yield(Record{Key: l.Key, Value: append(l.Base64, l.Text...), Created: l.Created, Expires: l.Expires}, nil) {
			return nil
		}
	}
}

func (r *reader) end(checksum string) error {
	switch {
	case checksum != hex.EncodeToString(r.sum.Sum(nil)):
		return r.damaged("the checksum does not match")
	case r.lines.Scan():
		return r.damaged("more follows its end")
	case r.lines.Err() != nil:
		return r.damaged(r.lines.Err().Error())
	}
	return nil
}
