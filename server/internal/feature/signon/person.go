package signon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/claims"
)

// person is whom an answer of the provider's names. After a failure it holds as much as was learnt.
type person struct {
	identity v1.Identity
	signedOn time.Time
	// idToken and userInfo are the claims as they came. Either may be nil.
	idToken, userInfo claims.Set
	// whyNoUserInfo says why there is none, although a claim was missing.
	whyNoUserInfo string
	// needsUserInfo is set if that gave a claim which counts.
	needsUserInfo bool

	// user has the provider's groups alone.
	user *user.DefaultInfo
	// missingGroupClaims names the claims that groups are taken from and that are absent.
	missingGroupClaims []string
}

// label is what the log calls someone, who may have no name yet.
func (who *person) label() string {
	if who.user != nil {
		return who.user.Name
	}
	return identity.Excerpt(cmp.Or(who.idToken.Text("email"), who.userInfo.Text("email"), who.idToken.Text("preferred_username"),
		who.idToken.Text("sub")), 256)
}

// identifySignOn returns who has just signed in.
func (p *provider) identifySignOn(ctx context.Context, st state, a answer) (*person, error) {
	who := &person{}
	if a.idToken == "" {
		return who, p.outage("its token endpoint gave no ID token", "allow the client the scope openid, and see login.provider.scopes")
	}
	if err := p.verify(ctx, a.idToken, who); err != nil {
		return who, err
	}
	// The device flow has no nonce: its code never leaves the state.
	if st.DeviceCode == "" && who.idToken.Text("nonce") != st.Nonce {
		return who, refuse("the ID token is of another sign-on than this state; begin again")
	}
	return who, p.describe(ctx, a, who, nil)
}

// identifyRefresh returns what the provider says now of someone who had some groups.
func (p *provider) identifyRefresh(ctx context.Context, kept session, had []string, a answer) (*person, error) {
	who := &person{identity: kept.Identity}
	if a.idToken != "" {
		// A wrong signature, time or audience says nothing of the user, and would end everyone's login.
		if f, failed := errors.AsType[*failure](p.verify(ctx, a.idToken, who)); failed {
			return who, p.outage(f.cause, f.cure)
		}
	}
	if who.identity != kept.Identity {
		return who, anotherSubject()
	}
	if err := p.describe(ctx, a, who, &kept); err != nil {
		return who, err
	}
	lost := func(group string) bool { return !slices.Contains(who.user.Groups, group) }
	if !slices.ContainsFunc(had, lost) {
		return who, nil
	}
	// Taking a claim that has gone for no groups would free them of the deny rules on those.
	if gone := who.vanishedClaim(kept); gone != "" {
		return who, refusal(fmt.Sprintf("the provider no longer sends the claim %q, so the user's groups are not known", gone),
			"none is needed if they have left their last group; otherwise have the provider send that claim on a refresh too, "+
				"in the ID token or from userinfo, and see login.provider.scopes")
	}
	if p.settings.ClaimMappings.Groups.Expression != "" && len(p.mapping.groups.Claims) == 0 {
		return who, refusal("the user has lost a group, and the gateway cannot tell whether a claim is missing",
			"spell each claim out in login.provider.claimMappings.groups.expression, as in claims.groups")
	}
	return who, nil
}

// vanishedClaim names a claim for groups that is absent now and was not before, or is empty.
func (who *person) vanishedClaim(before session) string {
	for _, name := range who.missingGroupClaims {
		if !slices.Contains(before.MissingGroupClaims, name) {
			return name
		}
	}
	return ""
}

func anotherSubject() error {
	return refusal("the provider answered for another subject", "report it to whoever runs the provider; no setting can fix it")
}

func (p *provider) verify(ctx context.Context, idToken string, who *person) error {
	who.idToken = claims.Of(idToken)
	holder, err := p.keys.Verify(ctx, idToken)
	switch {
	case apierrors.IsUnauthorized(err):
		return refusal(err.Error(), "check login.provider.issuer and clientID, and the clocks of the gateway and the provider")
	case err != nil:
		return p.outage(err.Error(), cureOutage)
	case holder.Credential.Identity.Subject == "":
		return refusal("the ID token has no subject", "have the provider send the claim sub; no setting can fix it")
	}
	who.identity, who.signedOn = holder.Credential.Identity, holder.Credential.SignedOn
	return nil
}

// describe gives someone a name and groups: by the ID token, and for what that lacks by userinfo. kept is nil at a sign-on.
func (p *provider) describe(ctx context.Context, a answer, who *person, kept *session) (err error) {
	said := claims.Set{}
	if kept != nil {
		maps.Copy(said, kept.SignOn)
	}
	maps.Copy(said, who.idToken)
	if who.idToken == nil || slices.ContainsFunc(p.mapping.reads, func(name string) bool { return !said.Has(name) }) {
		if err := p.completeByUserInfo(ctx, a, who, kept, said); err != nil {
			return err
		}
	}
	who.missingGroupClaims = p.mapping.findMissingGroupClaims(said)
	who.user, err = p.mapping.apply(ctx, said)
	if errors.Is(err, errCannotFetch) {
		return p.outage(err.Error(), "check the way from the gateway to the endpoint in the claim _claim_sources")
	}
	if f, ok := errors.AsType[*failure](err); ok && who.whyNoUserInfo != "" {
		f.cause += " (" + who.whyNoUserInfo + ")"
	}
	return err
}
