package signon

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/identity/claims"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

type workload struct {
	config.Workload
	source source
}

func audienceOf(w config.Workload, gatewayURL string) string {
	return cmp.Or(w.Audience, loginapi.Audience(gatewayURL))
}

// findWorkload returns the first that an ID token is valid for and matches. It verifies before it
// matches, so that a forged token cannot try out which claims are wanted. verified says whether the token was.
func (s *Sources) findWorkload(ctx context.Context, token string) (_ *workload, verified bool, _ error) {
	said, verdicts := claims.Of(token), map[source]error{}
	var refused error
	for i, rule := range s.workloads {
		if rule.Issuer != said.Text("iss") {
			continue
		}
		err, tried := verdicts[rule.source]
		if !tried {
			var holder *identity.Caller
			if holder, err = s.keys[rule.source].Verify(ctx, token); err == nil {
				noteIdentity(ctx, holder.Credential.Identity)
			}
			verdicts[rule.source] = err
		}
		switch {
		case err == nil && said.Match(rule.Claims):
			return &s.workloads[i], true, nil
		case err == nil:
			refused, verified = rule.mismatch(said), true
		case !apierrors.IsUnauthorized(err):
			return nil, false, err
		case refused == nil:
			refused = err
		}
	}
	return nil, verified, cmp.Or(refused, refuse("that is no ID token of an issuer in the gateway's login.workloads"))
}

// mismatch tells only the operator which claims are wanted.
func (w *workload) mismatch(said claims.Set) error {
	f := refusal(fmt.Sprintf("the ID token of %.300q is valid, but its claims match none of the gateway's login.workloads",
		said.Text("sub")),
		fmt.Sprintf("if it should get in, add an entry; for the claims of the entry %q it has", w.Name))
	for _, name := range slices.Sorted(maps.Keys(w.Claims)) {
		f.cure += fmt.Sprintf(" %s=%.300q", name, said.Text(name))
	}
	return f
}

func (s *Service) exchange(ctx context.Context, c *call.Call, in loginapi.Exchange) (out loginapi.Issued, _ error) {
	if err := s.limits[loginapi.ExchangePath].admit(c.Client()); err != nil {
		return out, err
	}
	subject := identity.Excerpt(claims.Of(in.IDToken).Text("sub"), 200)
	rule, verified, err := s.Sources.sources.Load().findWorkload(ctx, in.IDToken)
	if err == nil {
		out, err = s.issueToWorkload(ctx, c, rule, subject)
	}
	// Anyone can forge tokens, from any number of addresses.
	if verified || s.forgeries.Allow() {
		s.report(exchangeStep, subject, err)
	}
	return out, err
}

func (s *Service) issueToWorkload(ctx context.Context, c *call.Call, rule *workload, subject string) (loginapi.Issued, error) {
	auditnote.Add(ctx, workloadNote, rule.Name)
	holder := &user.DefaultInfo{Name: rule.User}
	// Issuing says what is wrong with one who is not found.
	if stored, _ := s.Store.User(ctx, rule.User); stored != nil {
		holder.Groups = stored.AllGroups()
	}
	if err := c.Prove(holder); err != nil {
		return loginapi.Issued{}, err
	}
	life := min(rule.TTL.Duration(), s.settings().Authentication.MaxTTL.Duration())
	token, err := s.Store.Logins().IssueToWorkload(ctx, v1.AccessTokenSpec{
		User: rule.User, Scopes: rule.Scopes, Clusters: rule.Clusters, TTL: &metav1.Duration{Duration: life},
		Description: "for " + subject,
	}, "workload:"+rule.Name)
	if err != nil {
		return loginapi.Issued{}, storeError(err)
	}
	c.Access.Caller = holderOf(token)
	return s.issued(token, holder), nil
}
