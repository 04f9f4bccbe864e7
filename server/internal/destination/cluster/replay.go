package cluster

import (
	"bytes"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	// maxReplay is an API server's own limit on a body. Larger ones stream, and so does any while memory is short.
	maxReplay = 3 << 20
	holdStep  = 32 << 10
)

// replay is a request's body: a bounded head that can be sent again, and a rest that
// can be sent once.
type replay struct {
	none    bool
	head    bytes.Buffer
	rest    io.Reader
	touched atomic.Bool
}

func newReplay(v *access.Verdict, out *http.Request, read bool) (*replay, error) {
	if out.Body == nil {
		// net/http's HTTP/2 repeats any request without a body, so a write gets an empty one.
		return &replay{none: read || needsOwnConnection(v, out)}, nil
	}
	r := &replay{rest: out.Body}
	if read || v.RunAs.Caller.Credential.Kind == identity.Anonymous ||
		out.ContentLength > maxReplay || out.ContentLength < 0 && v.Effects.Has(effect.Proxies) {
		return r, nil
	}
	for r.head.Len() <= maxReplay {
		// The buffer grows by doubling, and leaves as much garbage.
		if !budget.TakeSpare(out.Context(), 3*holdStep) {
			break
		}
		//nolint:errorlint // A wrapped EOF is a broken body, not a whole one.
		if _, err := io.CopyN(&r.head, out.Body, holdStep); err == io.EOF {
			r.rest = nil
			break
		} else if err != nil {
			return nil, call.BadRequest("the request's body could not be read to its end")
		}
	}
	return r, nil
}

// needsOwnConnection reports the requests that go over a new HTTP/1.1 connection, on
// which net/http repeats nothing: upgrades, and a write without a body to an
// application, which might not take an empty one of unknown length.
func needsOwnConnection(v *access.Verdict, out *http.Request) bool {
	return v.Request.Action.Upgrade != "" ||
		v.Effects.Has(effect.Proxies) && out.Body == nil && out.Method != http.MethodGet && out.Method != http.MethodHead
}

func (r *replay) open() io.ReadCloser {
	head := bytes.NewReader(r.head.Bytes())
	switch {
	case r.none:
		return nil
	case r.rest == nil:
		return io.NopCloser(head)
	}
	rest := &interruptible{replay: r}
	rest.reader, rest.writer = io.Pipe()
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(head, rest), rest.reader}
}

func (r *replay) repeatable() bool { return !r.touched.Load() }

// interruptible reads the rest through a pipe. The transport waits for a read that is
// under way before it hands over an early answer, and only a pipe's can be ended.
type interruptible struct {
	*replay
	reader *io.PipeReader
	writer *io.PipeWriter
	begun  bool
}

func (i *interruptible) Read(p []byte) (int, error) {
	if !i.begun {
		i.begun = true
		if i.touched.Swap(true) {
			return 0, io.ErrClosedPipe // An earlier attempt has some of it.
		}
		// It ends at the latest when the call's own body does.
		go func() {
			_, err := io.Copy(i.writer, i.rest)
			_ = i.writer.CloseWithError(err)
		}()
	}
	return i.reader.Read(p)
}
