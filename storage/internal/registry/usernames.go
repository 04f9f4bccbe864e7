package registry

import (
	"context"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation/field"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// A user's name may hold what an object's may not, such as "/". etcd and the API know a User by
// identity.ObjectName. Everywhere else in the gateway, a User's Name is the user name.

// WithUserName gives a User that has been read, if there is one, its user name.
func WithUserName(u *v1.User) *v1.User {
	if u != nil {
		u.Name = identity.UserName(u.Name)
	}
	return u
}

// Create also takes the user name for the object's.
func (u users) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	asked := as[*v1.User](obj).DeepCopy()
	asked.Name = identity.ObjectName(asked.Name)
	return u.Store.Create(ctx, asked, admit, options)
}

// issueFor is the right to issue a user's credentials.
func issueFor(userName string) right {
	return right{verb: "issue", resource: ownResource(UsersResource), name: identity.ObjectName(userName)}
}

func (r *Registry) validateUserName(u *v1.User) field.ErrorList {
	name := identity.UserName(u.Name)
	invalid := func(why string) field.ErrorList {
		return field.ErrorList{field.Invalid(field.NewPath("metadata", "name"), identity.Excerpt(name, 300), why)}
	}
	switch err := identity.CheckSystemName(name); {
	case err != nil:
		return invalid(err.Error())
	case name == identity.Admin:
		return invalid("is reserved for the way back in, and cannot be disabled; revoke a certificate with `gatehouse cert revoke`")
	case name == user.Anonymous:
		return invalid("is reserved for callers without a credential; refuse those with authentication.anonymous.enabled: false")
	case slices.Contains(systemGroups(), name):
		return invalid("is a group, and no user; shut a group out with a deny rule")
	case identity.IsSystem(name) && (!u.Spec.Disabled || u.Spec.Identity != nil || len(u.Spec.Groups) > 0):
		return invalid(`begins with "system:", which is reserved for Kubernetes; ` +
			"such a User can only be disabled, and deleting it lets the name in again")
	case identity.IsSystem(name) || name != u.Name || !fitsFormat1(name, 253):
		// The first release would not find or not disable this User, and would go on admitting the name.
		return r.needFormat2(field.NewPath("metadata", "name"), name, ". Until then, a deny rule can shut the name out")
	}
	return nil
}

func systemGroups() []string {
	return []string{
		user.SystemPrivilegedGroup, user.NodesGroup, user.AllAuthenticated, user.AllUnauthenticated, serviceaccount.AllServiceAccountsGroup,
	}
}
