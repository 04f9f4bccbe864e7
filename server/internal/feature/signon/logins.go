package signon

import (
	"context"
	"net/http"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

func (s *Service) renew(ctx context.Context, c *call.Call, in loginapi.Login) (loginapi.Issued, error) {
	caller, err := s.Authenticator.AuthenticateLogin(ctx, in.Secret, c.Client())
	if err != nil {
		return loginapi.Issued{}, err
	}
	c.Access.Caller = caller
	if err := c.Prove(caller.User); err != nil {
		return loginapi.Issued{}, err
	}
	life := s.settings().Login.TokenTTL.Duration()
	if bySSH := caller.Credential.Series == ""; bySSH {
		life = min(life, s.settings().Authentication.SSHLoginTTL.Duration())
	}
	token, err := s.Store.Logins().Renew(ctx, caller, life)
	if err != nil {
		return loginapi.Issued{}, storeError(err)
	}
	out := s.issued(token, caller.User)
	out.LoginExpiresAt = caller.Credential.Expires.UTC()
	return out, nil
}

func (s *Service) issued(token *v1.AccessToken, holder *user.DefaultInfo) loginapi.Issued {
	return loginapi.Issued{
		CA: string(s.CA()),
		Groups: slices.DeleteFunc(append([]string{}, holder.Groups...),
			func(group string) bool { return group == user.AllAuthenticated }),
		Token:     token.Status.Token,
		User:      token.Spec.User,
		Clusters:  token.Spec.Clusters,
		IssuedAt:  time.Now().UTC(),
		ExpiresAt: token.Status.ExpiresAt.UTC(),
	}
}

// end takes the secret alone, so that it works whatever has become of the user or the provider.
func (s *Service) end(ctx context.Context, c *call.Call, in loginapi.Login) (metav1.Status, error) {
	name, ok := identity.TokenName(in.Secret)
	if !ok {
		return metav1.Status{}, call.BadRequest("loginSecret is malformed")
	}
	if err := s.limits[loginapi.EndPath].admit(c.Client()); err != nil {
		return metav1.Status{}, err
	}
	switch login, err := s.Store.Token(ctx, name); {
	case err != nil || login == nil:
		return ended(), storeError(err)
	case !login.Spec.Login:
		return metav1.Status{}, call.BadRequest("that is a token and no login; `gatehouse token revoke` revokes it")
	default:
		c.Access.Caller = holderOf(login)
		if err := c.Prove(c.Access.Caller.User); err != nil {
			return metav1.Status{}, err
		}
		return ended(), storeError(s.Store.Logins().End(ctx, name))
	}
}

func (s *Service) logout(c *call.Call) error {
	if !c.Caller().Credential.Login {
		return call.BadRequest("the credential of user %q is not a login's, so there is none to end", c.Caller().Real().Name)
	}
	if err := s.Store.Logins().End(c.Context(), c.Caller().Credential.Name); err != nil {
		return storeError(err)
	}
	return reply(c, ended())
}

func ended() metav1.Status {
	return metav1.Status{
		TypeMeta: metav1.TypeMeta{Kind: "Status", APIVersion: "v1"},
		Status:   metav1.StatusSuccess,
		Code:     http.StatusOK,
		Message:  "the login has ended",
	}
}

// holderOf is whom the audit log names for a public route. It authorizes nothing.
func holderOf(token *v1.AccessToken) *identity.Caller {
	return &identity.Caller{
		User:       &user.DefaultInfo{Name: token.Spec.User, UID: string(token.Status.UserUID)},
		Credential: identity.Credential{Kind: identity.Token, Name: token.Name},
	}
}
