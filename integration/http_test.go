package integration

import (
	"bufio"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// caller makes plain HTTP requests to a gateway.
type caller struct {
	t      testing.TB
	addr   string
	tls    *tls.Config
	client *http.Client
	token  string
}

func (g *gateway) anonymous(t testing.TB) *caller { return g.caller(t, "", nil, true) }

func (g *gateway) withToken(t testing.TB, token string) *caller { return g.caller(t, token, nil, true) }

func (g *gateway) withCert(t testing.TB, pair lab.Pair) *caller { return g.caller(t, "", &pair, true) }

func (g *gateway) as(t testing.TB, a account) *caller {
	if a.token != "" {
		return g.withToken(t, a.token)
	}
	return g.withCert(t, *a.pair(t))
}

func (g *gateway) caller(t testing.TB, token string, pair *lab.Pair, http2 bool) *caller {
	t.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AppendCertsFromPEM([]byte(readFile(t, g.Data("pki/ca.crt"))))
	if pair != nil {
		cert := must(pair.TLS())(t)
		// Sent whatever CAs the server names, as kubectl does.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	}
	transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: http2, DisableCompression: true, MaxIdleConnsPerHost: 16}
	t.Cleanup(transport.CloseIdleConnections)
	return &caller{t: t, addr: g.Addr, tls: config, token: token, client: &http.Client{
		Transport: transport, Timeout: patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// reply is a whole response, or why there is none.
type reply struct {
	code   int
	header http.Header
	body   string
	err    error
}

func read(res *http.Response, err error) reply {
	if err != nil {
		return reply{err: err}
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusSwitchingProtocols {
		return reply{code: res.StatusCode, header: res.Header}
	}
	body, err := io.ReadAll(res.Body)
	return reply{res.StatusCode, res.Header, string(body), err}
}

// expect also demands that an error comes as a Kubernetes Status.
func (r reply) expect(code int, parts ...string) error {
	if r.err != nil || r.code != code {
		return fmt.Errorf("got %d %s (%w), want %d", r.code, r.body, r.err, code)
	}
	if code < 400 {
		return containing(r.body, parts...)
	}
	var status metav1.Status
	if err := json.Unmarshal([]byte(r.body), &status); err != nil || status.Kind != "Status" || int(status.Code) != code {
		return fmt.Errorf("the %d is not a Status: %s", code, r.body)
	}
	return containing(status.Message, parts...)
}

func (r reply) is(t testing.TB, code int, parts ...string) reply {
	t.Helper()
	check(t, r.expect(code, parts...))
	return r
}

// request takes its headers as "Name: value".
func (c *caller) request(method, path string, body io.Reader, headers ...string) *http.Request {
	req := must(http.NewRequestWithContext(c.t.Context(), method, "https://"+c.addr+path, body))(c.t)
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	for _, header := range headers {
		name, value, _ := strings.Cut(header, ": ")
		if req.Header.Add(name, value); name == "Host" {
			req.Host = value
		}
	}
	return req
}

func (c *caller) open(path string, headers ...string) *http.Response {
	c.t.Helper()
	res := must(c.client.Do(c.request("GET", path, nil, headers...)))(c.t)
	c.t.Cleanup(func() { res.Body.Close() })
	if res.StatusCode != http.StatusOK {
		check(c.t, read(res, nil).expect(http.StatusOK))
	}
	return res
}

func (c *caller) get(path string, headers ...string) reply {
	return read(c.client.Do(c.request("GET", path, nil, headers...)))
}

func (c *caller) send(method, path, body string, headers ...string) reply {
	if !strings.Contains(strings.Join(headers, ""), "Content-Type") {
		headers = append(headers, "Content-Type: application/json")
	}
	return read(c.client.Do(c.request(method, path, strings.NewReader(body), headers...)))
}

// wire is an HTTP/1.1 connection for what net/http would refuse to send.
type wire struct {
	*tls.Conn
	reader *bufio.Reader
	caller *caller
}

func (c *caller) dial() *wire {
	c.t.Helper()
	conn, _ := must((&tls.Dialer{Config: c.tls}).DialContext(c.t.Context(), "tcp", c.addr))(c.t).(*tls.Conn)
	c.t.Cleanup(func() { conn.Close() })
	check(c.t, conn.SetDeadline(time.Now().Add(patience)))
	return &wire{conn, bufio.NewReader(conn), c}
}

// ask sends a request line such as "GET /api", with headers, exactly as given.
func (w *wire) ask(line string, headers ...string) reply { return w.askWithBody(line, "", headers...) }

func (w *wire) askWithBody(line, body string, headers ...string) reply {
	head := []string{line + " HTTP/1.1"}
	if !strings.Contains(strings.Join(headers, "\n"), "Host: ") || strings.Contains(strings.Join(headers, "\n"), "-Host: ") {
		head = append(head, "Host: "+w.caller.addr)
	}
	if w.caller.token != "" {
		head = append(head, "Authorization: Bearer "+w.caller.token)
	}
	if _, err := io.WriteString(w, strings.Join(append(head, headers...), "\r\n")+"\r\n\r\n"+body); err != nil {
		return reply{err: err}
	}
	return read(http.ReadResponse(w.reader, nil))
}

func (c *caller) raw(line string, headers ...string) reply {
	w := c.dial()
	defer w.Close()
	return w.ask(line, headers...)
}

// upgrade returns the headers of a websocket handshake.
func upgrade(more ...string) []string {
	return append([]string{"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA=="}, more...)
}

func subprotocol(token string) string {
	return "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(token))
}
