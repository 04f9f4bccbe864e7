package signon

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"

	"github.com/gatehouse/gatehouse/internal/identity/claims"
)

// completeByUserInfo adds to said what the ID token lacks. An endpoint that fails says nothing of the user, so that is an outage
// wherever it may hold claims that count. Elsewhere it has nothing to add, as for a client that it does not serve.
func (p *provider) completeByUserInfo(ctx context.Context, a answer, who *person, kept *session, said claims.Set) error {
	const cure = "check the way from the gateway to the provider's userinfo endpoint; " +
		"if ID tokens have all claims, set login.provider.userInfo.enabled: false"
	found, err := p.discover(ctx)
	if err != nil {
		return err
	}
	if found.UserInfo == "" || !*p.settings.UserInfo.Enabled {
		who.whyNoUserInfo = "userinfo is turned off, or the provider has none"
		if who.idToken == nil {
			return p.outage("its refresh gave no ID token, and "+who.whyNoUserInfo,
				"have the provider send an ID token on a refresh, or allow userinfo; see login.provider.userInfo and scopes")
		}
		return nil
	}
	status, body, err := p.get(ctx, found.UserInfo, a.accessToken)
	if info := claims.Parse(body); err == nil && status == http.StatusOK && info != nil {
		if info.Text("sub") != who.identity.Subject {
			return anotherSubject()
		}
		who.userInfo, who.needsUserInfo = info, p.addUserInfo(said, info)
		return nil
	}
	who.whyNoUserInfo = fmt.Sprintf("userinfo answered %d, without claims in JSON", status)
	if err != nil {
		who.whyNoUserInfo = "userinfo: " + err.Error()
	}
	// At a sign-on nothing is known yet of what it gives, save that every type of provider has one that works.
	mayHoldClaims := p.settings.Type != "" || err != nil || status >= http.StatusInternalServerError || status == http.StatusTooManyRequests
	if kept != nil {
		mayHoldClaims = kept.NeedsUserInfo || who.idToken == nil
	}
	if mayHoldClaims {
		return p.outage(who.whyNoUserInfo, cure)
	}
	return nil
}

// addUserInfo replaces no claim of the ID token's, and lets neither side vouch for an email of the other's.
func (p *provider) addUserInfo(said, info claims.Set) (added bool) {
	if !said.Has("email") && info.Has("email") {
		delete(said, "email_verified")
		delete(said, "xms_edov")
	}
	otherEmail := said.Has("email") && info.Has("email") && said.Text("email") != info.Text("email")
	for _, name := range append([]string{"sub", "hasgroups", "_claim_names", "_claim_sources"}, p.mapping.reads...) {
		if !said.Has(name) && info.Has(name) && (name != "email_verified" || !otherEmail) {
			said[name], added = info[name], true
		}
	}
	return added
}

// maxDocument bounds a discovery document and a userinfo response.
const maxDocument = 1 << 20

func (p *provider) get(ctx context.Context, address, bearer string) (status int, body []byte, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Accept", "application/json")
	if bearer != "" {
		request.Header.Set("Authorization", "Bearer "+bearer)
	}
	response, err := p.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer func() { _ = response.Body.Close() }()
	if body, err = io.ReadAll(io.LimitReader(response.Body, maxDocument+1)); err == nil && len(body) > maxDocument {
		err = errors.New("its answer is longer than 1 MiB")
	}
	return response.StatusCode, body, err
}
