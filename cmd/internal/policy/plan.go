// Package policy brings the gateway's own policy in line with manifests, and says what is
// risky in them.
//
// It trusts the manifests to have been validated. Every change is tried as a dry run before
// the first is made, each is made only to the version that was compared, and pruning deletes
// only what an earlier apply of the same set has labelled.
package policy

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/cmd/internal/manifest"
	"github.com/gatehouse/gatehouse/internal/policy/defaultroles"
)

// setLabel marks what an apply has made; its value is the set's name.
const setLabel = v1.GroupName + "/policy-set"

// Options says how to apply.
type Options struct {
	Set   string
	Prune bool
	// AllKinds takes in the gateway's own kinds, and orders the writes so that each is safe to stop at.
	AllKinds bool
}

// Plan is the changes that an apply makes.
type Plan struct {
	// Warnings grows by those of the gateway while the plan is applied.
	Warnings []string

	api     rest.Interface
	options Options
	// changes has one for each object that differs, and steps the writes that make them, in their order.
	changes, steps []change
	unchanged      int
}

// change creates if it has no old object, and deletes if it has no new one.
type change struct {
	old, new *manifest.Object
	// defaulted is the new object as the gateway would store it, for its own kinds.
	defaulted *manifest.Object
	// place names it in errors.
	place string
}

func (c change) key() manifest.Key { return cmp.Or(c.new, c.old).Key() }

func (c change) kind() manifest.Kind { return manifest.KindOf(c.key().Kind) }

// replaces is true of a binding to another role, which no update can make.
func (c change) replaces() bool {
	return c.old != nil && c.new != nil && c.old.RoleRef != c.new.RoleRef
}

// NewPlan compares manifests with the gateway's policy, and tries each change.
func NewPlan(ctx context.Context, api rest.Interface, set *manifest.Set, options Options) (*Plan, error) {
	if len(validation.IsDNS1123Label(options.Set)) > 0 {
		return nil, fmt.Errorf(`the set's name %q must consist of lower-case letters, digits and "-"`, options.Set)
	}
	if options.Prune && len(set.Entries) == 0 {
		return nil, errors.New("the files hold no role or binding, so --prune would delete the whole set; " +
			"if that is meant, use kubectl delete -l " + setLabel + "=" + options.Set)
	}
	if options.Prune && len(set.Doubts) > 0 {
		return nil, fmt.Errorf("%s\n--prune would delete what these were meant to hold; fix them, or remove them",
			strings.Join(set.Doubts, "\n"))
	}
	p := &Plan{api: api, options: options, Warnings: slices.Clone(set.Warnings)}
	for _, kind := range manifest.Kinds(options.AllKinds) {
		for _, e := range set.Entries {
			if e.Kind != kind.Name {
				continue
			}
			if err := p.compare(ctx, e, options.Set); err != nil {
				return nil, err
			}
		}
	}
	if options.Prune {
		if err := p.prune(ctx, set); err != nil {
			return nil, err
		}
	}
	p.Warnings = append(p.Warnings, AbsentRoles(set, func(role manifest.Key) bool {
		found, err := p.get(ctx, role)
		pruned := slices.ContainsFunc(p.changes, func(c change) bool { return c.new == nil && c.old.Key() == role })
		return (found != nil || err != nil) && !pruned
	})...)
	if err := p.dryRun(ctx, set); err != nil {
		return nil, err
	}
	p.steps = p.changes
	if options.AllKinds {
		return p, p.orderSafely(ctx, set)
	}
	return p, nil
}

// orderSafely needs the whole policy, since what a role gives depends on bindings of other sets too.
func (p *Plan) orderSafely(ctx context.Context, set *manifest.Set) error {
	before, err := p.readState(ctx, manifest.Kinds(true), "")
	if err != nil {
		return fmt.Errorf("--all-kinds reads the whole policy, to put the changes in a safe order: %w", err)
	}
	for _, c := range p.changes {
		if text(before[c.key()]) != text(c.old) {
			return fmt.Errorf("%s: someone else has just changed it; apply again", c.place)
		}
		if c.old != nil && len(c.old.Finalizers) > 0 && (c.new == nil || c.replaces()) {
			return fmt.Errorf("%s: its finalizers %q would keep it in force after its deletion; remove them first",
				c.place, c.old.Finalizers)
		}
	}
	if p.options.Prune {
		p.warnOfUnmanaged(before, set)
	}
	p.steps = order(before, p.changes, p.options.Set)
	for _, step := range p.steps {
		if step.old == nil && step.new.Labels[copyLabel] != "" {
			if _, err := p.send(ctx, step, true); err != nil {
				return fmt.Errorf("%s: a copy of it must be in force while the rest changes: %w\n"+
					"Fix that, or first apply this change by itself, which needs no copy", step.place, err)
			}
		}
	}
	p.changes = append(p.changes, leftoverCopies(before, p.options.Set)...)
	return nil
}

// warnOfUnmanaged names what keeps the files from being the whole policy.
func (p *Plan) warnOfUnmanaged(before state, set *manifest.Set) {
	const maxShown = 10
	var names []string
	for _, o := range before.sorted() {
		if o.Labels[setLabel]+o.Labels[copyLabel] == "" && !set.Has(o.Key()) && !isDefault(o) {
			names = append(names, o.Key().String())
		}
	}
	if len(names) > maxShown {
		names = append(names[:maxShown], fmt.Sprintf("and %d more", len(names)-maxShown))
	}
	if len(names) > 0 {
		p.Warnings = append(p.Warnings, "no apply made these, so they are not pruned; add them to the files, or delete them: "+
			strings.Join(names, ", "))
	}
}

func isDefault(o *manifest.Object) bool {
	return o.Namespace == "" && slices.Contains(defaultroles.ManagedNames(), o.Name)
}

func (p *Plan) compare(ctx context.Context, e *manifest.Entry, set string) error {
	if e.Labels[copyLabel] != "" {
		return fmt.Errorf("%s: the label %s marks a copy that an interrupted apply has left; take it out of the files", e.Place, copyLabel)
	}
	old, err := p.get(ctx, e.Key())
	if err != nil {
		return err
	}
	want := e.Object
	want.Labels = labels.Merge(e.Labels, labels.Set{setLabel: set})
	want.Annotations = userAnnotations(e.Annotations)
	if old != nil {
		if owner := old.Labels[setLabel]; owner == "" {
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s: no apply made it; it joins the set %q, and can then be pruned", e.Place, set))
		} else if owner != set {
			p.Warnings = append(p.Warnings, fmt.Sprintf("%s: it moves here from the set %q", e.Place, owner))
		}
		if manifest.KindOf(e.Kind).IsRBAC() && text(old) == text(&want) {
			p.unchanged++
			return nil
		}
		want.Finalizers, want.OwnerReferences = old.Finalizers, old.OwnerReferences
		sameSelectors := equality.Semantic.DeepEqual(want.AggregationRule, old.AggregationRule)
		if want.AggregationRule != nil && old.AggregationRule != nil && (sameSelectors || !p.options.AllKinds) {
			want.Rules = old.Rules // Or its holders would have none until they are gathered again.
		}
	}
	p.changes = append(p.changes, change{old: old, new: &want, place: e.Place})
	return nil
}

// prune comes last, bindings before roles, so that nobody is without a right in between.
func (p *Plan) prune(ctx context.Context, set *manifest.Set) error {
	for _, kind := range slices.Backward(manifest.Kinds(p.options.AllKinds)) {
		applied, err := p.readState(ctx, []manifest.Kind{kind}, setLabel+"="+p.options.Set)
		if err != nil {
			return err
		}
		for _, old := range applied.sorted() {
			// A default role that was once edited in these files is still needed.
			if !set.Has(old.Key()) && !isDefault(old) {
				p.changes = append(p.changes, change{old: old, place: "pruning " + old.Key().String()})
			}
		}
	}
	return nil
}

// userAnnotations leaves out the annotations that the gateway and kubectl write.
func userAnnotations(annotations map[string]string) map[string]string {
	annotations = maps.Clone(annotations)
	for _, key := range []string{
		v1.ClusterAnnotation, v1.ClusterUIDAnnotation, v1.NamespaceUIDAnnotation, corev1.LastAppliedConfigAnnotation,
	} {
		delete(annotations, key)
	}
	return annotations
}

// text is what is compared and shown: all that a writer chooses.
func text(o *manifest.Object) string {
	if o == nil {
		return ""
	}
	shown := *o
	shown.APIVersion = manifest.KindOf(o.Kind).APIVersion()
	shown.ObjectMeta = metav1.ObjectMeta{
		Name:        o.Name,
		Namespace:   o.Namespace,
		Labels:      o.Labels,
		Annotations: userAnnotations(o.Annotations),
	}
	if o.AggregationRule != nil {
		shown.Rules = nil
	}
	out, _ := yaml.Marshal(shown) // It came from JSON.
	return string(out)
}

// Diff returns the changes as a unified diff.
func (p *Plan) Diff() string {
	var out strings.Builder
	side := func(o *manifest.Object) (name string, lines []string) {
		if o == nil {
			return "/dev/null", nil
		}
		return o.Key().String(), slices.Collect(strings.Lines(text(o)))
	}
	for _, c := range p.changes {
		diff := difflib.UnifiedDiff{Context: 3}
		diff.FromFile, diff.A = side(c.old)
		diff.ToFile, diff.B = side(cmp.Or(c.defaulted, c.new))
		_ = difflib.WriteUnifiedDiff(&out, diff) // A Builder cannot fail.
	}
	return out.String()
}

// Summary counts the changes.
func (p *Plan) Summary() string {
	var created, changed, pruned int
	for _, c := range p.changes {
		switch {
		case c.old == nil:
			created++
		case c.new == nil:
			pruned++
		default:
			changed++
		}
	}
	return fmt.Sprintf("%d created, %d changed, %d pruned, %d unchanged.", created, changed, pruned, p.unchanged)
}
