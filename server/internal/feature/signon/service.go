// Package signon makes logins: people's at an OIDC provider, of which the gateway is the relying
// party, and workloads' by their ID tokens. It also has the provider confirm its users.
//
// It trusts the configured issuers, and nothing that a client sends. A provider's tokens never
// leave the gateway, and its refresh tokens are stored sealed. Nothing is stored for a stranger,
// and strangers reach a provider only at a bounded rate. A sign-on's state works once, for the
// client that began it, and for a bounded time.
package signon

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"mime"
	"net/http"

	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/storage"
)

const maxBody = 64 << 10

// The annotations that say who an issuer said it was, and which workload that is.
const (
	issuerNote   = "gatehouse.auth/issuer"
	subjectNote  = "gatehouse.auth/subject"
	workloadNote = "gatehouse.auth/workload"
)

// Options is what the service is made of.
type Options struct {
	Sources *Current
	Store   *storage.Store
	Vault   *storage.Vault
	// Authenticator has Confirmer's method Confirm.
	Authenticator *authn.Authenticator
	Confirmer     *Confirmer
	// ShedRule names a rule that binds someone as they were and not as they would be, or is empty.
	ShedRule func(was, wouldBe *user.DefaultInfo) string
	// StateKey has 32 bytes, and is the same on every replica.
	StateKey []byte
	// CA returns what the gateway's kubeconfigs trust, and ConsoleURL the console's origin or nothing.
	CA         func() []byte
	ConsoleURL func() string
	// Count gets how each step has ended; see Outcomes.
	Count func(step, result string)
	Log   *slog.Logger
}

// Service serves the routes of logins.
type Service struct {
	Options
	flows flows
	// limits has one for each flow, and for each other route that needs one.
	limits map[string]*limiter
	// forgeries bounds what is logged of workloads' tokens that do not verify.
	forgeries *rate.Limiter
}

// New returns the service.
func New(options Options) (*Service, error) {
	states, err := newStates(options.StateKey)
	return &Service{Options: options, flows: flows{options.Sources, states, options.ConsoleURL}, limits: map[string]*limiter{
		inBrowser: newLimiter(total), onDevice: newLimiter(total),
		// With no total, so that others can hold up no logout and no CI job. A forged ID token
		// makes the library fetch the issuer's keys, but only once at a time.
		loginapi.EndPath: newLimiter(rate.Inf), loginapi.ExchangePath: newLimiter(rate.Inf),
	}, forgeries: rate.NewLimiter(1, 100)}, err
}

func (s *Service) settings() *config.Config { return s.Sources.sources.Load().config }

// Paths returns the routes, by method and path below the own API's prefix.
func (s *Service) Paths() map[string]func(*call.Call) error {
	return map[string]func(*call.Call) error{
		"GET " + loginapi.InfoPath:         s.info,
		"POST " + loginapi.StartPath:       posted(s.start),
		"POST " + loginapi.FinishPath:      posted(s.finisher(inBrowser)),
		"POST " + loginapi.DeviceStartPath: posted(s.startDevice),
		"POST " + loginapi.DevicePollPath:  posted(s.finisher(onDevice)),
		"POST " + loginapi.RenewPath:       posted(s.renew),
		"POST " + loginapi.EndPath:         posted(s.end),
		"POST " + loginapi.ExchangePath:    posted(s.exchange),
		"POST " + routes.DoctorLogin:       posted(s.try),
		"POST " + routes.Logout:            s.logout,
	}
}

func (s *Service) info(c *call.Call) error {
	if c.Upgrade() != "" {
		// It would have no deadline.
		return call.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "%q takes only a plain GET", c.Info.Path)
	}
	info := s.flows.info()
	info.CA = string(s.CA())
	return reply(c, info)
}

// posted takes only JSON by that name, which no page of another origin can send unasked.
func posted[In, Out any](serve func(context.Context, *call.Call, In) (Out, error)) func(*call.Call) error {
	return func(c *call.Call) error {
		if kind, _, _ := mime.ParseMediaType(c.Request.Header.Get("Content-Type")); kind != "application/json" {
			return call.Refusal(http.StatusUnsupportedMediaType, metav1.StatusReasonUnsupportedMediaType,
				"%q takes application/json", c.Info.Path)
		}
		var in In
		limit := call.BodyLimit{What: "a request to sign in", Size: shape.Size{Bytes: maxBody, Nodes: 1000, Depth: 32}}
		body, err := limit.ReadRequest(c.Request)
		if apierrors.IsTooManyRequests(err) {
			return err
		}
		// The decoder's error is left out, since it may quote a secret.
		if err != nil || json.Unmarshal(body, &in) != nil {
			return call.BadRequest("the body must be one JSON object with this route's fields, of at most %d KiB", maxBody>>10)
		}
		out, err := serve(c.Context(), c, in)
		if err != nil {
			return err
		}
		return reply(c, out)
	}
}

func reply[T any](c *call.Call, value T) error {
	w := c.Writer()
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_ = json.NewEncoder(w).Encode(value) // It fails only if the client has gone.
	return nil
}

func refuse(format string, args ...any) error {
	return call.Refusal(http.StatusUnauthorized, metav1.StatusReasonUnauthorized, format, args...)
}

// storeError words a failure of the store for a stranger. The store logs its own outages.
func storeError(err error) error {
	if err == nil || errors.As(err, new(*apierrors.StatusError)) && !apierrors.IsInternalError(err) {
		return err
	}
	return call.Unavailable("the gateway's store is out of reach or full; try again")
}
