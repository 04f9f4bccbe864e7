package writes

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/trial"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

var errChanged = errors.New("the object changed while it was judged")

// view is one thing for the hooks to judge. Either object may be nil.
type view struct {
	admit.Request
	object, old *unstructured.Unstructured
	options     runtime.Object
	dryRun      bool
}

// view takes the options of a create or an update from the query.
func (w *write) view(r admit.Request, object, old *unstructured.Unstructured) view {
	query := w.out.URL.Query()
	v := view{Request: r, object: object, old: old, dryRun: len(query["dryRun"]) > 0}
	manager, validation := query.Get("fieldManager"), query.Get("fieldValidation")
	v.options = &metav1.UpdateOptions{DryRun: query["dryRun"], FieldManager: manager, FieldValidation: validation}
	if r.Operation == admission.Create {
		v.options = &metav1.CreateOptions{DryRun: query["dryRun"], FieldManager: manager, FieldValidation: validation}
	}
	return v
}

func (w *write) validate(ctx context.Context, v view) error {
	var object, old runtime.Object
	var kind schema.GroupVersionKind
	name := effect.ObjectName(w.verdict.Request.Action.Attributes())
	if v.old != nil {
		old, kind = v.old, v.old.GroupVersionKind()
	}
	if v.object != nil {
		object, kind = v.object, v.object.GroupVersionKind()
		name = cmp.Or(name, v.object.GetName())
	}
	resource := schema.GroupVersionResource{Group: v.Group, Version: w.info.APIVersion, Resource: v.Resource}
	return w.gate.Hooks.Validate(ctx,
		admission.NewAttributesRecord(object, old, kind, v.Namespace, name, resource,
			v.Subresource, v.Operation, v.options, v.dryRun, v.Caller.User),
		admission.NewObjectInterfacesFromScheme(scheme.Scheme))
}

// judgeByDryRun is for a POST, a PUT and every patch.
func (w *write) judgeByDryRun(ctx context.Context) (payload, error) {
	unpinned := w.original()
	if w.info.Verb != "create" {
		var err error
		if unpinned, err = unpinned.pin(version{}); err != nil {
			return payload{}, err
		}
	}
	result, created, err := w.dryRun(ctx, unpinned)
	if err == nil && w.seen != nil {
		err = w.seeDryRun(ctx, result, created)
	}
	switch {
	case err != nil:
		return payload{}, err
	case w.info.Verb == "create":
		return w.original(), w.validate(ctx, w.view(w.request(admission.Create), result, nil))
	case created:
		if creation := w.verdict.Must.IfCreates; creation != nil {
			trial.Report(ctx, creation.Trials())
			if !creation.Allowed {
				return payload{}, access.LateRefusal{Verdict: creation}
			}
		}
		err = w.validate(ctx, w.view(w.request(admission.Create), result, nil))
	default:
		err = w.judgeUpdate(ctx, result)
	}
	if err != nil {
		return payload{}, err
	}
	if created {
		// No object has this version, so the write can only create.
		return w.original().pin(version{resourceVersion: "1"})
	}
	// A dry run does not advance the version.
	return w.original().pin(versionOf(result))
}

func (w *write) dryRun(ctx context.Context, p payload) (result *unstructured.Unstructured, created bool, err error) {
	res, err := w.send(p, func(r *http.Request) {
		query := r.URL.Query()
		query["dryRun"] = []string{metav1.DryRunAll}
		query.Del("pretty")
		r.URL.RawQuery = query.Encode()
		// Not a table, nor the metadata alone.
		r.Header["Accept"] = []string{runtime.ContentTypeJSON}
		r.Header.Del("Accept-Encoding")
	})
	if err != nil {
		return nil, false, err
	}
	if res.StatusCode >= http.StatusMultipleChoices {
		return nil, false, upstreamRefusal{res}
	}
	defer func() { _ = res.Body.Close() }()
	result, created = &unstructured.Unstructured{}, res.StatusCode == http.StatusCreated
	text, err := call.ClusterReply().ReadReply(ctx, res)
	if call.IsPastLimit(err) {
		return nil, false, err
	}
	if err != nil || decodeInTurn(ctx, text, result) != nil || result.GetKind() == "Status" && result.GetAPIVersion() == "v1" ||
		!created && w.info.Verb != "create" && result.GetResourceVersion() == "" {
		return nil, false, call.Unavailable("the write was not carried out: the answer of cluster %q to its dry run is not the object",
			w.gate.Policy.Target.Cluster)
	}
	return result, created, nil
}

func (w *write) judgeUpdate(ctx context.Context, result *unstructured.Unstructured) error {
	r := w.request(admission.Update)
	parent, scales := r, r.Subresource == "scale"
	parent.Subresource = ""
	if w.gate.Hooks.Selects(r) != admit.None {
		path := w.objectPath()
		if scales {
			path += "/scale"
		}
		old, err := w.readVersion(ctx, path, versionOf(result))
		if err == nil {
			err = w.validate(ctx, w.view(r, result, old))
		}
		if err != nil {
			return err
		}
	}
	if !scales || w.gate.Hooks.Selects(parent) == admit.None {
		return nil
	}
	old, err := w.readVersion(ctx, w.objectPath(), versionOf(result))
	if err != nil {
		return err
	}
	field, err := w.replicasField(ctx)
	if err != nil {
		return err
	}
	// A Scale leaves out zero.
	replicas, _, _ := unstructured.NestedInt64(result.Object, "spec", "replicas")
	scaled := old.DeepCopy()
	if unstructured.SetNestedField(scaled.Object, replicas, strings.Split(strings.TrimPrefix(field, "."), ".")...) != nil {
		return admit.Unjudged(ctx, r, w.interest, "the object has no place for its replicas")
	}
	return w.validate(ctx, w.view(parent, scaled, old))
}

// payload is a request's body.
type payload struct {
	body      []byte
	mediaType string
	// pinned is set if a conflict may be the gateway's doing.
	pinned bool
}

func (w *write) original() payload { return payload{body: w.body, mediaType: mediaTypeOf(w.out)} }

func (w *write) send(p payload, change func(*http.Request)) (*http.Response, error) {
	out := w.out.Clone(w.out.Context())
	out.Body, out.ContentLength, out.TransferEncoding, out.GetBody = nil, int64(len(p.body)), nil, nil
	if len(p.body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(p.body))
	}
	if p.pinned || p.mediaType != mediaTypeOf(w.out) {
		out.Header["Content-Type"] = []string{p.mediaType}
	}
	// The body is here already.
	out.Header.Del("Expect")
	if change != nil {
		change(out)
	}
	return w.gate.HandOff(w.verdict, out)
}
