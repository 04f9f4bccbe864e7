package server

import (
	"context"
	"net/http"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// consoleState is what the gateway keeps for it.
type consoleState struct{}

// readConsole reads the files that the configuration names for it.
func (in *inputs) readConsole() error { return nil }

func (g *gateway) openConsole(context.Context) (feature, error) { return feature{}, nil }

// consoleURL is the console's origin, or empty if there is none.
func (g *gateway) consoleURL() string { return "" }

// resumed returns the caller of a console's request, as they signed in, and nil for any other request.
func (g *gateway) resumed(*call.Call) *identity.Caller { return nil }

// noteActivity counts a call that has ended, for the console's overview.
func (g *gateway) noteActivity(*call.Call) {}

// listenConsole claims the console's port, if there is a console.
func (g *gateway) listenConsole() error { return nil }

// serveConsole lasts until drainConsole.
func (g *gateway) serveConsole(http.Handler) error { return nil }

// drainConsole lets the console's requests finish.
func (g *gateway) drainConsole(context.Context) {}
