// Package console is the web console: its pages, its sessions, and its way into the gateway's chain.
//
// It trusts the chain, and has no rights of its own: whatever a page asks for goes through the
// chain as the signed-in user, whose credential is checked again each time. It trusts nothing else
// on its host, where other ports see its cookie and can set one. So a request counts only with
// the cookie and with the session's key, which the page keeps where no other origin can read it.
package console

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/cache"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// MaxBody bounds what a page sends.
const MaxBody = 64 << 10

// policy lets a page load only the console's own files, and assign no text as markup or script.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"

// Options is what the console is made of.
type Options struct {
	// URL is the console's origin, and Gateway the gateway's.
	URL, Gateway string
	// Provider reports whether people can sign in with an identity provider.
	Provider   func() bool
	SessionTTL time.Duration
	// MaxTokenTTL is the longest life of a new token.
	MaxTokenTTL time.Duration
	// Own is the policy of the gateway's own API, which says what the pages may offer.
	Own *access.Policy
	// Key signs links and sessions. Every replica has the same.
	Key []byte
	// Issuers changes with the configuration of the issuers of ID tokens.
	Issuers string
	Vault   Vault
	// ClaimOnce reports whether this is the first use of a name within a time, on any replica.
	ClaimOnce func(ctx context.Context, name string, remember time.Duration) (bool, error)
	// Recheck returns a call's caller as a session would find them.
	Recheck func(*call.Call) (*identity.Caller, error)
	Log     *slog.Logger
}

// Console serves browsers, and the gateway's route for links.
type Console struct {
	options Options
	records records
	links   *linkLimit
	assets  map[string]asset
	// reads has when each recent read was first made.
	reads *cache.LRUExpireCache
}

// New reads the embedded pages.
func New(options Options) (*Console, error) {
	assets, err := readAssets()
	return &Console{
		options: options,
		records: records{options.Vault, options.Key, options.Issuers, options.Log},
		links:   newLinkLimit(),
		assets:  assets,
		reads:   cache.NewLRUExpireCache(maxReads),
	}, err
}

// site is the console in front of a chain.
type site struct {
	*Console
	chain http.Handler
}

// Handler serves the console's listener.
func (c *Console) Handler(chain http.Handler) http.Handler {
	s := site{c, chain}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		for _, header := range [][2]string{
			{"Content-Security-Policy", policy},
			{"Cross-Origin-Opener-Policy", "same-origin"},
			{"Cross-Origin-Resource-Policy", "same-origin"},
			{"Origin-Agent-Cluster", "?1"},
			{"Referrer-Policy", "no-referrer"},
			{"X-Content-Type-Options", "nosniff"},
			{"X-Frame-Options", "DENY"},
			{"Cache-Control", "no-store"},
		} {
			w.Header().Set(header[0], header[1])
		}
		r.Body = http.MaxBytesReader(w, r.Body, MaxBody)
		if err := s.serve(w, r); err != nil {
			s.refuse(w, err)
		}
	})
}

func (s site) serve(w http.ResponseWriter, r *http.Request) error {
	if !strings.EqualFold("https://"+strings.TrimSuffix(r.Host, ":443"), s.options.URL) {
		return call.Refusal(http.StatusMisdirectedRequest, metav1.StatusReasonBadRequest,
			"the console answers only as %s; open that, or set console.externalURL to the address that browsers use", s.options.URL)
	}
	path, dynamic := strings.CutPrefix(r.URL.Path, "/api/")
	if !dynamic {
		return s.serveAsset(w, r)
	}
	if err := s.checkSender(r); err != nil {
		return err
	}
	switch r.Method + " " + path {
	case "GET session":
		return s.describeSession(w, r)
	case "DELETE session":
		return s.signOut(w, r)
	case "POST session/offer":
		return s.describeLink(w, r)
	case "POST session/link":
		return s.followLink(w, r)
	case "POST session/start":
		return s.startSignOn(w, r)
	case "POST session/finish":
		return s.finishSignOn(w, r)
	case "POST kubeconfig":
		return s.makeKubeconfig(w, r)
	}
	return s.pass(w, r, "/"+path)
}

// checkSender refuses other origins' pages, those of the same site included. None of them can
// send the header without a preflight, which fails here too.
func (s site) checkSender(r *http.Request) error {
	origin, fetchSite := r.Header.Get("Origin"), r.Header.Get("Sec-Fetch-Site")
	if r.Header.Get(keyHeader) == "" || origin != "" && origin != s.options.URL || fetchSite != "" && fetchSite != "same-origin" {
		return call.Forbidden("the console takes requests only from its own pages")
	}
	return nil
}

func (s site) refuse(w http.ResponseWriter, err error) {
	var refusal *apierrors.StatusError
	if !errors.As(err, &refusal) {
		s.options.Log.Error("a request of the console failed", "error", identity.Redact(err.Error()))
		refusal = call.Refusal(http.StatusInternalServerError, metav1.StatusReasonInternalError,
			"the console failed; the gateway's log has the cause")
	}
	status := refusal.ErrStatus
	status.TypeMeta = metav1.TypeMeta{Kind: "Status", APIVersion: "v1"}
	writeJSON(w, int(status.Code), status)
}

func writeJSON[T any](w http.ResponseWriter, code int, value T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(code)
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
}

func readBody(r *http.Request) ([]byte, error) {
	body, err := io.ReadAll(r.Body)
	if errors.As(err, new(*http.MaxBytesError)) {
		return nil, apierrors.NewRequestEntityTooLargeError("a request to the console may have 64 KiB")
	} else if err != nil {
		return nil, call.BadRequest("the request's body could not be read to its end")
	}
	return body, nil
}

// readJSON never quotes the body, which may hold a secret.
func readJSON[T any](r *http.Request) (value T, _ error) {
	body, err := readBody(r)
	if err == nil && json.Unmarshal(body, &value) != nil {
		err = call.BadRequest("the request's body is not the JSON that this route takes")
	}
	return value, err
}
