package signon

import (
	"context"
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// storedRefreshToken is a refresh token as it is sealed. The identity tells one from before a user was linked anew.
type storedRefreshToken struct {
	Identity v1.Identity `json:"identity"`
	Token    string      `json:"token"`
}

// saveRefreshToken tries until the context ends, since the token cannot be had again.
func (c *Confirmer) saveRefreshToken(ctx context.Context, u *v1.User, token string) error {
	secret, _ := json.Marshal(storedRefreshToken{*u.Spec.Identity, token}) // Strings cannot fail.
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		return c.vault.KeepRefreshToken(ctx, u.UID, secret) == nil, nil
	})
}

// loadRefreshToken is empty if there is none of the user's present identity.
func (c *Confirmer) loadRefreshToken(ctx context.Context, u *v1.User) (token string, otherKey bool, _ error) {
	secret, otherKey, err := c.vault.RefreshToken(ctx, u.UID)
	if err != nil || otherKey {
		return "", otherKey, err
	}
	var k storedRefreshToken
	if json.Unmarshal(secret, &k) != nil || k.Identity != *u.Spec.Identity {
		return "", false, nil
	}
	return k.Token, false, nil
}
