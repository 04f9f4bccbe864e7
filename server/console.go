package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"net"
	"net/http"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/feature/console"
	"github.com/gatehouse/gatehouse/server/internal/feature/console/activity"
	"github.com/gatehouse/gatehouse/server/internal/host/serving"
	"github.com/gatehouse/gatehouse/server/internal/stage/authenticate"
)

// consoleServer is the console on its own port. It is nil if there is none, and then its methods do nothing.
type consoleServer struct {
	listener net.Listener
	url      string
	site     *console.Console
	server   *http.Server
	activity *activity.Counter
	// fromHistory takes the place of activity where it can.
	fromHistory func(context.Context) (activity.Report, bool)
	log         *slog.Logger
}

// consoleURL is the console's origin, or empty if there is none.
func (g *gateway) consoleURL() string {
	if g.listeners.console == nil {
		return ""
	}
	return g.identity.ConsoleURL(g.listeners.console.Addr().String())
}

func (g *gateway) openConsole() (feature, *consoleServer, error) {
	if g.listeners.console == nil {
		off := func(*call.Call) error {
			return call.NotFound("this gateway has no console; set console.listen in its configuration")
		}
		return feature{paths: map[string]func(*call.Call) error{routes.ConsoleLink: off, routes.Activity: off}}, nil, nil
	}
	issuers, err := json.Marshal(g.config.Authentication.JWT)
	if err != nil {
		return feature{}, nil, err
	}
	site, err := console.New(console.Options{
		URL:         g.consoleURL(),
		Gateway:     g.identity.URL,
		Provider:    func() bool { return g.destinations.Current().Config.Login.Enabled() },
		SessionTTL:  g.config.Console.SessionTTL.Duration(),
		Key:         g.store.keyFor("console"),
		Issuers:     fmt.Sprintf("%x", sha256.Sum256(issuers)),
		Vault:       g.store.vault,
		ClaimOnce:   g.store.Spend,
		Log:         g.log,
		MaxTokenTTL: g.config.Authentication.MaxTTL.Duration(),
		Own:         g.destinations.Own,
		Recheck: func(c *call.Call) (*identity.Caller, error) {
			return g.authenticator.Recheck(c.Context(), c.Caller(), authenticate.Credentials(c))
		},
	})
	s := &consoleServer{
		listener: g.listeners.console, url: g.consoleURL(), site: site, server: g.identity.ConsoleServer(),
		activity: activity.New(g.store.Replicas()), fromHistory: g.activityFromHistory, log: g.log,
	}
	return feature{
		paths: map[string]func(*call.Call) error{
			"POST " + routes.ConsoleLink: site.IssueLink,
			"GET " + routes.Activity:     s.reportActivity,
		},
		answers: map[string]func([]byte) []byte{activity.Topic: s.activity.Answer},
		run:     []func(context.Context){s.activity.Run},
	}, s, err
}

// serve lasts until drain.
func (s *consoleServer) serve(chain http.Handler) error {
	if s == nil {
		return nil
	}
	s.log.Info("serving the console", "listen", s.listener.Addr().String(), "url", s.url)
	s.server.Handler = serving.CountRequests(s.site.Handler(chain), console.MaxBody)
	return unlessClosed(s.server.ServeTLS(s.listener, "", ""))
}

// drain lets the console's requests finish.
func (s *consoleServer) drain(ctx context.Context) {
	if s != nil && s.server.Shutdown(ctx) != nil {
		_ = s.server.Close()
	}
}

// noteRefresh reports whether a call that has ended was a page's refresh, and if so notes that for the audit log.
func (s *consoleServer) noteRefresh(c *call.Call) bool { return s != nil && s.site.NoteRefresh(c) }

// count counts a call that has ended, for the console's overview.
func (s *consoleServer) count(c *call.Call) {
	switch status := c.Status(); {
	case s == nil:
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusTooManyRequests:
		s.activity.Refused.Add(1)
	case c.Outcome().Allowed:
		s.activity.Allowed.Add(1)
	}
}

func (s *consoleServer) reportActivity(c *call.Call) error {
	report, ok := s.fromHistory(c.Context())
	if !ok {
		report = s.activity.Report(c.Context())
	}
	return answerJSON(c, report)
}

func answerJSON[T any](c *call.Call, answer T) error {
	c.SetHeader("Content-Type", "application/json")
	c.SetHeader("Cache-Control", "no-store")
	_ = json.NewEncoder(c.Writer()).Encode(answer) // It fails only if the client has gone.
	return nil
}
