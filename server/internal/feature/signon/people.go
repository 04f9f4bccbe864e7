package signon

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// This file serves the routes by which people sign in, and makes their logins.

const (
	noRefreshToken     = "the provider gave no refresh token, so a login ends after login.confirmWithin"
	cureNoRefreshToken = "allow the client refresh tokens, and set login.provider.type; " +
		"or add offline_access to login.provider.scopes, and perhaps `prompt: consent` to login.provider.parameters"
)

// report counts how a step has ended, and gives the operator one line for a failure.
func (s *Service) report(step, user string, err error) {
	s.Count(step, resultOf(err))
	if err != nil {
		failureOf(err, user).log(s.Log, "a "+step+" was refused")
	}
}

// reportIfFailure leaves out a malformed request, which any stranger can send at any rate.
func (s *Service) reportIfFailure(err error) error {
	if errors.As(err, new(*failure)) {
		s.report(signOnStep, "", err)
	}
	return err
}

func (s *Service) start(ctx context.Context, _ *call.Call, in loginapi.Start) (loginapi.Started, error) {
	out, err := s.flows.beginInBrowser(ctx, in)
	return out, s.reportIfFailure(err)
}

func (s *Service) startDevice(ctx context.Context, c *call.Call, in loginapi.Start) (loginapi.Started, error) {
	if err := s.limits[onDevice].admit(c.Client()); err != nil {
		return loginapi.Started{}, err
	}
	out, err := s.flows.beginOnDevice(ctx, in)
	return out, s.reportIfFailure(err)
}

// finisher returns the route that ends a flow.
func (s *Service) finisher(flow string) func(context.Context, *call.Call, loginapi.Finish) (loginapi.Issued, error) {
	return func(ctx context.Context, c *call.Call, in loginapi.Finish) (out loginapi.Issued, _ error) {
		p, err := s.flows.provider()
		if err != nil {
			return out, err
		}
		st, err := s.resume(ctx, c, flow, in.State)
		if err != nil {
			return out, err
		}
		answer, err := p.finish(ctx, st, in)
		if wait, ok := errors.AsType[pending](err); ok {
			return loginapi.Issued{Pending: string(wait)}, nil
		} else if err != nil {
			return out, s.reportIfFailure(err)
		}
		who, err := p.identifySignOn(ctx, st, answer)
		noteIdentity(ctx, who.identity)
		if err == nil {
			out, err = s.logIn(ctx, c, st, who, answer)
		}
		s.report(signOnStep, who.label(), err)
		return out, err
	}
}

func usedStateKey(st state) string { return "sign-ons/" + st.Nonce }

func replayed() error { return refuse("the sign-on's state has been used; begin again") }

// resume keeps a replay from the provider, which may answer one by revoking the first use's tokens.
func (s *Service) resume(ctx context.Context, c *call.Call, flow, sealed string) (state, error) {
	st, err := s.flows.states.open(flow, sealed)
	if err == nil {
		err = s.limits[flow].admit(c.Client())
	}
	if err != nil {
		return state{}, err
	}
	spent, err := s.Store.Spent(ctx, usedStateKey(st))
	if spent {
		return state{}, replayed()
	}
	return st, storeError(err)
}

// logIn spends the state only now, so that only the provider's users can write to the store.
func (s *Service) logIn(ctx context.Context, c *call.Call, st state, who *person, answer answer) (out loginapi.Issued, _ error) {
	settings := s.settings()
	if err := s.checkNoWorkloadHas(who.user.Name); err != nil {
		return out, err
	}
	if err := c.Prove(who.user); err != nil {
		return out, err
	}
	// Longer than the state lasts, for replicas whose clocks differ.
	if first, err := s.Store.Spend(ctx, usedStateKey(st), time.Until(time.Unix(st.Expires, 0))+10*time.Minute); err != nil {
		return out, storeError(err)
	} else if !first {
		return out, replayed()
	}
	u, renewable, err := s.Confirmer.signOn(ctx, who, answer)
	if err != nil {
		return out, storeError(err)
	}
	life, hints := settings.LongestLogin(), []string(nil)
	if !renewable {
		s.Log.Warn(noRefreshToken, "user", u.Name, "cure", cureNoRefreshToken)
		life = min(life, settings.Login.ConfirmWithin.Duration())
		hints = append(hints, "The provider gave no refresh token, so this login is short; "+askAdministrator+".")
	}
	if len(who.missingGroupClaims) > 0 {
		claim := who.missingGroupClaims[0]
		s.Log.Info("a user has signed in without the claim for groups", "user", u.Name, "claim", claim, "cure", who.groupsCure())
		hints = append(hints, fmt.Sprintf("The provider sent no claim %q. If you have groups there, %s.", claim, askAdministrator))
	}
	login, err := s.Store.Logins().Begin(ctx, u, st.description(), who.signedOn, life)
	if err != nil {
		return out, storeError(err)
	}
	if out, err = s.renew(ctx, c, loginapi.Login{Secret: login.Status.Token}); err == nil {
		out.LoginSecret, out.Hints = login.Status.Token, hints
	}
	return out, err
}

func (s *Service) checkNoWorkloadHas(name string) error {
	if slices.ContainsFunc(s.settings().Login.Workloads, func(w config.Workload) bool { return w.User == name }) {
		return refusal(fmt.Sprintf("the name %q is reserved for a workload", name), "give it another user in login.workloads")
	}
	return nil
}

func (st state) description() string {
	switch {
	case st.DeviceCode != "":
		return "login by the device flow"
	case config.IsLoopbackRedirect(st.RedirectURI):
		return "login in the browser"
	}
	return "login to the console"
}

func noteIdentity(ctx context.Context, id v1.Identity) {
	if id.Subject != "" {
		auditnote.Add(ctx, issuerNote, id.Issuer)
		auditnote.Add(ctx, subjectNote, identity.Excerpt(id.Subject, 1024))
	}
}

// The steps that are counted.
const (
	signOnStep       = "sign-on"
	confirmationStep = "confirmation"
	exchangeStep     = "workload"
)

// Outcomes returns every step and result that Options.Count gets.
func Outcomes() (steps, results []string) {
	return []string{signOnStep, confirmationStep, exchangeStep}, []string{"ok", "refused", "failed"}
}

func resultOf(err error) string {
	switch {
	case err == nil:
		return "ok"
	case apierrors.IsUnauthorized(err) || apierrors.IsForbidden(err):
		return "refused"
	}
	return "failed"
}
