package call

import (
	"cmp"
	"sync"
	"sync/atomic"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// rechecks is what an open stream keeps of being decided again.
type rechecks struct {
	latest atomic.Pointer[access.Verdict]

	mu    sync.Mutex
	hooks []func(*access.Verdict) error
}

// CurrentVerdict is Verdict as of the last Refresh.
func (c *Call) CurrentVerdict() *access.Verdict { return cmp.Or(c.rechecks.latest.Load(), &c.Verdict) }

// CurrentCaller is Caller as of the last Refresh.
func (c *Call) CurrentCaller() *identity.Caller { return c.CurrentVerdict().RunAs.Caller }

// Refresh gives a stream the verdict of its latest recheck.
func (c *Call) Refresh(v *access.Verdict) { c.rechecks.latest.Store(v) }

// OnRecheck adds a hook that sees each later verdict that allows the stream, and that ends the
// stream by failing. It must not block.
func (c *Call) OnRecheck(hook func(*access.Verdict) error) {
	c.rechecks.mu.Lock()
	defer c.rechecks.mu.Unlock()
	c.rechecks.hooks = append(c.rechecks.hooks, hook)
}

// RunRecheckHooks returns the first error of the hooks.
func (c *Call) RunRecheckHooks(v *access.Verdict) (err error) {
	c.rechecks.mu.Lock()
	defer c.rechecks.mu.Unlock()
	for _, hook := range c.rechecks.hooks {
		err = cmp.Or(err, hook(v))
	}
	return err
}

// Close ends a stream, and tells the audit log why.
func (c *Call) Close(why error) {
	if c.Context().Err() == nil {
		auditnote.Add(c.Context(), ClosedNote, why.Error())
	}
	c.End(why)
}

// ClosedNote is the annotation that says why the gateway ended a stream.
const ClosedNote = "gatehouse.auth/closed"
