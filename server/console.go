package server

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"net"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/console"
	"github.com/gatehouse/gatehouse/server/internal/console/activity"
	"github.com/gatehouse/gatehouse/server/internal/serving"
)

// consoleState is what the gateway keeps for the console. It stays empty without one.
type consoleState struct {
	listener net.Listener
	site     *console.Console
	server   *http.Server
	activity *activity.Counter
}

// listenConsole claims the console's port, if there is a console.
func (g *gateway) listenConsole() (err error) {
	if g.config.Console.Listen == "" {
		return nil
	}
	if g.console.listener, err = g.listen("console.listen", g.config.Console.Listen); err != nil {
		return err
	}
	if proxies := g.config.TrustedProxies; proxies.ProxyProtocol {
		g.console.listener = serving.WithProxyProtocol(g.console.listener, proxies.Networks())
	}
	return nil
}

func (g *gateway) openConsole(context.Context) (feature, error) {
	state := &g.console
	if state.listener == nil {
		off := func(*call.Call) error {
			return call.NotFound("this gateway has no console; set console.listen in its configuration")
		}
		return feature{paths: map[string]func(*call.Call) error{routes.ConsoleLink: off, routes.Activity: off}}, nil
	}
	// The seal's own key is not used for a second purpose.
	key := sha256.Sum256(append([]byte("console "), g.sealKey...))
	issuers, err := json.Marshal(g.config.Authentication.JWT)
	if err != nil {
		return feature{}, err
	}
	state.site, err = console.New(console.Options{
		URL: g.consoleURL(), Gateway: g.identity.URL, Provider: g.config.Login.Enabled(), SessionTTL: g.config.Console.SessionTTL.Duration(),
		Key: key[:], Issuers: fmt.Sprintf("%x", sha256.Sum256(issuers)), Vault: g.vault, Spend: g.store.Spend, Log: g.log,
		Recheck: func(c *call.Call) (*identity.Caller, error) {
			return g.authenticator.Recheck(c.Context(), c.Caller, credentialsOf(c))
		},
	})
	state.server, state.activity = g.identity.ConsoleServer(), activity.New(g.store.Replicas())
	return feature{
		paths:   map[string]func(*call.Call) error{routes.ConsoleLink: state.site.IssueLink, routes.Activity: g.reportActivity},
		answers: map[string]func([]byte) []byte{activity.Topic: state.activity.Answer},
		run:     []func(context.Context){state.activity.Run},
	}, err
}

// serveConsole lasts until drainConsole.
func (g *gateway) serveConsole(chain http.Handler) error {
	if g.console.server == nil {
		return nil
	}
	g.log.Info("serving the console", "listen", g.console.listener.Addr().String(), "url", g.consoleURL())
	g.console.server.Handler = g.console.site.Handler(chain)
	return unlessClosed(g.console.server.ServeTLS(g.console.listener, "", ""))
}

// drainConsole lets the console's requests finish.
func (g *gateway) drainConsole(ctx context.Context) {
	if server := g.console.server; server != nil && server.Shutdown(ctx) != nil {
		_ = server.Close()
	}
}

// consoleURL is the console's origin, or empty if there is none.
func (g *gateway) consoleURL() string {
	if g.console.listener == nil {
		return ""
	}
	return g.identity.ConsoleURL(g.console.listener.Addr())
}

// resumed returns the caller of a console's request, as they signed in, and nil for any other request.
func (g *gateway) resumed(c *call.Call) *identity.Caller {
	if g.console.site == nil {
		return nil
	}
	return console.Resume(c)
}

// noteActivity counts a call that has ended, for the console's overview.
func (g *gateway) noteActivity(c *call.Call) {
	counter := g.console.activity
	if counter == nil {
		return
	}
	switch status := c.Status(); {
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusTooManyRequests:
		counter.Refused.Add(1)
	case c.Decision.Allowed:
		counter.Allowed.Add(1)
	}
}

func (g *gateway) reportActivity(c *call.Call) error {
	if c.Request.Method != http.MethodGet {
		return call.Refusal(http.StatusMethodNotAllowed, metav1.StatusReasonMethodNotAllowed, "%q can only be read", c.Info.Path)
	}
	c.SetHeader("Content-Type", "application/json")
	c.SetHeader("Cache-Control", "no-store")
	_ = json.NewEncoder(c.Writer()).Encode(g.console.activity.Report(c.Context())) // It fails only if the client has gone.
	return nil
}
