package writes

import (
	"context"
	"encoding/json"

	metascheme "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/admission"
	strictjson "sigs.k8s.io/json"

	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

func (w *write) judgeDelete(ctx context.Context) (payload, error) {
	options, err := w.deleteOptions()
	if err != nil {
		return payload{}, err
	}
	if err := w.judgeDeletion(ctx, w.request(admission.Delete), options, false); err != nil {
		return payload{}, err
	}
	options.TypeMeta = metav1.TypeMeta{APIVersion: metav1.SchemeGroupVersion.String(), Kind: "DeleteOptions"}
	body, err := json.Marshal(options)
	return payload{body: body, mediaType: runtime.ContentTypeJSON, pinned: true}, err
}

// deleteOptions reads them as an API server does: from the body if there is one, and only
// otherwise from the query. They go on in the body, so a dry run by query stays one.
func (w *write) deleteOptions() (*metav1.DeleteOptions, error) {
	options, p := &metav1.DeleteOptions{}, w.original()
	if len(p.body) == 0 {
		if err := metascheme.ParameterCodec.DecodeParameters(w.out.URL.Query(), metav1.SchemeGroupVersion, options); err != nil {
			return nil, call.BadRequest("the query holds no valid DeleteOptions: %v", err)
		}
		return options, nil
	}
	if err := checkFormat(w.out); err != nil {
		return nil, err
	}
	if p.mediaType == runtime.ContentTypeProtobuf {
		envelope, err := unwrap(p.body)
		if err != nil || envelope.Kind != "" && envelope.Kind != "DeleteOptions" || options.Unmarshal(envelope.Raw) != nil {
			return nil, call.BadRequest("the body is no DeleteOptions in protobuf")
		}
		return options, nil
	}
	text, err := p.json()
	if err != nil {
		return nil, err
	}
	if strictjson.UnmarshalCaseSensitivePreserveInts(text, options) != nil || options.Kind != "" && options.Kind != "DeleteOptions" {
		return nil, call.BadRequest("the body is no DeleteOptions")
	}
	return options, nil
}

// judgeDeletion judges the stored object, and makes it the options' precondition.
func (w *write) judgeDeletion(ctx context.Context, r admit.Request, options *metav1.DeleteOptions, dryRun bool) error {
	old, err := w.read(ctx, w.objectPath())
	if err != nil {
		return err
	}
	uid, resourceVersion := old.GetUID(), old.GetResourceVersion()
	if own := options.Preconditions; own != nil &&
		(own.UID != nil && *own.UID != uid || own.ResourceVersion != nil && *own.ResourceVersion != resourceVersion) {
		return w.conflict("the preconditions of the deletion do not hold: the object has been modified or replaced")
	}
	if w.seen != nil {
		*w.seen = change{before: old, deletion: options.DeepCopy()}
	}
	err = w.validate(ctx, view{Request: r, old: old, options: options.DeepCopy(), dryRun: dryRun || len(options.DryRun) > 0})
	options.Preconditions = &metav1.Preconditions{UID: &uid, ResourceVersion: &resourceVersion}
	return err
}
