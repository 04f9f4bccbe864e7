package call

import (
	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// Destination is where a route leads. It supplies a policy, and a way to send.
type Destination interface {
	Policy() *access.Policy
	// Serve answers an allowed call, or returns a refusal having written nothing.
	Serve(c *Call) error
}

// Route is what the router has found for a call.
type Route struct {
	// Destination is nil if there is none, and NotFound then says so. That answer waits until the
	// caller is authenticated, so that strangers cannot try out names and a bad credential still gets 401.
	Destination Destination
	NotFound    error
	// Name is the destination's path at the gateway, by which audit events and metrics know it.
	Name string
	// Prefix is the part of the request's path that chose the destination. It is empty if the host name did.
	Prefix string
	// Identities is the destination's own, if it is a cluster.
	Identities *authn.Cluster
	// Public marks the routes that need no credential.
	Public bool
}
