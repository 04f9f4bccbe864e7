package writes

import (
	"cmp"
	"context"
	"errors"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// change is what a write would do. Either object may be nil.
type change struct {
	before, after *unstructured.Unstructured
	// deletion is set if the write deletes before.
	deletion *metav1.DeleteOptions
	// byDryRun is set if after is the cluster's answer, and creates if a PUT or an apply would create it.
	byDryRun, creates bool
}

// preview judges a request that waits for approval, and sends nothing but a dry run. Unless that is refused, it
// fails with a *call.Preview.
func (w *write) preview(ctx context.Context) (err error) {
	if w.verdict.Effects.Has(effect.Connects) {
		if err := w.judgeConnect(ctx); err != nil && w.interest == admit.Enforce {
			return err
		}
		return &call.Preview{}
	}
	if w.body, err = call.JudgedWrite().Read(ctx, w.out.Body, w.out.ContentLength); err != nil {
		return err
	}
	for range maxAttempts {
		if err = w.show(ctx); !errors.Is(err, errChanged) {
			return err
		}
	}
	return w.conflict("it kept changing while the gateway worked out what this write would do; try again")
}

func (w *write) show(ctx context.Context) error {
	*w.seen, w.warnings = change{}, nil
	defer budget.Scope(ctx)()
	pinned, err := w.judgeBody(ctx)
	if err != nil {
		return err
	}
	seen := w.seen
	if seen.before == nil && seen.after == nil {
		return w.verdict.Overrule("it needs approval, and an aggregated API server cannot be relied on to show an update "+
			"without storing it; ask for a grant", access.DoNotRetry, "")
	}
	shown := &call.Preview{
		Name: cmp.Or(seen.before, seen.after).GetName(), Creates: seen.creates, Pinned: pinned.body, MediaType: pinned.mediaType,
	}
	if seen.creates || seen.before != nil {
		shown.Object = &v1.ObjectState{APIVersion: w.info.APIVersion}
	}
	if seen.before != nil {
		shown.Object.UID, shown.Object.ResourceVersion = seen.before.GetUID(), seen.before.GetResourceVersion()
	}
	if shown.IsDryRun, err = w.isDryRun(ctx); err != nil || shown.IsDryRun {
		return cmp.Or[error](err, shown)
	}
	done, err := budget.Turn(ctx)
	if err != nil {
		return err
	}
	defer done()
	if shown.Diff, err = seen.describe(); err != nil {
		return err
	}
	return shown
}

// seeDryRun notes the answer to a dry run, and the version that it started from.
func (w *write) seeDryRun(ctx context.Context, result *unstructured.Unstructured, created bool) (err error) {
	*w.seen = change{after: result, byDryRun: true, creates: created && w.info.Verb != "create"}
	if created || w.info.Verb == "create" {
		return nil
	}
	path := w.objectPath()
	if w.info.Subresource == "scale" {
		path += "/scale"
	}
	w.seen.before, err = w.readVersion(ctx, path, versionOf(result))
	return err
}

// isDryRun is true only where the API server itself will honour that. A deletion's options go on in its body,
// and only an eviction heeds its query as well.
func (w *write) isDryRun(ctx context.Context) (bool, error) {
	all := []string{metav1.DryRunAll}
	byQuery := slices.Equal(w.out.URL.Query()["dryRun"], all)
	if w.seen.deletion == nil {
		return w.seen.byDryRun && byQuery, nil
	}
	if !slices.Equal(w.seen.deletion.DryRun, all) && (w.info.Subresource != "eviction" || !byQuery) {
		return false, nil
	}
	aggregated, err := w.isAggregated(ctx)
	return !aggregated, err
}
