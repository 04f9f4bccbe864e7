package harness

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/net/http2"
	"golang.org/x/net/http2/hpack"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// Caller makes plain HTTP requests to a gateway.
type Caller struct {
	T      testing.TB
	Addr   string
	TLS    *tls.Config
	Client *http.Client
	Token  string
	// prefix comes before each path.
	prefix string
	// always are headers of each request.
	always []string
}

// At returns the caller whose paths are those of one cluster.
func (c Caller) At(cluster string) *Caller {
	c.prefix = "/clusters/" + cluster
	return &c
}

func (g *Gateway) Anonymous(t testing.TB) *Caller { return g.Caller(t, "", nil, true) }

func (g *Gateway) WithToken(t testing.TB, token string) *Caller { return g.Caller(t, token, nil, true) }

func (g *Gateway) WithCert(t testing.TB, pair lab.Pair) *Caller { return g.Caller(t, "", &pair, true) }

func (g *Gateway) As(t testing.TB, a Account) *Caller {
	if a.Token != "" {
		return g.WithToken(t, a.Token)
	}
	return g.WithCert(t, *a.Pair(t))
}

func (g *Gateway) Caller(t testing.TB, token string, pair *lab.Pair, http2 bool) *Caller {
	t.Helper()
	config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
	config.RootCAs.AppendCertsFromPEM([]byte(ReadFile(t, g.Data("pki/ca.crt"))))
	if pair != nil {
		cert := Must(pair.TLS())(t)
		// Sent whatever CAs the server names, as kubectl does.
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &cert, nil }
	}
	transport := &http.Transport{
		TLSClientConfig: config.Clone(), ForceAttemptHTTP2: http2, DisableCompression: true, MaxIdleConnsPerHost: 16,
	}
	t.Cleanup(transport.CloseIdleConnections)
	return &Caller{T: t, Addr: g.Addr, TLS: config, Token: token, Client: &http.Client{
		Transport: transport, Timeout: Patience,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
}

// Reply is a whole response, or why there is none.
type Reply struct {
	Code   int
	Header http.Header
	Body   string
	Err    error
}

func ReadReply(res *http.Response, err error) Reply {
	if err != nil {
		return Reply{Err: err}
	}
	defer res.Body.Close()
	if res.StatusCode == http.StatusSwitchingProtocols {
		return Reply{Code: res.StatusCode, Header: res.Header}
	}
	body, err := io.ReadAll(res.Body)
	return Reply{res.StatusCode, res.Header, string(body), err}
}

// Expect also demands that an error comes as a Kubernetes Status.
func (r Reply) Expect(code int, parts ...string) error {
	if r.Err != nil || r.Code != code {
		return fmt.Errorf("got %d %s (%w), want %d", r.Code, r.Body, r.Err, code)
	}
	if code < 400 {
		return Containing(r.Body, parts...)
	}
	var status metav1.Status
	if err := json.Unmarshal([]byte(r.Body), &status); err != nil || status.Kind != "Status" || int(status.Code) != code {
		return fmt.Errorf("the %d is not a Status: %s", code, r.Body)
	}
	return Containing(status.Message, parts...)
}

func (r Reply) Is(t testing.TB, code int, parts ...string) Reply {
	t.Helper()
	Check(t, r.Expect(code, parts...))
	return r
}

// Request takes its headers as "Name: value".
func (c *Caller) Request(method, path string, body io.Reader, headers ...string) *http.Request {
	req := Must(http.NewRequestWithContext(c.T.Context(), method, "https://"+c.Addr+c.prefix+path, body))(c.T)
	if c.Token != "" {
		req.Header.Set("Authorization", "Bearer "+c.Token)
	}
	for _, header := range slices.Concat(c.always, headers) {
		name, value, _ := strings.Cut(header, ": ")
		req.Header.Add(name, value)
		if name == "Host" {
			req.Host = value
		}
	}
	return req
}

func (c *Caller) Open(path string, headers ...string) *http.Response {
	c.T.Helper()
	res := Must(c.Client.Do(c.Request("GET", path, nil, headers...)))(c.T)
	c.T.Cleanup(func() { res.Body.Close() })
	if res.StatusCode != http.StatusOK {
		Check(c.T, ReadReply(res, nil).Expect(http.StatusOK))
	}
	return res
}

func (c *Caller) Get(path string, headers ...string) Reply {
	return ReadReply(c.Client.Do(c.Request("GET", path, nil, headers...)))
}

func (c *Caller) Send(method, path, body string, headers ...string) Reply {
	if !strings.Contains(strings.Join(headers, ""), "Content-Type") {
		headers = append(headers, "Content-Type: application/json")
	}
	return ReadReply(c.Client.Do(c.Request(method, path, strings.NewReader(body), headers...)))
}

// Wire is an HTTP/1.1 connection for what net/http would refuse to send.
type Wire struct {
	*tls.Conn
	Reader *bufio.Reader
	caller *Caller
}

func (c *Caller) Dial() *Wire {
	c.T.Helper()
	conn, _ := Must((&tls.Dialer{Config: c.TLS}).DialContext(c.T.Context(), "tcp", c.Addr))(c.T).(*tls.Conn)
	c.T.Cleanup(func() { conn.Close() })
	Check(c.T, conn.SetDeadline(time.Now().Add(Patience)))
	return &Wire{conn, bufio.NewReader(conn), c}
}

// Ask sends a request line such as "GET /api", with headers, exactly as given.
func (w *Wire) Ask(line string, headers ...string) Reply { return w.AskWithBody(line, "", headers...) }

func (w *Wire) AskWithBody(line, body string, headers ...string) Reply {
	head := []string{strings.Replace(line, " ", " "+w.caller.prefix, 1) + " HTTP/1.1"}
	if !strings.Contains(strings.Join(headers, "\n"), "Host: ") || strings.Contains(strings.Join(headers, "\n"), "-Host: ") {
		head = append(head, "Host: "+w.caller.Addr)
	}
	if w.caller.Token != "" {
		head = append(head, "Authorization: Bearer "+w.caller.Token)
	}
	if _, err := io.WriteString(w, strings.Join(slices.Concat(head, w.caller.always, headers), "\r\n")+"\r\n\r\n"+body); err != nil {
		return Reply{Err: err}
	}
	return ReadReply(http.ReadResponse(w.Reader, nil))
}

func (c *Caller) Raw(line string, headers ...string) Reply {
	w := c.Dial()
	defer w.Close()
	return w.Ask(line, headers...)
}

// Upgrade returns the headers of a websocket handshake.
func Upgrade(more ...string) []string {
	return append([]string{
		"Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13", "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==",
	}, more...)
}

func Subprotocol(token string) string {
	return "base64url.bearer.authorization.k8s.io." + base64.RawURLEncoding.EncodeToString([]byte(token))
}

func HeaderBlock(fields ...string) []byte {
	var block bytes.Buffer
	encoder := hpack.NewEncoder(&block)
	for _, field := range fields {
		name, value, _ := strings.Cut(field, ": ")
		encoder.WriteField(hpack.HeaderField{Name: name, Value: value})
	}
	return block.Bytes()
}

// Frames opens an HTTP/2 connection by hand.
func (c *Caller) Frames() *http2.Framer {
	c.TLS.NextProtos = []string{"h2"}
	conn := c.Dial()
	io.WriteString(conn, http2.ClientPreface)
	framer := http2.NewFramer(conn, conn)
	Check(c.T, framer.WriteSettings())
	return framer
}

func With(header http.Header, lines ...string) http.Header {
	header = maps.Clone(header)
	for _, line := range lines {
		name, value, _ := strings.Cut(line, ": ")
		header.Set(name, value)
	}
	return header
}

const WhoamiPath = "/apis/authentication.k8s.io/v1/selfsubjectreviews"

// Whoami asks a route, such as /clusters/front, who the caller is.
func (c *Caller) Whoami(route string, headers ...string) authenticationv1.UserInfo {
	c.T.Helper()
	return Decode[authenticationv1.SelfSubjectReview](c.T,
		c.Send("POST", route+WhoamiPath, "{}", headers...).Is(c.T, 201).Body).Status.UserInfo
}

// Digest describes a response by its code, its headers and the hash of its body.
func (r Reply) Digest() string {
	r.Header.Del("Date")
	r.Header.Del("Expires")
	r.Header.Del("Audit-Id")
	// Which queue of the API server's served it, which depends on the credential.
	r.Header.Del("X-Kubernetes-Pf-Flowschema-Uid")
	r.Header.Del("X-Kubernetes-Pf-Prioritylevel-Uid")
	return fmt.Sprintf("%d %v %x %v\n", r.Code, r.Header, sha256.Sum256([]byte(r.Body)), r.Err)
}
