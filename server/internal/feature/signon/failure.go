package signon

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"

	"golang.org/x/oauth2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// failure is why a sign-on or a confirmation did not succeed. It holds no secret.
type failure struct {
	// StatusError tells the user what to do. It is 401 for a verdict on them, and 503 for whatever says nothing of them.
	*apierrors.StatusError
	// user is who it was, as far as that is known. cause and cure are for the operator.
	user, cause, cure string
	// code is the provider's error code, if it gave one.
	code string
	// mayBeVerdict marks an error that the provider gave, and that it might give for this user alone.
	mayBeVerdict bool

	logged sync.Once
}

func (f *failure) Unwrap() error { return f.StatusError }

// log writes the operator's one line, however many requests share the failure.
func (f *failure) log(log *slog.Logger, what string) {
	f.logged.Do(func() { log.Warn(what, "user", cmp.Or(f.user, "not known yet"), "error", f.cause, "cure", f.cure) })
}

// failureOf gives any refusal a user. One that is no failure yet names its own cure.
func failureOf(err error, user string) *failure {
	if f, ok := errors.AsType[*failure](err); ok {
		if f.user == "" && user != "" {
			return &failure{StatusError: f.StatusError, user: user, cause: f.cause, cure: f.cure, mayBeVerdict: f.mayBeVerdict}
		}
		return f
	}
	status, ok := errors.AsType[*apierrors.StatusError](err)
	if !ok {
		status = apierrors.NewInternalError(err)
	}
	return &failure{StatusError: status, user: user, cause: err.Error(), cure: "as the error says"}
}

const (
	askAdministrator = "ask an administrator; the gateway's log says how to fix it"

	cureOutage = "check that the provider is well, login.provider.issuer and caFile, and the way there from the gateway"
	cureClient = "check login.provider.clientID and clientSecretFile against the client's registration"
)

// refusal is a verdict on a user, of which they may know the cause.
func refusal(cause, cure string) *failure {
	return &failure{StatusError: apierrors.NewUnauthorized(cause + "; " + askAdministrator), cause: cause, cure: cure}
}

// outage says nothing of the user, and tells them nothing of the cause.
func (p *provider) outage(cause, cure string) *failure {
	return &failure{cause: cause, cure: cure, StatusError: apierrors.NewServiceUnavailable(fmt.Sprintf(
		"the provider %s is out of reach, or does not work with the gateway's settings; try again, and if it lasts %s",
		p.settings.Issuer, askAdministrator))}
}

// cureFor names the setting behind one of OAuth's error codes.
func cureFor(code string) string {
	switch code {
	case "invalid_client":
		return cureClient
	case "invalid_scope":
		return "set login.provider.scopes to those that the client may ask for, or set login.provider.type"
	case "unauthorized_client", "unsupported_grant_type":
		return "allow the client this grant type at the provider; " + cureClient
	case "access_denied":
		return "if the user did not decline, assign them to the application at the provider"
	case "invalid_request", "redirect_uri_mismatch":
		return "check login.provider.parameters, and that the provider knows each of login.provider.redirectURIs"
	case "", "server_error", "temporarily_unavailable":
		return cureOutage
	}
	return "none is needed if the user can sign in again; otherwise look at their account at the provider"
}

// pending is the device flow's "not yet".
type pending string

func (p pending) Error() string { return string(p) }

// explain tells the provider's word on a user from its own trouble, and from a fault in the gateway's
// registration. A refresh must end nobody's logins by mistake, so there only known verdicts count.
func (p *provider) explain(err error, refresh bool, secrets ...string) error {
	reply, answered := errors.AsType[*oauth2.RetrieveError](err)
	if !answered {
		return p.outage(err.Error(), cureOutage)
	}
	status, code := reply.Response.StatusCode, reply.ErrorCode
	if code == loginapi.AuthorizationPending || code == loginapi.SlowDown {
		return pending(code)
	}
	// Not the error's own text, which may hold the whole body.
	said := providersWords(code, reply.ErrorDescription, secrets...)
	f := p.outage(fmt.Sprintf("it answered %d %q", status, said), cureFor(code))
	switch {
	case status == http.StatusTooManyRequests || status > http.StatusInternalServerError:
		f.cure = cureOutage
	case status == http.StatusInternalServerError:
		f.cure, f.mayBeVerdict = cureOutage+"; Dex answers so for a user who has been removed, too", true
	case p.isVerdict(reply), !refresh && status != http.StatusUnauthorized && !blamesClient(code):
		f.StatusError = p.refusedBy(said)
	case status == http.StatusUnauthorized:
		f.cure, f.mayBeVerdict = cureClient, true // Auth0 calls a wrong secret access_denied.
	default:
		f.mayBeVerdict = true
	}
	f.code = code
	return f
}

func (p *provider) refusedBy(said string) *apierrors.StatusError {
	return apierrors.NewUnauthorized(fmt.Sprintf("the provider %s refused: %q; sign in again, and if that fails %s",
		p.settings.Issuer, said, askAdministrator))
}

func providersWords(code, description string, secrets ...string) string {
	said := strings.TrimSuffix(code+": "+description, ": ")
	for _, secret := range secrets {
		if secret != "" {
			said = strings.ReplaceAll(said, secret, "[redacted]")
		}
	}
	return identity.Excerpt(said, 300)
}

func (p *provider) isVerdict(reply *oauth2.RetrieveError) bool {
	switch code := reply.ErrorCode; code {
	case "invalid_grant", "interaction_required", "login_required", "consent_required":
		return true
	default:
		// Dex's dead token, which it words so whatever type the gateway takes it for.
		namesToken := code == "invalid_request" && strings.HasPrefix(reply.ErrorDescription, "Refresh token ")
		return reply.Response.StatusCode == http.StatusBadRequest && (namesToken || p.settings.RefusesTokenWith(code))
	}
}

func blamesClient(code string) bool {
	return slices.Contains([]string{
		"", "invalid_client", "unauthorized_client", "unsupported_grant_type", "invalid_scope", "server_error", "temporarily_unavailable",
	}, code)
}
