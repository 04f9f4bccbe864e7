package client

import (
	"context"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

const passkeys = "passkeys"

// Passkeys is those of one user, or all that the caller may see.
func Passkeys(user string) Collection { return byField(passkeys, "spec.user", user) }

// DeletePasskey deletes one by its name.
func (c *Client) DeletePasskey(ctx context.Context, name string) error {
	return do(ctx, c.rest.Delete().Resource(passkeys).Name(name), nil)
}

// DeletePasskeysOf deletes all of a user's, and returns how many those were.
func (c *Client) DeletePasskeysOf(ctx context.Context, user string) (int, error) {
	found := &v1.PasskeyList{}
	if err := do(ctx, c.rest.Get().Resource(passkeys).Param("fieldSelector", Passkeys(user).selector), found); err != nil {
		return 0, err
	}
	for _, key := range found.Items {
		if err := c.DeletePasskey(ctx, key.Name); err != nil && !apierrors.IsNotFound(err) {
			return 0, err
		}
	}
	return len(found.Items), nil
}

// InviteToPasskey returns a code with which a user can enroll one.
func (c *Client) InviteToPasskey(ctx context.Context, user string) (*v1.PasskeyInvitation, error) {
	invitation := &v1.PasskeyInvitation{Spec: v1.PasskeyInvitationSpec{User: user}}
	return invitation, do(ctx, c.rest.Post().Resource("passkeyinvitations").Body(invitation), invitation)
}

// CheckCanVerify fails with the cause if no passkey can verify a credential.
func (c *Client) CheckCanVerify(ctx context.Context, credential string) error {
	asked := &v1.PasskeyChallenge{Spec: v1.PasskeyChallengeSpec{Credential: credential}}
	return do(ctx, c.rest.Post().Resource("passkeychallenges").Body(asked), nil)
}

// Self is the client's own user and credential.
type Self struct {
	User, Credential string
	// Touched changes with each touch of a passkey on the credential.
	Touched string
}

// Self asks the gateway who is calling.
func (c *Client) Self(ctx context.Context) (Self, error) {
	review, err := fetchJSON[authenticationv1.SelfSubjectReview](ctx,
		c.rest.Post().AbsPath("/apis", authenticationv1.GroupName, "v1/selfsubjectreviews").
			SetHeader("Content-Type", "application/json").Body([]byte("{}")))
	info := review.Status.UserInfo
	extra := func(key string) string { return strings.Join(info.Extra[key], "") }
	return Self{info.Username, extra(identity.CredentialExtra), extra(identity.TouchedExtra)}, err
}
