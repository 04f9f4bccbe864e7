package authn

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/apis/apiserver"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"
	"k8s.io/apiserver/pkg/apis/apiserver/validation"
	authenticationcel "k8s.io/apiserver/pkg/authentication/cel"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/plugin/pkg/authenticator/token/oidc"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn/internal/verdicts"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/claims"
	"github.com/gatehouse/gatehouse/internal/identity/issuerclient"
	"github.com/gatehouse/gatehouse/internal/observe/stats"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// The library keeps an issuer's keys until it meets a token that none verifies, so a
// withdrawn key could count for ever. Its authenticator is therefore replaced.
const (
	keysRefresh = 10 * time.Minute
	keysMaxAge  = time.Hour
)

// Issuers is the OIDC issuers whose ID tokens count on every route.
type Issuers struct {
	byURL map[string]*issuer
	log   *slog.Logger
}

type issuer struct {
	foreign
	options oidc.Options
	groups  claims.Groups
	log     *slog.Logger
	current atomic.Pointer[verifier]
	// lastGood is the last verifier that had keys. A new one fetches them at its first token.
	lastGood atomic.Pointer[verifier]
	tried    chan struct{}
}

type verifier struct {
	oidc.AuthenticatorTokenWithHealthCheck
	made time.Time
}

// NewIssuers checks the entries of an AuthenticationConfiguration. It connects to
// nothing; Run does.
func NewIssuers(entries []apiserverv1.JWTAuthenticator, log *slog.Logger) (*Issuers, error) {
	issuers := &Issuers{byURL: map[string]*issuer{}, log: log}
	if len(entries) == 0 {
		return issuers, nil // Spares building the CEL compiler.
	}
	config := apiserver.AuthenticationConfiguration{JWT: make([]apiserver.JWTAuthenticator, len(entries))}
	var faults []error
	for i := range entries {
		faults = append(faults, apiserverv1.Convert_v1_JWTAuthenticator_To_apiserver_JWTAuthenticator(&entries[i], &config.JWT[i], nil))
		if entries[i].Issuer.EgressSelectorType != "" {
			faults = append(faults,
				fmt.Errorf("authentication.jwt[%d].issuer.egressSelectorType: the gateway has no egress selector; leave it out", i))
		}
	}
	compiler := authenticationcel.NewDefaultCompiler()
	for _, fault := range validation.ValidateAuthenticationConfiguration(compiler, &config, nil) {
		faults = append(faults, fmt.Errorf("authentication.%w", fault))
	}
	if err := errors.Join(faults...); err != nil {
		return nil, err
	}
	for _, entry := range config.JWT {
		i := &issuer{log: log.With("issuer", entry.Issuer.URL), tried: make(chan struct{}), options: oidc.Options{
			JWTAuthenticator: entry, Compiler: compiler, SupportedSigningAlgs: oidc.AllValidSigningAlgorithms(),
			Client: issuerclient.New(entry.Issuer.CertificateAuthority),
		}}
		i.groups = claims.GroupsBy(entry.ClaimMappings.Groups.Claim, entry.ClaimMappings.Groups.Expression)
		i.verdicts, i.ask = verdicts.New(), i.verify
		issuers.byURL[entry.Issuer.URL] = i
	}
	return issuers, nil
}

// Run keeps each issuer's keys current until the context ends.
func (s *Issuers) Run(ctx context.Context) {
	var running sync.WaitGroup
	for _, i := range s.byURL {
		running.Go(func() { i.run(ctx) })
	}
	running.Wait()
}

// WaitForFirstTry returns once each issuer has answered or had a few seconds to.
func (s *Issuers) WaitForFirstTry(ctx context.Context) {
	for _, i := range s.byURL {
		select {
		case <-ctx.Done():
		case <-i.tried:
		}
	}
}

// Verify returns whom an ID token names. It uses no earlier verdict, and reads no User.
func (s *Issuers) Verify(ctx context.Context, token string) (*identity.Caller, error) {
	i := s.byURL[unverifiedClaims(token).issuer]
	if i == nil {
		return nil, refuse("the ID token is malformed, or of another issuer")
	}
	s.WaitForFirstTry(ctx)
	return i.verify(ctx, token, identity.Credential{})
}

func (i *issuer) run(ctx context.Context) {
	const firstTryLimit = 3 * time.Second
	tried := sync.OnceFunc(func() { close(i.tried) })
	defer tried()
	for ctx.Err() == nil {
		// Each authenticator lives until the end of the run; a healthy one does nothing by itself.
		next, err := oidc.New(ctx, i.options)
		if err != nil {
			i.log.Error("cannot use the issuer", "error", err)
			return
		}
		healthy := func(context.Context) (bool, error) { return next.HealthCheck() == nil, nil }
		if wait.PollUntilContextTimeout(ctx, 10*time.Millisecond, firstTryLimit, true, healthy) != nil && ctx.Err() == nil {
			i.log.Warn("waiting for the issuer", "error", next.HealthCheck())
			tried()
		}
		if wait.PollUntilContextCancel(ctx, 250*time.Millisecond, true, healthy) != nil {
			return
		}
		i.current.Store(&verifier{next, time.Now()})
		tried()
		sleep.For(ctx, keysRefresh)
	}
}

func (i *issuer) verify(ctx context.Context, token string, credential identity.Credential) (*identity.Caller, error) {
	url := i.options.JWTAuthenticator.Issuer.URL
	unavailable := apierrors.NewServiceUnavailable(
		fmt.Sprintf("the ID token could not be checked, because its issuer %s is out of reach", url))
	current := i.current.Load()
	if current == nil || time.Since(current.made) > keysMaxAge {
		return nil, unavailable
	}
	if err := i.checkHoldsGroups(token, false); err != nil {
		return nil, err
	}
	response, ok, err := current.AuthenticateToken(ctx, token)
	lastGood := i.lastGood.Load()
	if ok {
		i.lastGood.Store(current)
	} else if unreachable(err) && lastGood != nil && lastGood != current && time.Since(lastGood.made) <= keysMaxAge {
		response, ok, err = lastGood.AuthenticateToken(ctx, token)
	}
	switch {
	case unreachable(err):
		i.log.Debug("cannot reach the issuer", "error", err)
		return nil, cmp.Or(i.checkHoldsGroups(token, claims.FetchFailed(err)), error(unavailable))
	case err != nil:
		return nil, refuse("the ID token of %s is refused: %v", url, err)
	case !ok:
		return nil, refuse("the ID token of %s is malformed", url)
	}
	u := user.DefaultInfo{
		Name:   response.User.GetName(),
		UID:    response.User.GetUID(),
		Groups: response.User.GetGroups(),
		Extra:  response.User.GetExtra(),
	}
	// The library's own extra, made from jti, would need a grant in every cluster.
	delete(u.Extra, user.CredentialIDKey)
	if err := identity.CheckAndEscape(&u, identity.CheckName); err != nil {
		return nil, refuse("the ID token of %s is refused: %v", url, err)
	}
	said := unverifiedClaims(token)
	credential.Kind, credential.SignedOn = identity.IDToken, said.signedOn
	credential.Identity = v1.Identity{Issuer: url, Subject: said.subject}
	return authenticated(u, credential), nil
}

// checkHoldsGroups keeps groups that an issuer has left out from being taken for none.
func (i *issuer) checkHoldsGroups(token string, fetchFailed bool) error {
	if !i.groups.LeftOut(claims.Of(token), fetchFailed) {
		return nil
	}
	return refuse("the ID token of %s is refused: its issuer has left the groups out, as it does when there are too many, "+
		"and deny rules depend on them; an administrator can have it send only the application's groups",
		i.options.JWTAuthenticator.Issuer.URL)
}

// unreachable tells an outage from a refusal by its words, since the library flattens errors.
func unreachable(err error) bool {
	return err != nil &&
		(strings.Contains(err.Error(), "signature: fetching keys") || claims.FetchFailed(err))
}

// Vitals describes the caches of verified tokens together, for metrics.
func (s *Issuers) Vitals() stats.Cache {
	sum := stats.Cache{Name: "id-tokens"}
	for _, i := range s.byURL {
		v := i.verdicts.Stats()
		sum.Entries, sum.Hits, sum.Misses = sum.Entries+v.Entries, sum.Hits+v.Hits, sum.Misses+v.Misses
	}
	return sum
}
