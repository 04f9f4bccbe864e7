package relay

import (
	"net/http"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// watch passes a watch on. Most are silent for most of their lives, and ReverseProxy would hold a
// buffer for each all that time.
//
// It ends in good order however it breaks off. Clients then resume from their last event, whereas a
// reset stream makes them list everything again.
func (r *Relay) watch(in *call.Call, res *http.Response) error {
	w := in.Writer()
	for name, values := range res.Header {
		w.Header()[name] = append(w.Header()[name], values...)
	}
	w.WriteHeader(res.StatusCode)
	for control := http.NewResponseController(w); control.Flush() == nil; {
		// On HTTP/2 this waits until there is something to read.
		if _, err := res.Body.Read(nil); err != nil {
			break
		}
		buffer := r.streams.BufferPool.Get()
		n, readErr := res.Body.Read(buffer)
		_, err := w.Write(buffer[:n])
		if err != nil {
			break // The buffer may still be in use.
		}
		r.streams.BufferPool.Put(buffer)
		if readErr != nil {
			break
		}
	}
	return errServed
}
