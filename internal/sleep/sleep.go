// Package sleep waits for a time, and never past the end of a context. It trusts nothing.
package sleep

import (
	"context"
	"time"
)

// For waits for d. It returns false if the context ended first.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

// UntilTick waits until the clock is next at a multiple of d. Thousands of loops that use it wake the process once.
func UntilTick(ctx context.Context, d time.Duration) bool {
	return For(ctx, time.Until(time.Now().Truncate(d).Add(d)))
}
