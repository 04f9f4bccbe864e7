package authn

import (
	"encoding/base64"
	"net/http"
	"net/url"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// DefaultTokenParam is the query parameter that may carry a token.
const DefaultTokenParam = "access_token"

const (
	protocolHeader = "Sec-Websocket-Protocol"
	protocolPrefix = "base64url.bearer.authorization.k8s.io."
)

type carrier int

const (
	inHeader carrier = iota
	inProtocol
	inParam
)

// Presented is the tokens that came with a request.
type Presented struct {
	count   int
	carrier carrier
	token   string
	// flaw is why the last token counted cannot be used.
	flaw string
}

func (p *Presented) add(where carrier, token, flaw string) {
	p.count++
	p.carrier, p.token, p.flaw = where, token, flaw
}

// Lift takes every token out of a request, well-formed or not, so that nothing
// later can log or forward one. An empty param turns that carrier off.
func Lift(r *http.Request, param string) Presented {
	var p Presented
	p.liftHeader(r.Header)
	p.liftProtocol(r.Header)
	p.liftParam(r, param)
	// A page whose own URL held a token repeats it here.
	for _, referer := range r.Header["Referer"] {
		if strings.Contains(referer, identity.TokenPrefix) || param != "" && strings.Contains(referer, param+"=") {
			delete(r.Header, "Referer")
		}
	}
	return p
}

func (p *Presented) liftHeader(header http.Header) {
	for _, value := range header["Authorization"] {
		if scheme, token, _ := strings.Cut(value, " "); strings.EqualFold(scheme, "Bearer") {
			p.add(inHeader, token, "")
		} else {
			p.add(inHeader, "", `the Authorization header must have the form "Bearer TOKEN"`)
		}
	}
	delete(header, "Authorization")
}

func (p *Presented) liftProtocol(header http.Header) {
	var others []string
	before := p.count
	for _, value := range header[protocolHeader] {
		for protocol := range strings.SplitSeq(value, ",") {
			protocol = strings.TrimSpace(protocol)
			if len(protocol) < len(protocolPrefix) || !strings.EqualFold(protocol[:len(protocolPrefix)], protocolPrefix) {
				if protocol != "" {
					others = append(others, protocol)
				}
			} else if token, err := base64.RawURLEncoding.DecodeString(protocol[len(protocolPrefix):]); err == nil {
				p.add(inProtocol, string(token), "")
			} else {
				p.add(inProtocol, "", "the token in the websocket subprotocol is not unpadded base64url")
			}
		}
	}
	switch {
	case p.count == before:
	case len(others) > 0:
		header[protocolHeader] = []string{strings.Join(others, ", ")}
	default:
		delete(header, protocolHeader)
		// A browser fails the handshake unless the server picks one that it offered.
		p.flaw = "a token in the websocket subprotocol needs a second subprotocol beside it"
	}
}

// liftParam leaves the rest of the query byte for byte.
func (p *Presented) liftParam(r *http.Request, param string) {
	if r.URL.RawQuery == "" {
		return
	}
	pairs := strings.Split(r.URL.RawQuery, "&")
	kept := pairs[:0]
	for _, pair := range pairs {
		rawKey, rawValue, _ := strings.Cut(pair, "=")
		key, _ := url.QueryUnescape(rawKey)
		if key == "" || key != param && key != DefaultTokenParam {
			kept = append(kept, pair)
			continue
		}
		switch value, _ := url.QueryUnescape(rawValue); {
		case key == param:
			p.add(inParam, value, "")
		case strings.HasPrefix(value, identity.TokenPrefix):
			// Left in, it would reach the cluster and its audit log.
			p.add(inParam, "", "this gateway does not take tokens in the parameter "+DefaultTokenParam)
		default:
			kept = append(kept, pair)
		}
	}
	if len(kept) < len(pairs) {
		r.URL.RawQuery = strings.Join(kept, "&")
		r.RequestURI = r.URL.RequestURI()
	}
}

// usable returns the one token of a request that presented any.
func (p *Presented) usable(request Request) (string, error) {
	flaw := p.flaw
	switch {
	case p.count > 1:
		return "", apierrors.NewBadRequest(
			"the request carries more than one token; send one, in one Authorization header, the websocket subprotocol or the URL")
	case flaw != "":
	case p.carrier == inProtocol && !request.WebSocket:
		flaw = "a token in the websocket subprotocol counts only on a websocket upgrade"
	case p.carrier == inParam && !request.WebSocket && !request.Watch:
		flaw = "a token in the URL counts only on websocket upgrades and watches; use the Authorization header"
	case p.token == "":
		flaw = "the token is empty"
	case strings.ContainsFunc(p.token, func(r rune) bool { return r <= ' ' || r > '~' }):
		flaw = "the token is malformed: it holds white space or other characters that no token has"
	default:
		return p.token, nil
	}
	return "", apierrors.NewUnauthorized(flaw)
}
