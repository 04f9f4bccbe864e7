package client

import (
	"context"
	"encoding/json"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const users = "users"

// Users is every user.
func Users() Collection { return Collection{resource: users} }

// AddUser creates a user.
func (c *Client) AddUser(ctx context.Context, name string, groups []string) error {
	user := &v1.User{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.UserSpec{Groups: groups}}
	return do(ctx, c.rest.Post().Resource(users).Body(user), nil)
}

// SetDisabled disables or enables a user.
func (c *Client) SetDisabled(ctx context.Context, name string, disabled bool) error {
	patch := fmt.Appendf(nil, `{"spec":{"disabled":%t}}`, disabled)
	return do(ctx, c.rest.Patch(types.MergePatchType).Resource(users).Name(name).Body(patch), nil)
}

// SetIdentity says who signs in as a user, or with nil that no one does.
func (c *Client) SetIdentity(ctx context.Context, name string, id *v1.Identity) error {
	value, _ := json.Marshal(id) // Strings cannot fail.
	patch := fmt.Appendf(nil, `{"spec":{"identity":%s}}`, value)
	return do(ctx, c.rest.Patch(types.MergePatchType).Resource(users).Name(name).Body(patch), nil)
}

// DeleteUser deletes a user, which ends every credential issued for it.
func (c *Client) DeleteUser(ctx context.Context, name string) error {
	return do(ctx, c.rest.Delete().Resource(users).Name(name), nil)
}
