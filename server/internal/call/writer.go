package call

import (
	"bufio"
	"net"
	"net/http"
	"strings"
)

// writer notes the status, and keeps redirects on their route. It has every method
// that k8s.io/apiserver looks for before it will stream.
type writer struct {
	http.ResponseWriter
	call   *Call
	status int
}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writer) WriteHeader(status int) {
	if w.status == 0 && status >= http.StatusOK {
		w.status = status
		if IsRedirect(status) {
			// A destination knows nothing of the prefix that it is served under.
			if location := w.Header().Get("Location"); strings.HasPrefix(location, "/") {
				w.Header().Set("Location", w.call.Prefix+location)
			}
		}
	}
	w.ResponseWriter.WriteHeader(status)
}

// IsRedirect reports whether a client may follow a response's Location.
func IsRedirect(status int) bool {
	return status >= http.StatusMultipleChoices && status < http.StatusBadRequest
}

func (w *writer) Write(data []byte) (int, error) {
	w.begin()
	return w.ResponseWriter.Write(data)
}

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) FlushError() error {
	w.begin()
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *writer) begin() {
	if w.status == 0 {
		w.status = http.StatusOK
	}
}

// CloseNotify never fires; the request's context does that job.
func (*writer) CloseNotify() <-chan bool { return nil }

func (w *writer) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.call.mu.Lock()
	defer w.call.mu.Unlock()
	if err := w.call.Context().Err(); err != nil {
		return nil, nil, err
	}
	conn, buffered, err := http.NewResponseController(w.ResponseWriter).Hijack()
	if err == nil {
		w.call.hijacked, w.status = conn, http.StatusSwitchingProtocols
	}
	return conn, buffered, err
}
