package signon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/claims"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// This file is `gatehouse doctor --login`: one sign-on and one refresh, by the code that serves real ones. It stores nothing.

// Trial answers as a gateway's routes do, without a gateway.
type Trial struct{ flows flows }

// NewTrial lasts until the context ends.
func NewTrial(ctx context.Context, settings config.Config, stateKey []byte, log *slog.Logger) (*Trial, error) {
	settings.Login.Workloads = nil
	current := NewCurrent(log)
	sources, err := current.Build(&settings, "")
	if err != nil {
		return nil, err
	}
	current.Use(sources)
	go current.Run(ctx)
	states, err := newStates(stateKey)
	return &Trial{flows{current, states, func() string { return "" }}}, err
}

// LoginInfo says where the browser may come back to.
func (t *Trial) LoginInfo(context.Context) (loginapi.Info, error) { return t.flows.info(), nil }

// StartSignOn begins one, at loginapi.StartPath or DeviceStartPath.
func (t *Trial) StartSignOn(ctx context.Context, path string, in loginapi.Start) (loginapi.Started, error) {
	begin := t.flows.beginInBrowser
	if path == loginapi.DeviceStartPath {
		begin = t.flows.beginOnDevice
	}
	started, err := begin(ctx, in)
	if f, ok := errors.AsType[*failure](err); ok {
		f.ErrStatus.Message = f.cause + "\ncure: " + f.cure // The user is the operator.
	}
	return started, err
}

// FinishSignOn returns only findings, or Pending.
func (t *Trial) FinishSignOn(ctx context.Context, _ string, in loginapi.Finish) (loginapi.Issued, error) {
	st, err := t.flows.states.open(flowOf(in), in.State)
	if err != nil {
		return loginapi.Issued{}, err
	}
	return t.flows.try(ctx, st, in, func(*person) []finding.Finding { return nil })
}

func flowOf(in loginapi.Finish) string {
	if in.CodeVerifier == "" {
		return onDevice
	}
	return inBrowser
}

// try is the same on a gateway, for a caller who has been authorized.
func (s *Service) try(ctx context.Context, c *call.Call, in loginapi.Finish) (loginapi.Issued, error) {
	st, err := s.resume(ctx, c, flowOf(in), in.State)
	if err != nil {
		return loginapi.Issued{}, err
	}
	return s.flows.try(ctx, st, in, func(who *person) []finding.Finding { return s.examineName(ctx, who) })
}

// examineName says what in the gateway would stand in the way of a real sign-on.
func (s *Service) examineName(ctx context.Context, who *person) []finding.Finding {
	const check = "user"
	u, err := s.Store.Logins().User(ctx, who.user.Name)
	err = cmp.Or(s.checkNoWorkloadHas(who.user.Name), err)
	switch {
	case err != nil:
		return []finding.Finding{failed(check, err)}
	case u != nil && u.Spec.Disabled:
		return []finding.Finding{finding.Fail(check, "the User of that name is disabled", "run `gatehouse user enable`")}
	case u != nil && (u.Spec.Identity == nil || *u.Spec.Identity != who.identity):
		return []finding.Finding{finding.Fail(check, "the User of that name is not linked to this account, and a sign-on takes none over",
			fmt.Sprintf("if it is theirs, run `gatehouse user link` with the subject %q", who.identity.Subject))}
	}
	return nil
}

func (f flows) try(
	ctx context.Context, st state, in loginapi.Finish, examine func(*person) []finding.Finding,
) (out loginapi.Issued, _ error) {
	p, err := f.provider()
	if err != nil {
		return out, err
	}
	a, err := p.finish(ctx, st, in)
	if wait, ok := errors.AsType[pending](err); ok {
		return loginapi.Issued{Pending: string(wait)}, nil
	} else if err != nil {
		return loginapi.Issued{Findings: []finding.Finding{failed("sign-on", err)}}, nil
	}
	who, err := p.identifySignOn(ctx, st, a)
	out.Findings = slices.Concat(f.current.sources.Load().config.Warnings(),
		[]finding.Finding{finding.Pass("sign-on", "the provider granted the scopes %s", a.scope)}, who.findings("", err))
	if err == nil {
		out.User = who.user.Name
		out.Findings = slices.Concat(out.Findings, examine(who), p.tryRefresh(ctx, who, a))
	}
	return out, nil
}

func (p *provider) tryRefresh(ctx context.Context, who *person, first answer) []finding.Finding {
	const check = "refresh"
	if first.refreshToken == "" {
		return []finding.Finding{finding.Warn(check, noRefreshToken, cureNoRefreshToken)}
	}
	kept := newSession(who, first)
	a, err := p.refresh(ctx, kept)
	if err != nil {
		return []finding.Finding{failed(check, err)}
	}
	again, err := p.identifyRefresh(ctx, kept, who.user.Groups, a)
	if err != nil || !slices.Equal(again.user.Groups, who.user.Groups) {
		findings := again.findings(check+", ", err)
		if err == nil {
			findings = append(findings, finding.Warn(check, "it gives other groups than the sign-on",
				"have the provider send the same in the ID token, on a refresh and from userinfo"))
		}
		return findings
	}
	by := "an ID token"
	if again.idToken == nil {
		by = "userinfo"
	}
	return []finding.Finding{finding.Pass(check, "the provider confirmed the user and their groups, by %s", by)}
}

func failed(check string, err error) finding.Finding {
	f := failureOf(err, "")
	return finding.Fail(check, f.cause, f.cure)
}

// findings shows what the provider said, and what became of it.
func (who *person) findings(step string, err error) (findings []finding.Finding) {
	if who.idToken != nil {
		findings = append(findings, finding.Pass(step+"claims of the ID token", "%s", listClaims(who.idToken)))
	}
	if who.userInfo != nil {
		findings = append(findings, finding.Pass(step+"claims from userinfo", "%s", listClaims(who.userInfo)))
	} else if who.whyNoUserInfo != "" {
		findings = append(findings, finding.Pass(step+"claims from userinfo", "none: %s", who.whyNoUserInfo))
	}
	if err != nil {
		return append(findings, failed(step+"name and groups", err))
	}
	groups := finding.Pass(step+"groups", "%q", who.user.Groups)
	if len(who.missingGroupClaims) > 0 {
		groups = finding.Warn(groups.Check, fmt.Sprintf("%s; the provider sent no claim %q", groups.Detail, who.missingGroupClaims[0]),
			who.groupsCure())
	}
	return append(findings, finding.Pass(step+"name", "%q", who.user.Name), groups)
}

// listClaims leaves out what belongs to the protocol, among which may be a token.
func listClaims(said claims.Set) string {
	var list strings.Builder
	for _, name := range slices.Sorted(maps.Keys(said)) {
		if !slices.Contains([]string{"_claim_sources", "at_hash", "c_hash", "nonce", "s_hash"}, name) {
			fmt.Fprintf(&list, "\n  %s: %s", identity.Printable(name), identity.Excerpt(string(said[name]), 4096))
		}
	}
	return list.String()
}
