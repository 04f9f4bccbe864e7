package relay

import (
	"io"
	"net/http"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// openedWatch takes a watch's body out of ReverseProxy, as the error that stops that. Most watches are silent for most of
// their lives. ReverseProxy would hold a buffer for each all that time, and a stack too deep for the runtime to shrink.
type openedWatch struct{ body io.ReadCloser }

func (openedWatch) Error() string { return "the watch has opened" }

func openWatch(in *call.Call, res *http.Response) error {
	w := in.Writer()
	for name, values := range res.Header {
		w.Header()[name] = append(w.Header()[name], values...)
	}
	w.WriteHeader(res.StatusCode)
	opened := openedWatch{res.Body}
	res.Body = http.NoBody
	return opened
}

// watch passes a watch's events on. It ends in good order however it breaks off. Clients then resume from their last
// event, whereas a reset stream makes them list everything again.
func (r *Relay) watch(in *call.Call, body io.ReadCloser) {
	defer func() { _ = body.Close() }()
	w := in.Writer()
	for control := http.NewResponseController(w); control.Flush() == nil; {
		// On HTTP/2 this waits until there is something to read.
		if _, err := body.Read(nil); err != nil {
			break
		}
		buffer := r.streams.BufferPool.Get()
		n, readErr := body.Read(buffer)
		_, err := w.Write(buffer[:n])
		if err != nil {
			break // The buffer may still be in use.
		}
		r.streams.BufferPool.Put(buffer)
		if readErr != nil {
			break
		}
	}
}
