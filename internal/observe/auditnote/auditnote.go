// Package auditnote lets any layer add an annotation to its request's audit event. It
// trusts callers to pass no secret, and bounds what one request can add.
package auditnote

import (
	"context"
	"maps"
	"strings"
	"sync"
)

// The annotations that say what became of credentials.
const (
	Issued      = "gatehouse.auth/issued"
	IssuedFor   = "gatehouse.auth/issued-for"
	IssuedUntil = "gatehouse.auth/issued-until"
	Revoked     = "gatehouse.auth/revoked"
)

// AuthorizedAs holds the v1.Action, as JSON, of a request to a URL service that is authorized as a resource.
const AuthorizedAs = "gatehouse.auth/authorized-as"

// The annotations that the history reads.
const (
	Destination = "gatehouse.auth/destination"
	Credential  = "gatehouse.auth/credential" //nolint:gosec // The name of an annotation.
	Decision    = "authorization.k8s.io/decision"
	Reason      = "authorization.k8s.io/reason"
	// Grant names one that has taken a step, and UnderGrant those that cover a request.
	Grant      = "gatehouse.auth/grant"
	UnderGrant = "gatehouse.auth/under-grant"
	Approval   = "gatehouse.auth/approval"
	Recording  = "gatehouse.auth/recording"
	Shown      = "gatehouse.auth/shown"
	// Groups words a change of a user's groups.
	Groups = "gatehouse.auth/groups"
)

// WouldDeny names the deny rules in the modes Warn and Audit that would refuse a request.
const WouldDeny = "gatehouse.auth/would-deny"

// ConsoleRefresh marks a read that a console's page has made again, with the same outcome, to stay current.
// The history and the console's overview leave such requests out.
const ConsoleRefresh = "gatehouse.auth/console-refresh"

const maxValue = 32 << 10

// Notes is the annotations of one request. Its zero value is ready.
type Notes struct {
	mu     sync.Mutex
	values map[string]string
}

type contextKey struct{}

// NewContext makes Add write to notes.
func NewContext(ctx context.Context, notes *Notes) context.Context {
	return context.WithValue(ctx, contextKey{}, notes)
}

// Add notes a value, once; several under one key are joined by commas.
func Add(ctx context.Context, key, value string) {
	n, ok := ctx.Value(contextKey{}).(*Notes)
	if !ok {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.values == nil {
		n.values = map[string]string{}
	}
	if earlier, ok := n.values[key]; ok {
		if strings.Contains(","+earlier+",", ","+value+",") {
			return
		}
		value = earlier + "," + value
	}
	if len(value) > maxValue {
		value = value[:maxValue] + "..."
	}
	n.values[key] = value
}

// Copy returns the notes so far, or nil.
func (n *Notes) Copy() map[string]string {
	n.mu.Lock()
	defer n.mu.Unlock()
	return maps.Clone(n.values)
}
