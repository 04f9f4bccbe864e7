// Package policy brings the gateway's own RBAC in line with manifests, and says what is
// risky in them.
//
// It trusts the manifests to have been validated. Every change is tried as a dry run before
// the first is made, each is made only to the version that was compared, and pruning deletes
// only what an earlier apply of the same set has labelled.
package policy

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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
}

// Plan is the changes that an apply makes, in their order.
type Plan struct {
	Warnings []string

	api       rest.Interface
	changes   []change
	unchanged int
}

// change creates if it has no old object, and deletes if it has no new one.
type change struct {
	old, new *manifest.Object
	// place names it in errors.
	place string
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
		return nil, fmt.Errorf("%s\n--prune would delete what these were meant to hold; mend them, or take them out",
			strings.Join(set.Doubts, "\n"))
	}
	p := &Plan{api: api, Warnings: slices.Clone(set.Warnings)}
	entries := slices.Clone(set.Entries)
	slices.SortStableFunc(entries, func(a, b *manifest.Entry) int {
		return slices.Index(manifest.Kinds(), a.Kind) - slices.Index(manifest.Kinds(), b.Kind)
	})
	for _, e := range entries {
		if err := p.compare(ctx, e, options.Set); err != nil {
			return nil, err
		}
	}
	if options.Prune {
		if err := p.prune(ctx, set, options.Set); err != nil {
			return nil, err
		}
	}
	p.Warnings = append(p.Warnings, AbsentRoles(set, func(role manifest.Key) bool {
		found, err := p.get(ctx, role)
		pruned := slices.ContainsFunc(p.changes, func(c change) bool { return c.new == nil && c.old.Key() == role })
		return (found != nil || err != nil) && !pruned
	})...)
	return p, p.dryRun(ctx, set)
}

func (p *Plan) request(method string, key manifest.Key) *rest.Request {
	r := p.api.Verb(method).NamespaceIfScoped(key.Namespace, key.Namespace != "").Resource(strings.ToLower(key.Kind) + "s")
	if key.Name != "" && method != "POST" {
		r.Name(key.Name)
	}
	return r
}

func read[T any](ctx context.Context, r *rest.Request, into *T) error {
	reply := r.Do(ctx)
	if err := reply.Error(); err != nil {
		return err
	}
	text, _ := reply.Raw()
	return json.Unmarshal(text, into)
}

// get returns nil for an object that is absent.
func (p *Plan) get(ctx context.Context, key manifest.Key) (found *manifest.Object, _ error) {
	if err := read(ctx, p.request("GET", key), &found); !apierrors.IsNotFound(err) {
		return found, err
	}
	return nil, nil
}

func (p *Plan) compare(ctx context.Context, e *manifest.Entry, set string) error {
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
		if text(old) == text(&want) {
			p.unchanged++
			return nil
		}
		want.Finalizers, want.OwnerReferences = old.Finalizers, old.OwnerReferences
		if want.AggregationRule != nil && old.AggregationRule != nil {
			want.Rules = old.Rules // Or its holders would have none until they are gathered again.
		}
	}
	p.changes = append(p.changes, change{old, &want, e.Place})
	return nil
}

// prune comes last, bindings before roles, so that nobody is without a right in between.
func (p *Plan) prune(ctx context.Context, set *manifest.Set, name string) error {
	for _, kind := range slices.Backward(manifest.Kinds()) {
		var list struct{ Items []*manifest.Object }
		if err := read(ctx, p.request("GET", manifest.Key{Kind: kind}).Param("labelSelector", setLabel+"="+name), &list); err != nil {
			return err
		}
		for _, old := range list.Items {
			old.Kind = kind
			// A default role that was once edited in these files is still needed.
			if !set.Has(old.Key()) && (old.Namespace != "" || !slices.Contains(defaultroles.ManagedNames(), old.Name)) {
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
	shown.APIVersion = rbacv1.SchemeGroupVersion.String()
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
		diff.ToFile, diff.B = side(c.new)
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
