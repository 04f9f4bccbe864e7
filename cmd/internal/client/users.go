package client

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

const users = "users"

// Users is every user.
func Users() Collection { return Collection{resource: users} }

// AddUser creates a user.
func (c *Client) AddUser(ctx context.Context, name string, groups []string) error {
	user := &v1.User{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.UserSpec{Groups: groups}}
	return do(ctx, c.rest.Post().Resource(users).Body(user), nil)
}

// DisableUser shuts a name out. added says that it had no User, as with a service account or someone who has never signed in.
func (c *Client) DisableUser(ctx context.Context, name string) (added bool, _ error) {
	const patch = `{"disabled":true}`
	if err := c.patchUser(ctx, name, patch); !apierrors.IsNotFound(err) {
		return false, err
	}
	user := &v1.User{Spec: v1.UserSpec{Disabled: true}}
	user.Name, user.Annotations = name, map[string]string{identity.PlaceholderAnnotation: "true"}
	err := do(ctx, c.rest.Post().Resource(users).Body(user), nil)
	if apierrors.IsAlreadyExists(err) {
		return false, c.patchUser(ctx, name, patch) // They have just signed in.
	}
	return true, err
}

// EnableUser undoes DisableUser. It deletes a User that only shut its name out, which would stand in the way of a first sign-on.
func (c *Client) EnableUser(ctx context.Context, name string) error {
	var user v1.User
	// Whoever may patch a user and not read it can still enable it.
	_ = do(ctx, c.rest.Get().Resource(users).Name(identity.ObjectName(name)), &user)
	placeholder := user.Annotations[identity.PlaceholderAnnotation] != "" && user.Spec.Disabled &&
		user.Spec.Identity == nil && len(user.Spec.Groups) == 0
	if !placeholder && !identity.IsSystem(name) {
		return c.patchUser(ctx, name, `{"disabled":false}`)
	}
	// The gateway would warn that the name is let in again, which is what was asked for.
	return do(ctx, c.rest.Delete().Resource(users).Name(identity.ObjectName(name)).WarningHandler(rest.NoWarnings{}), nil)
}

// SetIdentity says who signs in as a user, or with nil that no one does.
func (c *Client) SetIdentity(ctx context.Context, name string, id *v1.Identity) error {
	value, _ := json.Marshal(id) // Strings cannot fail.
	return c.patchUser(ctx, name, fmt.Sprintf(`{"identity":%s}`, value))
}

func (c *Client) patchUser(ctx context.Context, name, spec string) error {
	patch := []byte(`{"spec":` + spec + "}")
	return do(ctx, c.rest.Patch(types.MergePatchType).Resource(users).Name(identity.ObjectName(name)).Body(patch), nil)
}

// DeleteUser deletes a user, which ends every credential issued for it.
func (c *Client) DeleteUser(ctx context.Context, name string) error {
	return do(ctx, c.rest.Delete().Resource(users).Name(identity.ObjectName(name)), nil)
}
