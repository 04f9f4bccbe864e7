package signon

import (
	"context"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
)

// Some providers answer for a removed user as they do in an outage. This file tells the two apart: whoever
// is past login.confirmWithin, and fails both before and just after someone else is confirmed, must sign in again.

// doubtsAtOnce bounds who can be refused by mistake if the provider fails again just after it has answered.
const doubtsAtOnce = 5

// doubt is a user for whom the provider has answered with an error that is no known verdict.
type doubt struct {
	user  *v1.User
	since time.Time
}

func (c *Confirmer) noteDoubt(u *v1.User) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, known := c.doubts[u.UID]; !known {
		c.doubts[u.UID] = doubt{u, time.Now()}
	}
}

// settleDoubts follows a user's confirmation, which was asked for at a moment.
func (c *Confirmer) settleDoubts(ctx context.Context, confirmed *v1.User, asked time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.doubts, confirmed.UID)
	ctx, left := budget.NewContext(context.WithoutCancel(ctx), nil), doubtsAtOnce
	for uid, d := range c.doubts {
		if c.closed || left == 0 {
			return
		}
		if d.since.Before(asked) && c.isOverdue(d.user) {
			delete(c.doubts, uid)
			left--
			c.running.Go(func() { _, _ = c.ask(ctx, d.user, true) }) // It logs and stores what it finds.
		}
	}
}

func (c *Confirmer) isOverdue(u *v1.User) bool {
	return time.Since(u.Status.ConfirmedAt.Time) >= c.within()
}
