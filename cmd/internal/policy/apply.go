package policy

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
)

// dryRun reports every change that the gateway would refuse. Only the gateway knows the defaults of
// its own kinds, so this is also where such an object turns out to be unchanged.
func (p *Plan) dryRun(ctx context.Context, set *manifest.Set) error {
	var refusals []error
	var changes []change
	for _, c := range p.changes {
		stored, err := p.send(ctx, c, true)
		switch {
		case err != nil && !lacksOnlyRole(err, c, set):
			refusals = append(refusals, fmt.Errorf("%s: %w", c.place, err))
		case c.kind().IsRBAC():
		case text(stored) == text(c.old):
			p.unchanged++
			continue
		default:
			c.defaulted = stored
		}
		changes = append(changes, c)
	}
	p.changes = changes
	return errors.Join(refusals...)
}

// lacksOnlyRole is true if the gateway cannot yet compare a role that is still to come with the
// caller's rights. That role's own dry run has.
func lacksOnlyRole(err error, c change, set *manifest.Set) bool {
	var status *apierrors.StatusError
	return apierrors.IsNotFound(err) && errors.As(err, &status) && c.new != nil && set.Has(c.new.Role()) &&
		status.ErrStatus.Details != nil && slices.Contains([]string{"roles", "clusterroles"}, status.ErrStatus.Details.Kind)
}

// Apply makes the changes. If one fails after all, it takes back those before it.
func (p *Plan) Apply(ctx context.Context) error {
	for i, c := range p.steps {
		err := p.take(ctx, c)
		if err == nil {
			continue
		}
		// The write may yet arrive, or another apply may count on the steps so far. Going back could
		// then take a restriction away from under a right, while every step forward is safe to stop at.
		if p.options.AllKinds && !isRefusal(err) {
			return fmt.Errorf("%s: %w\nThe changes before it stay, and allow nothing that neither the old policy nor the new one allows; "+
				"apply again to finish", c.place, err)
		}
		// Also after Ctrl-C; each request has its own time limit.
		if stuck := p.rollBack(context.WithoutCancel(ctx), p.steps[:i+1], c); stuck != nil {
			return fmt.Errorf("%s: %w\nThese changes could not be taken back; apply again to finish:\n%w", c.place, err, stuck)
		}
		return fmt.Errorf("%s: %w\nThe changes before it were taken back", c.place, err)
	}
	return nil
}

// take makes one step, and notes the version that a later step on the same object must find.
func (p *Plan) take(ctx context.Context, c change) error {
	stored, err := p.send(ctx, c, false)
	// The gateway gathers an aggregated role's rules anew after the steps before, which is nobody's edit.
	const maxRetries = 5
	for retry := 0; retry < maxRetries && apierrors.IsConflict(err) && c.old != nil && c.old.AggregationRule != nil; retry++ {
		now, _ := p.get(ctx, c.key())
		if text(now) != text(c.old) {
			break
		}
		c.old = now
		stored, err = p.send(ctx, c, false)
	}
	if err == nil && stored != nil {
		c.new.ResourceVersion, c.new.UID = stored.ResourceVersion, stored.UID
	}
	return err
}

// isRefusal is true if the gateway has surely not made a write, and not because of someone else's.
func isRefusal(err error) bool {
	var status *apierrors.StatusError
	return errors.As(err, &status) && status.ErrStatus.Code < http.StatusInternalServerError &&
		status.ErrStatus.Code != http.StatusConflict && status.ErrStatus.Code != http.StatusNotFound
}

// rollBack restores what the steps replaced. The failed one may be somebody else's object by
// now, so it is only put back if it is gone halfway through a replacement.
func (p *Plan) rollBack(ctx context.Context, steps []change, failed change) error {
	var stuck []error
	for _, c := range slices.Backward(steps) {
		if c == failed && !c.replaces() {
			continue
		}
		now, err := p.get(ctx, c.key())
		if err == nil && (now != nil || c.old != nil) && (c != failed || now == nil) {
			err = p.take(ctx, change{old: now, new: c.old, place: c.place})
		}
		if err == nil {
			continue
		}
		if p.options.AllKinds {
			// The steps before it are what makes it safe.
			return fmt.Errorf("%s, and all before it: %w", c.key(), err)
		}
		stuck = append(stuck, fmt.Errorf("%s: %w", c.key(), err))
	}
	return errors.Join(stuck...)
}
