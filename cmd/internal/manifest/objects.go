package manifest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/validate/content"
	apivalidation "k8s.io/apimachinery/pkg/api/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation/field"
	strictjson "sigs.k8s.io/json"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/shape"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

// header is what tells one sort of value from another.
type header struct {
	metav1.TypeMeta `json:",inline"`
	Items           json.RawMessage `json:"items"`
}

func (s *Set) mayBeLoaded(value []byte) bool {
	var h header
	return json.Unmarshal(value, &h) != nil || h.Kind == "" ||
		strings.HasSuffix(h.Kind, "List") || strings.HasPrefix(h.APIVersion, rbacv1.GroupName) ||
		s.options.AllKinds && strings.HasPrefix(h.APIVersion, v1.GroupName)
}

// readValue takes the apiVersion and the kind that the items of a typed list may leave out.
func (s *Set) readValue(place string, value []byte, apiVersion, kind string) {
	var h header
	if value[0] == '[' {
		h.Kind, h.Items = "List", value
	} else if value[0] != '{' {
		s.fault(place, "it is plain text, and no Kubernetes object")
		return
	} else if repeated, err := strictjson.UnmarshalStrict(value, &h, strictjson.DisallowDuplicateFields); err != nil || len(repeated) > 0 {
		s.fault(place, "apiVersion and kind must be text, and stand once")
		return
	}
	h.APIVersion, h.Kind = cmp.Or(h.APIVersion, apiVersion), cmp.Or(h.Kind, kind)
	group, version, _ := strings.Cut(h.APIVersion, "/")
	rbacKinds := namesIn(rbacv1.GroupName)
	isRBAC, isOwn := isOneOf(rbacKinds, h.Kind), isOneOf(namesIn(v1.GroupName), h.Kind)
	switch itemKind, isList := strings.CutSuffix(h.Kind, "List"); {
	case isList && (h.Items != nil || itemKind == "" || group == rbacv1.GroupName ||
		s.options.AllKinds && isOneOf(namesIn(v1.GroupName), itemKind)):
		if itemKind == "" {
			h.APIVersion = ""
		}
		s.readItems(place, h, itemKind)
	case h.Kind == "":
		s.fault(place, "kind: is missing")
	case h.APIVersion == "":
		s.fault(place, "apiVersion: is missing")
	case s.options.AllKinds && h.Items != nil:
		s.fault(place, "kind: is %q, and it has items; a list's kind must end in List", h.Kind)
	case s.options.AllKinds && (isOwn || !isRBAC && strings.HasPrefix(strings.ToLower(group), v1.GroupName)):
		s.readOwnKind(place, value, h)
	case group == rbacv1.GroupName && !slices.Contains(rbacKinds, h.Kind):
		s.fault(place, "kind: is %q; that API group has %s", h.Kind, strings.Join(rbacKinds, ", "))
	case group == rbacv1.GroupName && slices.Contains([]string{"v1", "v1beta1"}, version):
		s.readObject(place, value, KindOf(h.Kind))
	// Other groups have kinds of these names, but none of them begins like this.
	case isRBAC && (strings.HasPrefix(strings.ToLower(group), "rbac.auth") || group == "v1"):
		s.fault(place, "apiVersion: is %q; it must be %s, or v1beta1 of that", h.APIVersion, rbacv1.SchemeGroupVersion)
	case isRBAC || strings.HasPrefix(h.Kind, "ClusterRole") || strings.HasPrefix(h.Kind, "RoleBind"),
		s.options.AllKinds && resemblesOwnKind(h):
		s.skipInDoubt(place, h)
	default:
		s.Skipped[h.Kind]++
		if group == v1.GroupName {
			cure := map[bool]string{true: ", or give --all-kinds"}[isOwn]
			s.warn(place, "this %s is skipped; apply it with `kubectl --context gatehouse apply`%s", h.Kind, cure)
		}
	}
}

func (s *Set) readItems(place string, list header, kind string) {
	var items []json.RawMessage
	if list.Items == nil || json.Unmarshal(list.Items, &items) != nil {
		s.fault(place, "items: must be a list of objects")
	}
	for i, item := range items {
		if string(item) != "null" {
			s.readValue(fmt.Sprintf("%s, items[%d]", place, i), bytes.TrimSpace(item), list.APIVersion, kind)
		}
	}
}

// readObject decodes into the real type, which has only its own kind's fields.
func (s *Set) readObject(place string, value []byte, kind Kind) {
	if err := shape.OfJSON(value).Check(shape.ForOwnAPI(kind.Resource)); err != nil {
		s.fault(place, "this %s is past the gateway's limit on one object: %v", kind.Name, err)
		return
	}
	typed := kind.newObject()
	faults, err := strictjson.UnmarshalStrict(value, typed)
	place += fmt.Sprintf(", %s %q", kind.Name, typed.GetName())
	if mistyped := (*json.UnmarshalTypeError)(nil); errors.As(err, &mistyped) {
		err = fmt.Errorf("%s: must be %s", strings.TrimPrefix(mistyped.Field, "ObjectMeta."), textfile.Shape(mistyped.Type))
	}
	entry := &Entry{Place: place}
	if err == nil && !kind.IsRBAC() {
		value, err = json.Marshal(typed) // So that a spec has one spelling.
	}
	if err == nil {
		err = strictjson.UnmarshalCaseSensitivePreserveInts(value, &entry.Object)
	}
	if err != nil {
		s.fault(place, "%v", err)
		return
	}
	for _, fault := range faults {
		s.fault(place, "%v", fault)
	}
	s.warnOfEmptyNames(place, value)
	s.normalize(entry, kind)
	for _, fault := range entry.validate() {
		s.fault(place, "%v", fault)
	}
	s.add(entry)
}

// warnOfEmptyNames looks at the text, since decoding makes an empty list of names an absent one.
func (s *Set) warnOfEmptyNames(place string, value []byte) {
	var role struct {
		Rules []struct{ ResourceNames json.RawMessage }
	}
	_ = json.Unmarshal(value, &role) // It has been decoded before.
	for i, rule := range role.Rules {
		if names := string(bytes.Join(bytes.Fields(rule.ResourceNames), nil)); names == "null" || names == "[]" {
			s.warn(place, "rules[%d].resourceNames is empty, which means every name", i)
		}
	}
}

// normalize keeps only what a writer chooses, and fills in what may be left out.
func (s *Set) normalize(e *Entry, kind Kind) {
	if !kind.IsRBAC() && !kind.Namespaced && e.Namespace != "" {
		s.warn(e.Place, "metadata.namespace is left out, and limits nothing; spec.namespaces does")
	}
	e.TypeMeta = metav1.TypeMeta{APIVersion: kind.APIVersion(), Kind: kind.Name}
	e.ObjectMeta = metav1.ObjectMeta{
		Name:        e.Name,
		Namespace:   cmp.Or(e.Namespace, s.options.Namespace),
		Labels:      e.Labels,
		Annotations: e.Annotations,
	}
	if !kind.Namespaced {
		e.Namespace = ""
	}
	if e.AggregationRule != nil {
		if len(e.Rules) > 0 {
			s.warn(e.Place, "its rules are left out: those of an aggregated role are gathered")
		}
		e.Rules = nil
	}
	if !e.IsBinding() {
		return
	}
	rbaccheck.DefaultBinding(&e.RoleRef, e.Subjects)
	for i := range e.Subjects {
		// Bases for kustomize leave it to be filled in.
		if subject := &e.Subjects[i]; subject.Kind == rbacv1.ServiceAccountKind && subject.Namespace == "" && e.Namespace == "" {
			subject.Namespace = s.options.Namespace
			s.warn(e.Place, "subjects[%d] names no namespace, and is taken to be in %q", i, s.options.Namespace)
		}
	}
}

func (o *Object) validate() field.ErrorList {
	namespaced := o.Namespace != ""
	errs := apivalidation.ValidateObjectMeta(&o.ObjectMeta, namespaced,
		func(name string, _ bool) []string { return content.IsPathSegmentName(name) }, field.NewPath("metadata"))
	if !KindOf(o.Kind).IsRBAC() {
		return errs
	}
	if o.Name != "" {
		errs = append(errs, rbaccheck.Name(o.Name)...)
	}
	if o.IsBinding() {
		return append(errs, rbaccheck.Binding(o.RoleRef, o.Subjects, namespaced)...)
	}
	return slices.Concat(errs, rbaccheck.Rules(field.NewPath("rules"), o.Rules, namespaced), rbaccheck.Aggregation(o.AggregationRule))
}
