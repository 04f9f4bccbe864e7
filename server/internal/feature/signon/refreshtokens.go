package signon

import (
	"context"
	"encoding/json"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity/claims"
)

// session is what a refresh needs of a sign-on. It is stored sealed.
type session struct {
	// Identity tells one from before a user was linked anew.
	Identity v1.Identity `json:"identity"`
	// Token is the refresh token, and Scope what was granted with it.
	Token string `json:"token"`
	Scope string `json:"scope,omitempty"`
	// SignOn holds the claims about the sign-on itself. Rules may read them, and userinfo never has them.
	SignOn claims.Set `json:"signOn,omitempty"`
	// NeedsUserInfo and MissingGroupClaims are the person's, as of the last confirmation.
	NeedsUserInfo      bool     `json:"needsUserInfo,omitempty"`
	MissingGroupClaims []string `json:"missingGroupClaims,omitempty"`
	// GroupsAtRefusal outlasts a refusal, with which the token and the user's status go.
	GroupsAtRefusal []string `json:"groupsAtRefusal,omitempty"`
}

func newSession(who *person, a answer) session {
	s := session{Identity: who.identity, Token: a.refreshToken, Scope: a.scope, SignOn: claims.Set{}}
	for _, name := range []string{"acr", "amr", "auth_time", "azp", "tid"} {
		if who.idToken.Has(name) {
			s.SignOn[name] = who.idToken[name]
		}
	}
	s.follow(who)
	return s
}

// follow notes where the claims have come from, and reports whether that has changed.
func (s *session) follow(who *person) (changed bool) {
	changed = s.NeedsUserInfo != who.needsUserInfo || !slices.Equal(s.MissingGroupClaims, who.missingGroupClaims)
	s.NeedsUserInfo, s.MissingGroupClaims = who.needsUserInfo, who.missingGroupClaims
	return changed
}

// saveSession tries until the context ends, since the refresh token cannot be had again.
func (c *Confirmer) saveSession(ctx context.Context, u *v1.User, s session) error {
	secret, _ := json.Marshal(s) // Strings and parsed claims cannot fail.
	return wait.PollUntilContextCancel(ctx, time.Second, true, func(ctx context.Context) (bool, error) {
		return c.vault.KeepRefreshToken(ctx, u.UID, secret) == nil, nil
	})
}

// loadSession has no token if there is none of the user's present identity.
func (c *Confirmer) loadSession(ctx context.Context, u *v1.User) (s session, otherKey bool, _ error) {
	secret, otherKey, err := c.vault.RefreshToken(ctx, u.UID)
	if err != nil || otherKey || json.Unmarshal(secret, &s) != nil || s.Identity != *u.Spec.Identity {
		return session{}, otherKey, err
	}
	return s, false, nil
}
