package policies

import (
	"encoding/json"

	admissionv1 "k8s.io/api/admission/v1"
	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/admission"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
)

// tree is decoded JSON, whose shape only the cluster knows.
type tree = map[string]any

// input is a write as expressions and webhooks see it.
type input struct {
	cluster                    string
	request                    admissionv1.AdmissionRequest
	object, oldObject, options tree
}

func newInput(r admit.Request, a admission.Attributes) (*input, error) {
	kind, resource := metav1.GroupVersionKind(a.GetKind()), metav1.GroupVersionResource(a.GetResource())
	in := &input{cluster: r.Cluster, request: admissionv1.AdmissionRequest{
		Kind:               kind,
		Resource:           resource,
		SubResource:        r.Subresource,
		RequestKind:        &kind,
		RequestResource:    &resource,
		RequestSubResource: r.Subresource,
		Name:               admit.NameOf(a),
		Namespace:          a.GetNamespace(),
		Operation:          admissionv1.Operation(r.Operation),
		UserInfo:           identity.UserInfo(r.Caller.User), DryRun: new(a.IsDryRun()),
	}}
	if original := r.Caller.Impersonator; original != nil {
		if in.request.UserInfo.Extra == nil {
			in.request.UserInfo.Extra = map[string]authenticationv1.ExtraValue{}
		}
		in.request.UserInfo.Extra[identity.OriginalUserExtra] = []string{original.Name}
	}
	var err error
	if in.object, err = toTree(a.GetObject(), a.GetKind()); err != nil {
		return nil, err
	}
	if in.oldObject, err = toTree(a.GetOldObject(), a.GetKind()); err != nil {
		return nil, err
	}
	in.options, err = toTree(a.GetOperationOptions(), metav1.SchemeGroupVersion.WithKind(optionsKind(r.Operation)))
	return in, err
}

func optionsKind(operation admission.Operation) string {
	return map[admission.Operation]string{
		admission.Create: "CreateOptions",
		admission.Update: "UpdateOptions",
		admission.Delete: "DeleteOptions",
	}[operation]
}

// toTree names the kind too, which the own API's objects have lost in decoding.
func toTree(object runtime.Object, kind schema.GroupVersionKind) (tree, error) {
	if object == nil {
		return nil, nil
	}
	if plain, ok := object.(runtime.Unstructured); ok {
		return plain.UnstructuredContent(), nil
	}
	converted, err := runtime.DefaultUnstructuredConverter.ToUnstructured(object)
	if err == nil {
		converted["apiVersion"], converted["kind"] = kind.ToAPIVersionAndKind()
	}
	return converted, err
}

// review returns the request with its objects.
func (in *input) review() (*admissionv1.AdmissionRequest, error) {
	request := in.request
	for into, from := range map[*runtime.RawExtension]tree{
		&request.Object:    in.object,
		&request.OldObject: in.oldObject,
		&request.Options:   in.options,
	} {
		var err error
		if into.Raw, err = json.Marshal(from); err != nil {
			return nil, err
		}
	}
	return &request, nil
}

// variables leaves no field out, so that an expression needs no has() for an empty one.
func (in *input) variables() tree {
	r := &in.request
	extra := tree{}
	for key, values := range r.UserInfo.Extra {
		extra[key] = []string(values)
	}
	u := tree{"username": r.UserInfo.Username, "uid": r.UserInfo.UID, "groups": append([]string{}, r.UserInfo.Groups...), "extra": extra}
	return tree{"object": orNull(in.object), "oldObject": orNull(in.oldObject), "user": u, "request": tree{
		"cluster": in.cluster, "operation": string(r.Operation), "name": r.Name, "namespace": r.Namespace, "subResource": r.SubResource,
		"kind":     tree{"group": r.Kind.Group, "version": r.Kind.Version, "kind": r.Kind.Kind},
		"resource": tree{"group": r.Resource.Group, "version": r.Resource.Version, "resource": r.Resource.Resource},
		"userInfo": u, "dryRun": *r.DryRun, "options": orNull(in.options),
	}}
}

// orNull keeps CEL from taking a nil map for an empty object.
func orNull(t tree) any {
	if t == nil {
		return nil
	}
	return t
}
