// Package reconcile is the engine behind plan and apply: each item is found, normalized and
// compared with what is wanted, and only a difference becomes a change.
//
// It trusts its callers to describe their items. Planning changes nothing and reports every
// refusal at once; a plan with one cannot be applied; and a change that fails takes back
// those before it.
package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// Action is what becomes of a target.
type Action string

// The actions. The last two change nothing.
const (
	Create Action = "create"
	Update Action = "update"
	Delete Action = "delete"
	Keep   Action = "unchanged"
	Skip   Action = "skip"
)

// Undo takes a change back.
type Undo func(context.Context) error

// Change is the verdict on one target, such as a file.
type Change struct {
	Action Action `json:"action"`
	// Item is what the target belongs to.
	Item    string   `json:"item"`
	Target  string   `json:"target"`
	Reasons []string `json:"reasons,omitempty"`

	// Do makes the change. Its Undo may be nil, for one that harms nothing by staying.
	Do func(context.Context) (Undo, error) `json:"-"`
}

// Plan is the verdicts in the order in which they are applied.
type Plan struct {
	Changes  []Change `json:"changes"`
	Warnings []string `json:"warnings,omitempty"`

	refusals []error
}

// Add notes a target: one that is absent is created, one with reasons updated, any other kept.
func (p *Plan) Add(item, target string, found bool, reasons []string, do func(context.Context) (Undo, error)) {
	c := Change{Action: Update, Item: item, Target: target, Reasons: reasons, Do: do}
	if !found {
		c.Action = Create
	} else if len(reasons) == 0 {
		c.Action, c.Do = Keep, nil
	}
	p.Changes = append(p.Changes, c)
}

// Refuse notes why an item cannot be brought about.
func (p *Plan) Refuse(item string, err error) {
	p.refusals = append(p.refusals, fmt.Errorf("%s: %w", item, err))
}

// Err returns the refusals.
func (p *Plan) Err() error { return errors.Join(p.refusals...) }

// Field is one property of an item, in its normal form. An empty Wanted takes whatever is found.
type Field struct {
	Name, Found, Wanted string
	Immutable           bool
}

// Compare returns the differences as reasons for a change, or an error that names each
// immutable one.
func Compare(fields ...Field) (reasons []string, _ error) {
	var fixed []string
	for _, f := range fields {
		switch {
		case f.Wanted == "" || f.Found == f.Wanted:
		case f.Immutable:
			fixed = append(fixed, fmt.Sprintf("%s is immutable: it is %s, and cannot become %s", f.Name, f.Found, f.Wanted))
		default:
			reasons = append(reasons, fmt.Sprintf("%s: %s, wanted %s", f.Name, f.Found, f.Wanted))
		}
	}
	if len(fixed) > 0 {
		return nil, errors.New(strings.Join(fixed, "; "))
	}
	return reasons, nil
}

// Count returns how many targets meet with an action.
func (p *Plan) Count(action Action) (n int) {
	for _, c := range p.Changes {
		if c.Action == action {
			n++
		}
	}
	return n
}

// ErrUnsupported is what a Change's Do returns to have its target skipped. The other changes go on.
var ErrUnsupported = errors.New("it is not supported there")

// Apply makes the changes.
func (p *Plan) Apply(ctx context.Context) error {
	if err := p.Err(); err != nil {
		return err
	}
	var undos []Undo
	for i, c := range p.Changes {
		if c.Do == nil {
			continue
		}
		undo, err := Undo(nil), ctx.Err()
		if err == nil {
			undo, err = c.Do(ctx)
		}
		if errors.Is(err, ErrUnsupported) {
			p.Changes[i].Action, p.Changes[i].Reasons = Skip, []string{err.Error()}
			continue
		}
		if err != nil {
			// Also after Ctrl-C.
			return errors.Join(
				fmt.Errorf("%s: cannot %s %s: %w", c.Item, c.Action, c.Target, err),
				rollBack(context.WithoutCancel(ctx), undos),
			)
		}
		if undo != nil {
			undos = append(undos, undo)
		}
	}
	return nil
}

// rollBack stops at a failure, since the changes before that one are what it rests on.
func rollBack(ctx context.Context, undos []Undo) error {
	for _, undo := range slices.Backward(undos) {
		if err := undo(ctx); err != nil {
			return fmt.Errorf("not all changes before it could be taken back: %w; fix that, and run it again", err)
		}
	}
	return nil
}
