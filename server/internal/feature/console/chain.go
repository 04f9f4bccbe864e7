package console

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// chainRequest is a request that the console sends through the chain.
type chainRequest struct {
	method, path string
	query        url.Values
	body         []byte
	// At most one of these says who asks.
	as    *record
	token string
	// entered, if set, is given the call as the chain takes it up.
	entered func(*call.Call)
}

// passage is what a signed-in user's request carries through the chain, in its context.
type passage struct {
	caller   *identity.Caller
	question [sha256.Size]byte
	entered  func(*call.Call)
}

type passageKey struct{}

// Resume returns the caller of a console's request as they signed in, and notes for the audit
// log where it came from. For any other request it returns nil: nothing on the wire can set a context.
func Resume(c *call.Call) *identity.Caller {
	sent, _ := c.Context().Value(passageKey{}).(*passage)
	if sent == nil {
		return nil
	}
	auditnote.Add(c.Context(), "gatehouse.auth/console", "true")
	if sent.entered != nil {
		sent.entered(c)
	}
	return sent.caller
}

// send makes the request anew, so that of the browser's only its address and its name go along.
func (s site) send(to *reply, from *http.Request, e chainRequest) error {
	ctx, state := from.Context(), &tls.ConnectionState{}
	if e.as != nil {
		ctx = context.WithValue(ctx, passageKey{}, &passage{e.as.caller(), e.question(), e.entered})
		var err error
		if state.PeerCertificates, err = x509.ParseCertificates(bytes.Join(e.as.Certificates, nil)); err != nil {
			return err
		}
	}
	r, err := http.NewRequestWithContext(ctx, e.method, s.options.Gateway, bytes.NewReader(e.body))
	if err != nil {
		return err
	}
	r.URL = &url.URL{Path: e.path, RawQuery: e.query.Encode()}
	r.RequestURI, r.RemoteAddr, r.TLS = r.URL.RequestURI(), from.RemoteAddr, state
	r.Header = http.Header{"Accept": {"application/json, */*"}, "Content-Type": {"application/json"}, "User-Agent": {from.UserAgent()}}
	if e.method == http.MethodPatch {
		r.Header.Set("Content-Type", string(types.MergePatchType))
	}
	// The chain believes it only of a trusted proxy.
	for _, hop := range from.Header["X-Forwarded-For"] {
		r.Header.Add("X-Forwarded-For", hop)
	}
	if e.token != "" {
		r.Header.Set("Authorization", "Bearer "+e.token)
	}
	s.chain.ServeHTTP(to, r)
	to.WriteHeader(http.StatusOK)
	return nil
}

// reply takes the chain's answer, and keeps its headers from the browser.
type reply struct {
	header http.Header
	code   int
	body   io.Writer
	// begin, if set, is called before the body.
	begin func()
}

func (r *reply) Header() http.Header { return r.header }

func (r *reply) WriteHeader(code int) {
	if r.code != 0 || code < http.StatusOK {
		return
	}
	r.code = code
	if r.begin != nil {
		r.begin()
	}
}

func (r *reply) Write(data []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	return r.body.Write(data)
}

// Flush does nothing, since no page waits for a part of an answer.
func (*reply) Flush() {}

// SetWriteDeadline lets a call be ended while its browser does not read, as in a recording's download.
func (r *reply) SetWriteDeadline(deadline time.Time) error {
	if browser, ok := r.body.(http.ResponseWriter); ok {
		return http.NewResponseController(browser).SetWriteDeadline(deadline)
	}
	return nil
}

// fetch returns the body of an answer, or its refusal.
func (s site) fetch(from *http.Request, e chainRequest) ([]byte, error) {
	var body bytes.Buffer
	answer := &reply{header: http.Header{}, body: &body}
	if err := s.send(answer, from, e); err != nil || answer.code < http.StatusMultipleChoices {
		return body.Bytes(), err
	}
	var status metav1.Status
	if json.Unmarshal(body.Bytes(), &status) != nil || int(status.Code) != answer.code {
		return nil, fmt.Errorf("%s answered %d without a Status", e.path, answer.code)
	}
	return nil, &apierrors.StatusError{ErrStatus: status}
}

func post[Answer, Question any](s site, from *http.Request, e chainRequest, question Question) (answer Answer, err error) {
	e.method = http.MethodPost
	if e.body, err = json.Marshal(question); err != nil {
		return answer, err
	}
	body, err := s.fetch(from, e)
	if err == nil {
		err = json.Unmarshal(body, &answer)
	}
	return answer, err
}
