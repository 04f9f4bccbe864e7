package authn

import (
	"context"
	"crypto/sha256"
	"strings"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
	"github.com/gatehouse/gatehouse/internal/policy/scope"
)

// token picks the one authenticator for a token. None falls through to another.
func (a *Authenticator) token(ctx context.Context, token string, request Request) (*identity.Caller, error) {
	if name, ok := identity.TokenName(token); ok {
		return withBudget(ctx, &a.lookups, a.Directory.TokenCached(name), request.Client, func() (*identity.Caller, error) {
			return a.gatewayToken(ctx, name)
		})
	}
	if strings.HasPrefix(token, sshkey.ProofPrefix) {
		return a.sshProof(ctx, token, request)
	}
	// Quoted, cut short or miscopied, it still must not be shown to a cluster.
	if strings.Contains(strings.ToLower(token), identity.TokenPrefix) {
		return nil, refuse("the token is malformed: a gateway token is %q and 43 more characters", identity.TokenPrefix)
	}
	caller, err := a.foreignToken(ctx, token, request)
	if err != nil {
		return nil, err
	}
	return a.checkNotRevokedOrDisabled(ctx, caller, request)
}

// checkNotRevokedOrDisabled applies what the gateway itself knows to the caller of a foreign token: a revoked
// bootstrap token, or a User of the same name who is refused.
func (a *Authenticator) checkNotRevokedOrDisabled(ctx context.Context, caller *identity.Caller, request Request) (*identity.Caller, error) {
	if request.Cluster.shuns(caller) {
		return nil, refuse("the token of %q has been revoked", caller.User.Name)
	}
	return a.checkUserOfSameName(ctx, caller)
}

func (a *Authenticator) foreignToken(ctx context.Context, token string, request Request) (*identity.Caller, error) {
	var source *foreign
	if request.Cluster != nil {
		source = request.Cluster.tokens
	}
	// A source has a verdict only on a token that was given to it, so its claims need not be read again.
	key := sha256.Sum256([]byte(token))
	for _, issuer := range a.Issuers.byURL {
		if caller := issuer.verdicts.Fresh(key); caller != nil {
			return caller, nil
		}
	}
	if source != nil {
		if caller := source.verdicts.Fresh(key); caller != nil {
			return caller, nil
		}
	}
	said := unverifiedClaims(token)
	if issuer := a.Issuers.byURL[said.issuer]; issuer != nil {
		source = &issuer.foreign
	}
	if source == nil {
		return nil, refuse("the token is neither the gateway's nor a configured issuer's, and no other kind counts here")
	}
	return source.check(ctx, token, key, said.expires, request.Client)
}

func (a *Authenticator) gatewayToken(ctx context.Context, name string) (*identity.Caller, error) {
	record, err := a.Directory.Token(ctx, name)
	switch {
	case err != nil:
		return nil, storeUnavailable()
	case record == nil:
		return nil, refuse("the token is unknown to this gateway; it may have expired or been revoked")
	case record.Spec.Login:
		return nil, refuse("a login's own secret only renews its short-lived tokens; present one of those")
	case !time.Now().Before(record.Status.ExpiresAt.Time):
		return nil, refuse("the token of user %q expired at %s", record.Spec.User, record.Status.ExpiresAt.UTC().Format(time.RFC3339))
	case record.Status.Login == "":
		return a.callerForToken(ctx, record)
	}
	// From here on the login is the credential, so that streams and further credentials follow it.
	caller, err := a.login(ctx, record.Status.Login)
	if err == nil {
		a.Directory.NoteUse(record)
	}
	return caller, err
}

// callerForToken returns the caller of a token or a login. The record must not have expired.
func (a *Authenticator) callerForToken(ctx context.Context, record *v1.AccessToken) (*identity.Caller, error) {
	if deadline := a.inactivityDeadline(record); !deadline.IsZero() && time.Now().After(deadline) {
		return nil, refuse("the token of user %q was not used for %s, its inactivity timeout",
			record.Spec.User, record.Spec.InactivityTimeout.Duration)
	}
	caller, err := a.callerForUser(ctx, record.Spec.User, credentialOf(record))
	if err == nil {
		a.Directory.NoteUse(record)
	}
	return caller, err
}

func credentialOf(record *v1.AccessToken) identity.Credential {
	return identity.Credential{
		Kind: identity.Token, Name: record.Name,
		UserUID: record.Status.UserUID, DerivedFrom: record.Status.DerivedFrom, Expires: record.Status.ExpiresAt.Time,
		Scopes: scope.ParseAll(record.Spec.Scopes), Clusters: record.Spec.Clusters,
		ClusterUIDs: record.Status.ClusterUIDs, Issued: record.CreationTimestamp.Time,
		Login: record.Spec.Login, SignedOn: record.Status.SignedOnAt.Time, Series: record.Status.Series, Agent: record.Spec.Agent,
	}
}

// inactivityDeadline is when a token ends unless it is used, or zero if it has no inactivity timeout.
func (a *Authenticator) inactivityDeadline(token *v1.AccessToken) time.Time {
	if token.Spec.InactivityTimeout == nil {
		return time.Time{}
	}
	return a.Directory.LastUse(token).Add(token.Spec.InactivityTimeout.Duration)
}

// callerForUser completes a credential that was issued for a User.
func (a *Authenticator) callerForUser(ctx context.Context, name string, credential identity.Credential) (*identity.Caller, error) {
	owner, err := a.Directory.User(ctx, name)
	switch {
	case err != nil:
		return nil, storeUnavailable()
	case owner == nil || owner.UID != credential.UserUID:
		return nil, refuse("the user %q that this %s was issued for has been deleted", name, credential.Kind)
	case owner.Spec.Disabled:
		return nil, refuse("the user %q is disabled", name)
	}
	for _, id := range credential.DerivedFrom {
		if err := a.checkParent(ctx, id, owner, &credential); err != nil {
			return nil, err
		}
	}
	if owner, err = a.confirmWithProvider(ctx, owner, &credential); err != nil {
		return nil, err
	}
	// The API refuses such names too; this holds for what reached etcd another way.
	u := user.DefaultInfo{Name: name, UID: string(owner.UID), Groups: owner.AllGroups()}
	if err := identity.Check(&u, identity.CheckStoredName); err != nil {
		return nil, refuse("the stored user is refused: %v", err)
	}
	if credential.Agent != "" {
		u = identity.AsAgent(u, credential.Agent)
	}
	return authenticated(u, credential), nil
}

// checkUserOfSameName checks a credential that has a User's name, but was not issued for that User. It is
// refused if that User is disabled, or if their provider refuses them.
func (a *Authenticator) checkUserOfSameName(ctx context.Context, caller *identity.Caller) (*identity.Caller, error) {
	name := caller.User.Name
	// The administrator has no User, and so does not depend on the store.
	if name == identity.Admin {
		return caller, nil
	}
	sameName, err := a.Directory.User(ctx, name)
	switch {
	case err != nil:
		return nil, storeUnavailable()
	case sameName != nil && sameName.Spec.Disabled:
		return nil, refuse("the user %q is disabled", name)
	case sameName == nil || sameName.Spec.Identity == nil:
		return caller, nil
	case caller.Credential.Kind == identity.IDToken && caller.Credential.Identity != *sameName.Spec.Identity:
		return nil, refuse("the name %q belongs to another identity than the ID token's issuer and subject", name)
	}
	// A copy, since the caller may be a cached one.
	held := *caller
	if held.Credential.Kind != identity.ClusterToken {
		held.Credential.RecheckAt = held.Credential.Expires
	}
	if _, err := a.confirmWithProvider(ctx, sameName, &held.Credential); err != nil {
		return nil, err
	}
	return &held, nil
}
