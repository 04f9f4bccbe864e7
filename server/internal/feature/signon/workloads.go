package signon

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Workloads is the configured ones, with their issuers' keys.
type Workloads struct {
	rules []workload
	keys  map[source]*authn.Issuers
}

type workload struct {
	config.Workload
	source source
}

// source is what workloads must have in common to share keys.
type source struct{ issuer, audience, ca string }

// NewWorkloads reads the files that the entries name. It connects to nothing.
func NewWorkloads(entries []config.Workload, gatewayURL string, log *slog.Logger) (*Workloads, error) {
	w := &Workloads{keys: map[source]*authn.Issuers{}}
	var faults []error
	for i, entry := range entries {
		key := fmt.Sprintf("login.workloads[%d]", i)
		ca, err := readCA(key, entry.CAFile)
		from := source{entry.Issuer, cmp.Or(entry.Audience, loginapi.Audience(gatewayURL)), ca}
		if err == nil && w.keys[from] == nil {
			w.keys[from], err = newKeys(key, apiserverv1.JWTAuthenticator{
				Issuer: apiserverv1.Issuer{URL: from.issuer, Audiences: []string{from.audience}, CertificateAuthority: ca},
				// The name is not used; without a prefix a service account's would be refused as reserved.
				ClaimMappings: apiserverv1.ClaimMappings{
					Username: apiserverv1.PrefixedClaimOrExpression{Claim: "sub", Prefix: new("workload:")},
				},
			}, log)
		}
		w.rules, faults = append(w.rules, workload{entry, from}), append(faults, err)
	}
	return w, errors.Join(faults...)
}

// find returns the first workload that an ID token is valid for and matches. It verifies before it
// matches, so that a forged token cannot try out which claims are wanted.
func (w *Workloads) find(ctx context.Context, token string) (*workload, error) {
	said, verdicts := claimsOf(token), map[source]error{}
	var refusal error
	for i, rule := range w.rules {
		if rule.Issuer != said.text("iss") {
			continue
		}
		err, tried := verdicts[rule.source]
		if !tried {
			var holder *identity.Caller
			if holder, err = w.keys[rule.source].Verify(ctx, token); err == nil {
				noteIdentity(ctx, holder)
			}
			verdicts[rule.source] = err
		}
		switch {
		case err == nil && said.match(rule.Claims):
			return &w.rules[i], nil
		case err == nil:
			refusal = refuse("the ID token of %.300q is valid, but its claims match none of the gateway's login.workloads",
				said.text("sub"))
		case !apierrors.IsUnauthorized(err):
			return nil, err
		case refusal == nil:
			refusal = err
		}
	}
	return nil, cmp.Or(refusal, refuse("that is no ID token of an issuer in the gateway's login.workloads"))
}

func (s *Service) exchange(ctx context.Context, c *call.Call, in loginapi.Exchange) (loginapi.Issued, error) {
	if err := s.limits[loginapi.ExchangePath].admit(c.Client()); err != nil {
		return loginapi.Issued{}, err
	}
	rule, err := s.Workloads.find(ctx, in.IDToken)
	if err != nil {
		return loginapi.Issued{}, err
	}
	auditnote.Add(ctx, workloadNote, rule.Name)
	holder := &user.DefaultInfo{Name: rule.User}
	// Issuing says what is wrong with one who is not found.
	if stored, _ := s.Store.User(ctx, rule.User); stored != nil {
		holder.Groups = stored.AllGroups()
	}
	if err := c.Prove(holder); err != nil {
		return loginapi.Issued{}, err
	}
	token, err := s.Store.Logins().IssueToWorkload(ctx, v1.AccessTokenSpec{
		User: rule.User, Scopes: rule.Scopes, Clusters: rule.Clusters, TTL: &metav1.Duration{Duration: rule.TTL.Duration()},
		Description: "for " + identity.Excerpt(claimsOf(in.IDToken).text("sub"), 200),
	}, "workload:"+rule.Name)
	if err != nil {
		return loginapi.Issued{}, storeError(err)
	}
	c.Access.Caller = holderOf(token)
	return issued(token), nil
}
