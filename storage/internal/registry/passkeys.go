package registry

import (
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// passkeyKind only stores. The server puts its own resource in front of this one.
func (r *Registry) passkeyKind() kind[*v1.Passkey] {
	return kind[*v1.Passkey]{
		name:      v1.GroupVersion().WithKind("Passkey").GroupKind(),
		resource:  PasskeysResource,
		newObject: func() *v1.Passkey { return &v1.Passkey{} },
		newList:   func() runtime.Object { return &v1.PasskeyList{} },
		validate: func(k, _ *v1.Passkey) field.ErrorList {
			return append(r.needFormat2(field.NewPath("kind"), "Passkey", ""),
				r.validateDisplayText(field.NewPath("spec", "description"), k.Spec.Description)...)
		},
		attributes: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			k := as[*v1.Passkey](obj)
			return k.Labels, fields.Set{"metadata.name": k.Name, userField: k.Spec.User}, nil
		},
		table: table[*v1.Passkey]{
			{name: "User", description: "Whose it is.", cell: func(k *v1.Passkey) string { return k.Spec.User }},
			{name: "Description", description: "Which it is.", cell: func(k *v1.Passkey) string { return listCell(k.Spec.Description) }},
			{name: "Last Used", description: "How long ago it was touched.", cell: func(k *v1.Passkey) string {
				return ago(k.Status.LastUsedAt)
			}},
			{name: "Host", description: "The console's, under which it works.", wide: true, cell: func(k *v1.Passkey) string {
				return k.Status.Host
			}},
		},
	}
}
