package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
)

const examineTimeout = 20 * time.Second

// CureForRights is the cure for a component that lacks an account or a right.
func (c *connections) CureForRights() string {
	if c.joined != nil {
		return "upgrade the connector with its chart, and read its log"
	}
	return fmt.Sprintf("run `gatehouse cluster enroll --cluster %s` with an administrator's kubeconfig", c.Config.Name)
}

// Examine asks the cluster whether each component can do its job. reached is false if
// the cluster gave no answer.
func (c *connections) Examine(ctx context.Context) (findings []finding.Finding, reached bool) {
	ctx, cancel := context.WithTimeout(ctx, examineTimeout)
	defer cancel()
	u, check := c.upstream.Get(), "cluster "+c.Config.Name
	if err := c.upstream.Err(); err != nil {
		findings = append(findings,
			finding.Fail(check, "its changed credentials are not in use: "+err.Error(), "fix that file, or restart the gateway"))
	}
	var sharing []string
	for _, m := range c.membersInUse() {
		if u.accounts[m.Name].origin == shared {
			sharing = append(sharing, m.Name)
		}
	}
	if len(sharing) > 1 {
		findings = append(findings, finding.Warn(check,
			fmt.Sprintf("the components %s share one credential, so the cluster cannot hold each to its own rights",
				strings.Join(sharing, ", ")), c.CureForRights()))
	}
	for _, fault := range c.endpoints.Survey(ctx, c.checkHealth) {
		findings = append(findings, finding.Warn(check, fault.Error(), "fix that server, or take it out of the cluster's endpoints"))
	}
	if err := c.checkReachable(ctx, u); errors.As(err, new(*tls.CertificateVerificationError)) {
		return append(findings, finding.Fail(check, err.Error(),
			"put the API server's CA, and a name that its certificate has, into the cluster's kubeconfig")), false
	} else if err != nil {
		return append(findings, finding.Fail(check, err.Error(),
			"check that the API server runs, and that this host can reach the server in the cluster's kubeconfig")), false
	}
	answering := c.server.String()
	if len(c.Config.Endpoints) > 0 {
		answering = "at least one of its endpoints"
	}
	findings = append(findings, finding.Pass(check, "%s answers", answering))
	for _, m := range c.membersInUse() {
		found := c.examineMember(ctx, check+", component "+m.Name, m, u.accounts[m.Name])
		// A cluster that the first release enrolled lacks this one, and serves as well as it did.
		if m.Name == fleetbinding.RolesComponent().Name && found.Result == finding.Failed {
			found = finding.Warn(found.Check, found.Detail+", so a FleetBinding with rules gives nothing there", found.Cure)
		}
		findings = append(findings, found)
	}
	findings = slices.Concat(findings, c.examineUID(ctx, check), c.examineAdministrators(ctx, check, u))
	if u.frontProxy != nil {
		proved := finding.Pass(check+", front proxy", "the cluster takes identities from its certificate")
		if p := c.prove(ctx, u, proofRenewal); p.err != nil {
			proved = finding.Fail(proved.Check, p.err.Error(),
				"fix the certificate or the API server's --requestheader flags, or use handoff: impersonate")
		}
		findings = append(findings, proved)
	}
	return findings, ctx.Err() == nil
}

// checkReachable sends no credential, and takes any answer, so that it tells the network's faults
// from an account's.
func (c *connections) checkReachable(ctx context.Context, u *upstream) error {
	err := newClient(c.server, "gatehouse/doctor", u.anonymous.upgrades).
		RESTClient().Get().AbsPath("/version").MaxRetries(0).Do(ctx).Error()
	if status := apierrors.APIStatus(nil); errors.As(err, &status) && status.Status().Code < 500 {
		return nil
	}
	return err
}

func (c *connections) examineMember(ctx context.Context, check string, m Member, a *account) finding.Finding {
	grant, replace := c.CureForRights(), c.CureForRights()
	switch a.origin {
	case absent:
		return finding.Fail(check, "the cluster's kubeconfig has no context for it", grant)
	case shared, brought:
		grant, replace = "grant that to its account, or "+grant, "put a valid credential into its kubeconfig, or "+replace
	case enrolled:
	}
	reviews := newClient(c.server, m.UserAgent(), a.short).AuthorizationV1().SelfSubjectAccessReviews()
	missing, err := m.Missing(ctx, reviews)
	if err == nil && a.token != nil {
		var more []string
		more, err = component.Component{
			Rules:      []rbacv1.PolicyRule{renewal.Rule(a.token.Account)},
			Namespaces: []string{a.token.Namespace},
		}.Missing(ctx, reviews)
		missing = append(missing, more...)
	}
	switch {
	case apierrors.IsUnauthorized(err) && a.token != nil && time.Now().After(a.token.Expires()):
		return finding.Fail(check, "its token expired at "+a.token.Expires().UTC().Format(time.RFC3339), replace)
	case apierrors.IsUnauthorized(err):
		return finding.Fail(check, "the cluster does not accept its credential",
			replace+"; if the server is a proxy that takes no service account's token, "+
				"give that run the API server's own address with --server")
	case err != nil:
		return finding.Fail(check, "cannot ask for its rights: "+err.Error(),
			"check its credential, and that it may create selfsubjectaccessreviews")
	case len(missing) > 0:
		return finding.Fail(check, "it may not "+strings.Join(missing, "; "), grant)
	case a.token == nil:
		return finding.Pass(check, "it has its rights")
	case time.Until(a.token.Expires()) < a.token.Life/2:
		return finding.Warn(check, "its token is overdue for renewal, and ends at "+a.token.Expires().UTC().Format(time.RFC3339),
			"start the gateway, or read in its log why renewal fails; else "+replace)
	}
	return finding.Pass(check, "it has its rights, and its token lasts until %s", a.token.Expires().UTC().Format(time.RFC3339))
}

// NeedsStore reports whether a component's token is no longer fresh, so that only the
// store can say whether there is a later one.
func (c *connections) NeedsStore() bool {
	return slices.ContainsFunc(c.membersInUse(), func(m Member) bool {
		token := c.upstream.Get().accounts[m.Name].token
		return token != nil && time.Until(token.Expires()) < token.Life/2
	})
}

// keepExamining logs what is wrong with each version of the credentials, as soon as the
// cluster answers.
func (c *connections) keepExamining(ctx context.Context, tried func()) {
	var examined *upstream
	logged := map[finding.Finding]bool{}
	for ctx.Err() == nil {
		if u := c.upstream.Get(); u != examined {
			findings, reached := c.Examine(ctx)
			if reached {
				examined = u
			}
			for _, f := range findings {
				// The mirror reports an outage.
				if (f.Result == finding.Warning || f.Result == finding.Failed && reached) && !logged[f] {
					logged[f] = true
					c.log.Warn("the cluster's credentials need attention", "check", f.Check, "found", f.Detail, "cure", f.Cure)
				}
			}
			tried()
		}
		sleep.UntilTick(ctx, 2*time.Second)
	}
}
