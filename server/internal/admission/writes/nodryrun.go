package writes

import (
	"context"
	"maps"
	"path"

	"k8s.io/apimachinery/pkg/api/validate/content"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"

	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// judgeAsSent is for a POST whose dry run would not show the object, or would mint a
// token. What is sent on is the object that was judged, so no parser can read it otherwise.
func (w *write) judgeAsSent(ctx context.Context) (payload, error) {
	object, err := w.original().decode()
	if err != nil {
		return payload{}, err
	}
	pinned := false
	if w.seen != nil {
		w.seen.after = object.DeepCopy()
	}
	if err := w.validate(ctx, w.view(w.request(admission.Create), object.DeepCopy(), nil)); err != nil {
		return payload{}, err
	}
	for _, also := range admit.SideEffects(w.verdict) {
		// Approvers must see what becomes of a pod, too.
		if w.gate.Hooks.Selects(also) == admit.None && (w.seen == nil || also.Group != "" || also.Resource != "pods") {
			continue
		}
		switch {
		case also.Operation == admission.Create:
			err = w.validate(ctx, w.view(also, object.DeepCopy(), nil))
		case also.Operation == admission.Delete:
			pinned, err = true, w.judgeEviction(ctx, also, object)
		case also.Group == "" && also.Resource == "pods":
			pinned, err = true, w.judgeBinding(ctx, also, object)
		default:
			err = admit.Unjudged(ctx, also, w.gate.Hooks.Selects(also),
				"admission judges its updates, and the gateway cannot see what a POST to this subresource would change")
		}
		if err != nil {
			return payload{}, err
		}
	}
	body, err := encode(object.Object)
	return payload{body: body, mediaType: runtime.ContentTypeJSON, pinned: pinned}, err
}

// judgeEviction judges an eviction as its pod's deletion, and pins it.
func (w *write) judgeEviction(ctx context.Context, r admit.Request, eviction *unstructured.Unstructured) error {
	options := &metav1.DeleteOptions{}
	if given, ok := eviction.Object["deleteOptions"].(map[string]any); ok &&
		runtime.DefaultUnstructuredConverter.FromUnstructured(given, options) != nil {
		return call.BadRequest("the eviction's deleteOptions cannot be read")
	}
	err := w.judgeDeletion(ctx, r, options, len(w.out.URL.Query()["dryRun"]) > 0)
	if err == nil {
		eviction.Object["deleteOptions"] = options
	}
	return err
}

// judgeBinding judges a binding as its pod's update, and pins it. An API server copies a
// binding's labels and annotations onto the pod.
func (w *write) judgeBinding(ctx context.Context, r admit.Request, binding *unstructured.Unstructured) error {
	name := binding.GetName()
	if name == "" || len(content.IsPathSegmentName(name)) > 0 || w.info.Name != "" && name != w.info.Name {
		return call.BadRequest("a binding needs its pod's name")
	}
	old, err := w.read(ctx, path.Join("/api/v1/namespaces", r.Namespace, "pods", name))
	if err != nil {
		return err
	}
	if own := versionOf(binding); own.uid != "" && own.uid != string(old.GetUID()) ||
		own.resourceVersion != "" && own.resourceVersion != old.GetResourceVersion() {
		return w.conflict("the preconditions of the binding do not hold: the pod has been modified or replaced")
	}
	merged := func(into, from map[string]string) map[string]string {
		if into == nil {
			return from
		}
		maps.Copy(into, from)
		return into
	}
	pod := old.DeepCopy()
	pod.SetLabels(merged(pod.GetLabels(), binding.GetLabels()))
	pod.SetAnnotations(merged(pod.GetAnnotations(), binding.GetAnnotations()))
	node, _, _ := unstructured.NestedString(binding.Object, "target", "name")
	if err := unstructured.SetNestedField(pod.Object, node, "spec", "nodeName"); err != nil {
		return err
	}
	if w.seen != nil {
		*w.seen = change{before: old, after: pod}
	}
	// Written back, so that nothing goes on that these readers passed over.
	binding.SetLabels(binding.GetLabels())
	binding.SetAnnotations(binding.GetAnnotations())
	binding.SetUID(old.GetUID())
	binding.SetResourceVersion(old.GetResourceVersion())
	return w.validate(ctx, w.view(r, pod, old))
}
