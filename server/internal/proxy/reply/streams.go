package reply

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/wsframe"
)

// This file takes lists and watches apart, so that only one object at a time is in memory.

// What one object is counted for. It is in the decoder's buffer, which grows by doubling, and in two copies.
const perByte, perNode = 5, 100

// meter holds the memory for a reply's largest object until the request ends, as a decoder does its buffer.
type meter struct {
	ctx     context.Context
	counted int
}

func (m *meter) count(size shape.Size) error {
	if err := size.Check(call.ClusterReply().Size); err != nil {
		return fmt.Errorf("one of its objects is too large: %w", err)
	}
	more := size.Bytes*perByte + size.Nodes*perNode - m.counted
	if more <= 0 {
		return nil
	}
	m.counted += more
	return budget.Take(m.ctx, more)
}

// values reads JSON, and counts each value while that arrives.
type values struct {
	*json.Decoder
	meter *meter
	from  io.Reader
	read  int64
	text  json.RawMessage
	// err is why the input has failed, which says more than the decoder may.
	err error
}

func (m *meter) valuesOf(from io.Reader) *values {
	v := &values{meter: m, from: from}
	v.Decoder = json.NewDecoder(v)
	return v
}

func (v *values) Read(data []byte) (n int, _ error) {
	if v.err = v.meter.count(shape.Size{Bytes: int(v.read - v.InputOffset())}); v.err == nil {
		n, v.err = v.from.Read(data)
		v.read += int64(n)
	}
	return n, v.err
}

func (v *values) failure() error {
	if v.err == nil || errors.Is(v.err, io.EOF) {
		return errUnknownForm
	}
	return v.err
}

// next returns a text that lasts until the next call.
func (v *values) next() (json.RawMessage, error) {
	if v.Decode(&v.text) != nil {
		return nil, v.failure()
	}
	return v.text, v.meter.count(shape.OfJSON(v.text))
}

// copyNext passes the next value through a function.
func (v *values) copyNext(to *bufio.Writer, rewrite func([]byte) ([]byte, error)) error {
	text, err := v.next()
	if err == nil {
		text, err = rewrite(text)
	}
	if err == nil {
		_, err = to.Write(text)
	}
	return err
}

// EachEvent passes on the events of a watch in JSON, until that ends.
func EachEvent(ctx context.Context, from io.Reader, each func(*metav1.WatchEvent) error) error {
	for v := (&meter{ctx: ctx}).valuesOf(from); v.More(); {
		text, err := v.next()
		if err != nil {
			return err
		}
		event, err := decode[metav1.WatchEvent](text)
		if err == nil {
			err = each(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// copyDelimiter passes on a bracket or a brace. A bufio.Writer keeps its first error for the next write.
func (v *values) copyDelimiter(to *bufio.Writer, wanted json.Delim) error {
	if token, _ := v.Token(); token != wanted {
		return v.failure()
	}
	_, err := to.WriteString(wanted.String())
	return err
}

// copyMembers passes on the rest of an array or an object that has begun, with a function for each member.
func (v *values) copyMembers(to *bufio.Writer, end json.Delim, each func() error) error {
	for separator := ""; v.More(); separator = "," {
		_, _ = to.WriteString(separator)
		if err := each(); err != nil {
			return err
		}
	}
	return v.copyDelimiter(to, end)
}

func (r *redactor) copyObject(to *bufio.Writer, from io.Reader) error {
	return r.valuesOf(from).copyNext(to, r.objectOrTable)
}

// copyList is for a list or a table. It fails on a field that it does not know.
func (r *redactor) copyList(to *bufio.Writer, from io.Reader) error {
	v := r.valuesOf(from)
	if err := v.copyDelimiter(to, '{'); err != nil {
		return err
	}
	return v.copyMembers(to, '}', func() error {
		token, _ := v.Token()
		key, _ := token.(string)
		rewrite, known := map[string]func([]byte) ([]byte, error){
			"kind": rebuild[string], "apiVersion": rebuild[string], "metadata": rebuild[metav1.ListMeta],
			"columnDefinitions": rebuild[[]metav1.TableColumnDefinition], "items": r.object, "rows": r.row,
		}[key]
		if !known {
			return v.failure()
		}
		_, _ = fmt.Fprintf(to, "%q:", key)
		if key != "items" && key != "rows" {
			return v.copyNext(to, rewrite)
		}
		return v.copyArray(to, rewrite)
	})
}

// copyArray also takes null, which is how an API server writes some empty ones.
func (v *values) copyArray(to *bufio.Writer, rewrite func([]byte) ([]byte, error)) error {
	token, err := v.Token()
	if err != nil || token != nil && token != json.Delim('[') {
		return v.failure()
	}
	_ = to.WriteByte('[')
	if token == nil {
		return to.WriteByte(']')
	}
	return v.copyMembers(to, ']', func() error { return v.copyNext(to, rewrite) })
}

func (r *redactor) copyEvents(to *bufio.Writer, from io.Reader) error {
	for v := r.valuesOf(from); v.More(); {
		if err := v.copyNext(to, func(text []byte) ([]byte, error) { return r.event(text, true) }); err != nil {
			return err
		}
		if err := to.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// followWebSocket leaves the client's direction alone.
func (r *redactor) followWebSocket(res *http.Response) error {
	server, isConnection := res.Body.(io.ReadWriteCloser)
	if !isConnection {
		return errors.New("it has switched to no protocol")
	}
	r.stream(res, r.copyFrames)
	res.Body = struct {
		io.ReadCloser
		io.Writer
	}{res.Body, server}
	return nil
}

// copyFrames takes each event in one frame, as an API server sends it.
func (r *redactor) copyFrames(to *bufio.Writer, from io.Reader) error {
	for {
		var header wsframe.Header
		for header.Missing() > 0 {
			more := make([]byte, header.Missing())
			if _, err := io.ReadFull(from, more); err != nil {
				return err
			}
			header = append(header, more...)
		}
		size := int(min(header.PayloadSize(), math.MaxInt32)) //nolint:gosec // It has just been bounded.
		if err := r.count(shape.Size{Bytes: size}); err != nil {
			return err
		}
		payload := make([]byte, size)
		if _, err := io.ReadFull(from, payload); err != nil {
			return err
		}
		frame, err := r.frame(header, payload)
		if err != nil {
			return err
		}
		_, _ = to.Write(frame)
		if err := to.Flush(); err != nil {
			return err
		}
	}
}

func (r *redactor) frame(header wsframe.Header, payload []byte) (_ []byte, err error) {
	opcode := header.Opcode()
	switch {
	case opcode >= wsframe.OpClose && len(payload) < 126:
		return append(header, payload...), nil
	case opcode != wsframe.OpText || !header.Has(wsframe.Final):
		return nil, errUnknownForm
	case r.answer.mediaType != "":
		opcode = wsframe.OpBinary
	}
	if err = r.count(shape.OfJSON(payload)); err == nil {
		payload, err = r.event(payload, false)
	}
	return append(wsframe.New(opcode, len(payload)), payload...), err
}
