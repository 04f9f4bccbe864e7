package etcd

import (
	"context"
	"fmt"
)

// Conversion takes a store to the next format. It must be able to start again on what it has half done.
type Conversion func(context.Context, *Rewrite) error

// Upgrade is the only thing that advances a store's format. conversions[0] leads from format 1
// to 2, and so on. It returns the format that the store had, and that it has now.
func (c *Client) Upgrade(ctx context.Context, conversions ...Conversion) (from, to int, _ error) {
	state, err := c.State(ctx)
	switch {
	case err != nil:
		return 0, 0, err
	case state.Format == 0:
		return 0, 0, fmt.Errorf("there is no store under %s; check storage.prefix", c.Prefix)
	case state.work == restoring:
		return 0, 0, state.Err
	}
	for from, to = state.Format, state.Format; to <= len(conversions); to++ {
		if err := c.Idle(state); err != nil {
			return from, to, err
		}
		rewrite, err := c.begin(ctx, state, to, upgrading)
		if err == nil {
			err = conversions[to-1](ctx, rewrite)
		}
		rewrite.format++
		if err == nil {
			err = rewrite.Finish(ctx, state.Lineage)
		}
		if err != nil {
			return from, to, fmt.Errorf("converting the store to format %d: %w; run the upgrade again", to+1, err)
		}
		state.formatRevision = rewrite.marked
	}
	if state.work == upgrading && from == to {
		return from, to, fmt.Errorf("a newer version began to upgrade the store under %s; "+
			"finish with that one, or restore a backup", c.Prefix)
	}
	return from, to, nil
}
