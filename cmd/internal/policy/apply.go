package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
)

// dryRun reports every change that the gateway would refuse.
func (p *Plan) dryRun(ctx context.Context, set *manifest.Set) error {
	var refusals []error
	for _, c := range p.changes {
		err := p.send(ctx, c, true)
		// The gateway cannot yet compare a role that is still to come with the caller's
		// rights. That role's own dry run has.
		if status := (*apierrors.StatusError)(nil); apierrors.IsNotFound(err) && errors.As(err, &status) &&
			c.new != nil && set.Has(c.new.Role()) &&
			status.ErrStatus.Details != nil && slices.Contains([]string{"roles", "clusterroles"}, status.ErrStatus.Details.Kind) {
			continue
		}
		if err != nil {
			refusals = append(refusals, fmt.Errorf("%s: %w", c.place, err))
		}
	}
	return errors.Join(refusals...)
}

// Apply makes the changes. If one fails after all, it takes back those before it.
func (p *Plan) Apply(ctx context.Context) error {
	for i, c := range p.changes {
		err := p.send(ctx, c, false)
		if err == nil {
			continue
		}
		// Also after Ctrl-C; each request has its own time limit.
		if stuck := p.rollBack(context.WithoutCancel(ctx), p.changes[:i+1], c); stuck != nil {
			return fmt.Errorf("%s: %w\nThese changes could not be taken back; apply again to finish:\n%w", c.place, err, stuck)
		}
		return fmt.Errorf("%s: %w\nThe changes before it were taken back", c.place, err)
	}
	return nil
}

// rollBack restores what the changes replaced. The failed one may be somebody else's object by
// now, so it is only put back if it is gone halfway through a replacement.
func (p *Plan) rollBack(ctx context.Context, changes []change, failed change) error {
	var stuck []error
	for _, c := range slices.Backward(changes) {
		if c == failed && !c.replaces() {
			continue
		}
		now, err := p.get(ctx, c.key())
		if err == nil && (now != nil || c.old != nil) && (c != failed || now == nil) {
			err = p.send(ctx, change{old: now, new: c.old}, false)
		}
		if err != nil {
			stuck = append(stuck, fmt.Errorf("%s: %w", c.key(), err))
		}
	}
	return errors.Join(stuck...)
}

func (c change) key() manifest.Key {
	if c.new != nil {
		return c.new.Key()
	}
	return c.old.Key()
}

// replaces is true of a binding to another role, which no update can make.
func (c change) replaces() bool {
	return c.old != nil && c.new != nil && c.old.RoleRef != c.new.RoleRef
}

func (p *Plan) send(ctx context.Context, c change, dryRun bool) error {
	var dryRunOption []string
	if dryRun {
		dryRunOption = []string{metav1.DryRunAll}
	}
	if c.new == nil || c.replaces() {
		// In the body: beside one, the query's dryRun is ignored.
		options := &metav1.DeleteOptions{
			DryRun:        dryRunOption,
			Preconditions: &metav1.Preconditions{ResourceVersion: &c.old.ResourceVersion},
		}
		if err := p.request("DELETE", c.key()).Body(options).Do(ctx).Error(); err != nil || c.new == nil {
			return err
		}
	}
	method, object := "POST", *c.new
	object.APIVersion, object.ResourceVersion, object.UID, object.ManagedFields = rbacv1.SchemeGroupVersion.String(), "", "", nil
	if c.old != nil && !c.replaces() {
		method, object.ResourceVersion, object.UID = "PUT", c.old.ResourceVersion, c.old.UID
	}
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	request := p.request(method, c.key()).SetHeader("Content-Type", runtime.ContentTypeJSON).Body(body)
	if dryRun {
		request.Param("dryRun", metav1.DryRunAll)
	}
	// That is the last thing to be checked, and the old binding is still there.
	if err = request.Do(ctx).Error(); dryRun && c.replaces() && apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}
