package limit

import (
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// smallHeaders is how much memory a user's headers may take and be counted only with the rest of their request.
const smallHeaders = 32 << 10

// tunnelMemory is for the buffers of an upgraded connection, on both sides and in both directions.
const tunnelMemory = 128 << 10

// Headers refuses a call whose headers are larger than maxBytes, and counts them while the call is authenticated.
func Headers(c *call.Call, maxBytes int) error {
	ctx := c.Context()
	budget.CountHeaderLines(ctx, c.Headers.Lines)
	if c.Headers.Bytes > maxBytes {
		return call.Refusal(http.StatusRequestHeaderFieldsTooLarge, metav1.StatusReasonRequestEntityTooLarge,
			"the request's URL and headers have %d bytes, and the gateway's limits.headerBytes is %d", c.Headers.Bytes, maxBytes)
	}
	// A load balancer's connection carries anyone's requests.
	if c.Client() != c.Peer {
		if err := budget.Identify(ctx, budget.OwnerOf(nil, c.Client())); err != nil {
			return err
		}
	}
	// A user who has no room is refused later, when the audit log can name them.
	if owner, _, _ := budget.Spender(ctx); !owner.IsStranger() && c.Headers.Memory <= smallHeaders {
		return nil
	}
	return budget.SetTo(ctx, call.RequestMemory+c.Headers.Memory)
}

// countMemory moves a call to its caller, and counts what it holds from now on. That no longer includes its token.
func countMemory(c *call.Call) error {
	const perGroup = 32 // In the request that goes upstream.
	if err := budget.Identify(c.Context(), budget.OwnerOf(c.Caller(), c.Client())); err != nil {
		return err
	}
	bytes := call.RequestMemory + call.MeasureHeaders(c.Request).Memory
	if c.Upgrade() != "" {
		bytes += tunnelMemory
	}
	if caller := c.Caller(); caller != nil {
		bytes += perGroup * len(caller.User.Groups)
	}
	return budget.SetTo(c.Context(), bytes)
}
