package console

import (
	"crypto/rand"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// keyHeader carries the session's key, which is the signature of its cookie. A page that has none sends any text.
const keyHeader = "Gatehouse-Console-Key"

func setCookie(w http.ResponseWriter, secret string, seconds int) {
	http.SetCookie(w, &http.Cookie{
		Name:     call.ConsoleCookie,
		Value:    secret,
		Path:     "/",
		MaxAge:   seconds,
		Secure:   true,
		HttpOnly: true,
		SameSite: http.SameSiteStrictMode,
	})
}

// sessionOf returns a request's session and its secret, or a refusal.
func (c *Console) sessionOf(r *http.Request) (*record, string, error) {
	// Another port may have added one of the same name.
	for _, cookie := range r.CookiesNamed(call.ConsoleCookie) {
		if value, err := c.records.get(r.Context(), session, cookie.Value, r.Header.Get(keyHeader)); value != nil || err != nil {
			return value, cookie.Value, err
		}
	}
	return nil, "", apierrors.NewUnauthorized("you are not signed in, or your session has ended")
}

// beginSession takes the place of any session that the browser had.
func (s site) beginSession(w http.ResponseWriter, r *http.Request, value *record) error {
	// The credential may have been revoked since the link was made.
	if _, err := s.template(r, value); err != nil {
		return err
	}
	if old, secret, err := s.sessionOf(r); err == nil {
		// The new session would die with a login that it descends from.
		ancestors := slices.Concat(value.Credential.DerivedFrom, value.Credential.Aliases)
		old.OwnsLogin = old.OwnsLogin && !slices.Contains(ancestors, old.caller().Credential.ID())
		if _, err := s.endSession(r, old, secret); err != nil {
			return err
		}
	}
	value.setExpiry(s.options.SessionTTL)
	secret := rand.Text()
	if err := s.records.put(r.Context(), session, secret, value); err != nil {
		return err
	}
	setCookie(w, secret, int(time.Until(value.Expires)/time.Second)+1)
	writeJSON(w, http.StatusCreated, map[string]string{"key": s.records.sign(session, secret)})
	return nil
}

// endSession ends a session even if its login cannot be ended now, and then returns a warning.
func (s site) endSession(r *http.Request, value *record, secret string) (warning string, _ error) {
	if value.OwnsLogin {
		_, err := s.fetch(r, chainRequest{method: http.MethodPost, path: routes.OwnAPI + routes.Logout, as: value})
		if err != nil && !apierrors.IsUnauthorized(err) {
			warning = "you are signed out, but tokens that you made here may still work until their login is revoked: " + err.Error()
		}
	}
	return warning, s.records.end(r.Context(), session, secret)
}

func (s site) signOut(w http.ResponseWriter, r *http.Request) error {
	var warning string
	value, secret, err := s.sessionOf(r)
	if err == nil {
		warning, err = s.endSession(r, value, secret)
	}
	if err != nil && !apierrors.IsUnauthorized(err) {
		return err
	}
	setCookie(w, "", -1)
	writeJSON(w, http.StatusOK, map[string]string{"warning": warning})
	return nil
}

// sessionInfo is what a page needs to know before it shows anything.
type sessionInfo struct {
	Gateway  string `json:"gateway"`
	Provider bool   `json:"provider"`
	// Ended says why a session that the browser still has is of no use now.
	Ended string `json:"ended,omitempty"`
	// Temporary is set if that is only a rate limit or an outage, so the page should ask again.
	Temporary bool `json:"temporary,omitempty"`

	// The rest is set for those who are signed in.
	User     string   `json:"user,omitempty"`
	Clusters []string `json:"clusters,omitempty"`
	// OwnsTokens is set if the user can have tokens, and OwnsLogin if signing out revokes those made here.
	OwnsTokens bool      `json:"ownsTokens,omitempty"`
	OwnsLogin  bool      `json:"ownsLogin,omitempty"`
	ExpiresAt  time.Time `json:"expiresAt,omitzero"`
	// Credentials is the IDs of the session's credential and of those that it ends with.
	Credentials     []string         `json:"credentials,omitempty"`
	Rights          map[string]reach `json:"rights,omitzero"`
	MaxTokenSeconds int64            `json:"maxTokenSeconds,omitempty"`
}

func (s site) describeSession(w http.ResponseWriter, r *http.Request) error {
	answer := sessionInfo{Gateway: s.options.Gateway, Provider: s.options.Provider()}
	value, _, err := s.sessionOf(r)
	if err == nil {
		err = s.describeUser(r, value, &answer)
	}
	var refusal *apierrors.StatusError
	switch {
	case err == nil:
	case value != nil && errors.As(err, &refusal):
		// Whatever the refusal, so that it cannot keep this browser from following another link.
		answer.Ended = err.Error()
		answer.Temporary = apierrors.IsTooManyRequests(err) || refusal.Status().Code >= http.StatusInternalServerError
	case !apierrors.IsUnauthorized(err):
		return err
	}
	writeJSON(w, http.StatusOK, answer)
	return nil
}

func (s site) template(r *http.Request, as *record) ([]byte, error) {
	return s.fetch(r, chainRequest{method: http.MethodGet, path: routes.OwnAPI + routes.Kubeconfig, as: as})
}

// describeUser goes by the caller whom the chain has just authenticated, with the groups that they have now.
func (s site) describeUser(r *http.Request, as *record, info *sessionInfo) error {
	var checked *call.Call
	template, err := s.fetch(r, chainRequest{
		method: http.MethodGet, path: routes.OwnAPI + routes.Kubeconfig, as: as, entered: func(c *call.Call) { checked = c },
	})
	if err != nil {
		return err
	}
	if info.Clusters, err = clustersIn(template, as.Credential.Clusters); err != nil {
		return err
	}
	if info.Rights, err = s.rightsOf(r.Context(), checked.Caller()); err != nil {
		return err
	}
	info.User, info.ExpiresAt, info.MaxTokenSeconds = as.User.Name, as.Expires, int64(s.options.MaxTokenTTL.Seconds())
	info.OwnsTokens, info.OwnsLogin = as.Credential.UserUID != "", as.OwnsLogin
	info.Credentials = slices.Concat([]string{as.caller().Credential.ID()}, as.Credential.Aliases, as.Credential.DerivedFrom)
	return nil
}

// clustersIn lists the clusters of a kubeconfig, with the current one first. If only is not empty, it leaves out all others.
func clustersIn(template []byte, only []string) ([]string, error) {
	config, err := clientcmd.Load(template)
	if err != nil {
		return nil, err
	}
	delete(config.Contexts, config.CurrentContext)
	names := append([]string{config.CurrentContext}, slices.Sorted(maps.Keys(config.Contexts))...)
	return slices.DeleteFunc(names, func(name string) bool {
		return name == routes.OwnAPIName || len(only) > 0 && !slices.Contains(only, name)
	}), nil
}
