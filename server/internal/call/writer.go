package call

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"

	utilnet "k8s.io/apimachinery/pkg/util/net"
)

// writer is the last to see a response. It has every method that k8s.io/apiserver
// looks for before it will stream.
type writer struct {
	http.ResponseWriter
	call    *Call
	status  int
	written int
	flushed bool
	// midLine is set unless what has been written ends a line, as each event of a watch in JSON does.
	midLine bool
	// own is the gateway's headers, as names and values. They are kept apart because
	// the proxy clears the header map after a 1xx, and adds to it rather than replace.
	own [][2]string

	onBegin []func()
	copies  []io.Writer
}

// OnResponse adds a hook that runs as the response begins, when Status is known and nothing has been sent.
func (c *Call) OnResponse(hook func()) { c.writer.onBegin = append(c.writer.onBegin, hook) }

// CopyResponse adds a writer that gets the response's body too.
func (c *Call) CopyResponse(to io.Writer) { c.writer.copies = append(c.writer.copies, to) }

// AddWarning makes the writer a warning.Recorder.
func (w *writer) AddWarning(agent, text string) { AddWarning(w.Header(), agent, text) }

// AddWarning adds a Warning header, once. It leaves out a text with a control character.
func AddWarning(header http.Header, agent, text string) {
	if value, err := utilnet.NewWarningHeader(299, agent, text); err == nil && !slices.Contains(header["Warning"], value) {
		header.Add("Warning", value)
	}
}

// SetHeader sets a header of the response, over any that the destination sends.
func (c *Call) SetHeader(name, value string) {
	c.writer.own = append(c.writer.own, [2]string{name, value})
}

// ConsoleCookie names the console's cookie. Cookies know no ports, so browsers would send it to
// the gateway's listener too, and take it from there.
const ConsoleCookie = "__Host-gatehouse-console"

// NamesConsoleCookie looks anywhere in a cookie, since one without a name is sent as its value alone.
func NamesConsoleCookie(cookie string) bool {
	return strings.Contains(strings.ToLower(cookie), strings.ToLower(ConsoleCookie))
}

func protectConsoleCookie(response http.Header) {
	if cookies := response["Set-Cookie"]; cookies != nil {
		response["Set-Cookie"] = slices.DeleteFunc(cookies, NamesConsoleCookie)
	}
}

// AddOwnHeaders applies SetHeader to a response that is written by hand, and keeps it from
// setting the console's cookie.
func (c *Call) AddOwnHeaders(header http.Header) {
	protectConsoleCookie(header)
	for _, own := range c.writer.own {
		header.Set(own[0], own[1])
	}
}

func (w *writer) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *writer) WriteHeader(status int) {
	if status >= http.StatusOK {
		w.begin(status)
	} else {
		protectConsoleCookie(w.Header())
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *writer) begin(status int) {
	if w.status != 0 {
		return
	}
	c, header := w.call, w.Header()
	w.status = status
	c.AddOwnHeaders(header)
	if _, typed := header["Content-Type"]; !typed {
		header["Content-Type"] = nil // Or net/http would guess one.
	}
	// A destination knows nothing of the prefix that it is served under.
	if IsRedirect(status) && strings.HasPrefix(header.Get("Location"), "/") {
		header.Set("Location", c.Route.Prefix+header.Get("Location"))
	}
	if c.Request.ProtoMajor == 2 && c.unauthenticated() && c.Connection.closeAfterUnauthenticated(status) {
		header.Set("Connection", "close") // net/http sends GOAWAY.
	}
	if c.body.unread() && status != http.StatusSwitchingProtocols {
		// Or net/http would wait for the rest of the request before it sent the answer.
		header.Set("Connection", "close")
	}
	for _, hook := range w.onBegin {
		hook()
	}
}

// IsRedirect reports whether a client may follow a response's Location.
func IsRedirect(status int) bool {
	return status >= http.StatusMultipleChoices && status < http.StatusBadRequest
}

func (w *writer) Write(data []byte) (int, error) {
	w.begin(http.StatusOK)
	for _, to := range w.copies {
		_, _ = to.Write(data)
	}
	n, err := w.ResponseWriter.Write(data)
	w.written += n
	if n > 0 {
		w.midLine = data[n-1] != '\n'
	}
	return n, err
}

func (w *writer) Flush() { _ = w.FlushError() }

func (w *writer) FlushError() error {
	w.begin(http.StatusOK)
	w.flushed = true
	return http.NewResponseController(w.ResponseWriter).Flush()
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
		w.call.hijacked = conn
		w.begin(http.StatusSwitchingProtocols)
	}
	return conn, buffered, err
}
