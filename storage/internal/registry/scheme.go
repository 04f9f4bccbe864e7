package registry

import (
	"errors"
	"fmt"
	"reflect"

	authenticationv1 "k8s.io/api/authentication/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/rbaccheck"
)

func newScheme() (*runtime.Scheme, error) {
	scheme := runtime.NewScheme()
	err := errors.Join(v1.AddToScheme(scheme), rbacv1.AddToScheme(scheme), authenticationv1.AddToScheme(scheme))
	if err != nil {
		return nil, err
	}
	metaPackage := reflect.TypeFor[metav1.Status]().PkgPath()
	for _, version := range []schema.GroupVersion{v1.GroupVersion(), rbacv1.SchemeGroupVersion, authenticationv1.SchemeGroupVersion} {
		// The library converts everything through an internal version. With one
		// served version, the same types do for both.
		internal := schema.GroupVersion{Group: version.Group, Version: runtime.APIVersionInternal}
		for _, known := range scheme.KnownTypes(version) {
			if object, ok := reflect.New(known).Interface().(runtime.Object); ok && known.PkgPath() != metaPackage {
				scheme.AddKnownTypes(internal, object)
			}
		}
		if err := scheme.SetVersionPriority(version); err != nil {
			return nil, err
		}
	}
	unversioned := schema.GroupVersion{Version: "v1"}
	metav1.AddToGroupVersion(scheme, unversioned)
	scheme.AddUnversionedTypes(unversioned,
		&metav1.Status{}, &metav1.APIVersions{}, &metav1.APIGroupList{}, &metav1.APIGroup{}, &metav1.APIResourceList{})

	addDefaults(scheme, &rbacv1.RoleBinding{}, func(b *rbacv1.RoleBinding) { rbaccheck.DefaultBinding(&b.RoleRef, b.Subjects) })
	addDefaults(scheme, &rbacv1.ClusterRoleBinding{}, func(b *rbacv1.ClusterRoleBinding) {
		rbaccheck.DefaultBinding(&b.RoleRef, b.Subjects)
	})
	addDefaults(scheme, &v1.DenyRule{}, defaultDenyRule)
	addDefaults(scheme, &v1.GrantPolicy{}, defaultGrantPolicy)
	addDefaults(scheme, &v1.AdmissionPolicy{}, defaultAdmissionPolicy)
	addDefaults(scheme, &v1.FleetBinding{}, func(b *v1.FleetBinding) { rbaccheck.DefaultBinding(&rbacv1.RoleRef{}, b.Spec.Subjects) })
	return scheme, errors.Join(
		selectableBy(scheme, "AccessToken", userField), selectableBy(scheme, "SSHKey", userField),
		selectableBy(scheme, "Certificate", certificateUserField), selectableBy(scheme, "Session", "status.user"),
		selectableBy(scheme, "Approval", userField), selectableBy(scheme, "Passkey", userField),
		selectableBy(scheme, "Grant", userField), selectableBy(scheme, "Recording", "status.session.user"))
}

func selectableBy(scheme *runtime.Scheme, kind, field string) error {
	return scheme.AddFieldLabelConversionFunc(v1.GroupVersion().WithKind(kind), func(label, value string) (string, string, error) {
		if label != "metadata.name" && label != field {
			return "", "", fmt.Errorf("the kind %s can be selected by metadata.name and %s, not by %q", kind, field, label)
		}
		return label, value, nil
	})
}

func addDefaults[T runtime.Object](scheme *runtime.Scheme, example T, apply func(T)) {
	scheme.AddTypeDefaultingFunc(example, func(object any) { apply(as[T](object)) })
}

// as narrows an object that the library hands back. Each store holds one type, so
// anything else is a fault in this package.
func as[T runtime.Object](object any) T {
	typed, ok := object.(T)
	if !ok {
		panic(fmt.Sprintf("registry: got %T, want %T", object, typed))
	}
	return typed
}
