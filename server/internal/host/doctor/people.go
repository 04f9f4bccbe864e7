package doctor

import (
	"crypto/x509"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
)

// checkPeople finds a passkey or a quorum that nobody could give as things stand.
func (c *RuleChecker) checkPeople(r *rule, people *directory) (problems []problem) {
	if r.people.PasskeyWithin != nil && c.NoPasskeys != nil {
		detail, cure, _ := strings.Cut(c.NoPasskeys.Error(), "; ")
		problems = append(problems, problem{r.peoplePrefix + "passkeyWithin: nobody can meet it: " + detail, cure})
	}
	if len(r.people.Approvers) == 0 {
		return problems
	}
	users, err := people.users()
	var voters []*user.DefaultInfo
	for _, u := range users {
		if voter := identity.UserOf(u); !u.Spec.Disabled && quorum.Names(r.people.Approvers, voter) {
			voters = append(voters, voter)
		}
	}
	if missing := quorum.Missing(r.people.Approvers, voters); missing != nil && err == nil {
		problems = append(problems, problem{
			fmt.Sprintf("%sapprovers: too few of the gateway's Users can approve; it needs another %s",
				r.peoplePrefix, quorum.Describe(missing)),
			"check the spelling and the counts; people of the provider count from their first sign-on",
		})
	}
	return problems
}

// PasskeysCheck is the name of the findings about passkeys.
const PasskeysCheck = "passkeys"

// Passkeys checks that browsers will do WebAuthn with the console, at a host or else with the reason why not.
// certificate is the console's if the gateway has not issued it.
func Passkeys(host string, unusable error, certificate *x509.Certificate, keys []*v1.Passkey) []finding.Finding {
	if unusable != nil {
		detail, cure, _ := strings.Cut(unusable.Error(), "; ")
		return []finding.Finding{finding.Warn(PasskeysCheck, detail, cure+", if anyone is to use passkeys or approve an agent's writes")}
	}
	var findings []finding.Finding
	if certificate != nil && certificate.VerifyHostname(host) != nil {
		findings = append(findings, finding.Warn(PasskeysCheck,
			fmt.Sprintf("browsers refuse them on a page with a certificate error, and tls.certFile does not name %s", host),
			"get a certificate that names it"))
	}
	foreign := slices.DeleteFunc(slices.Clone(keys), func(k *v1.Passkey) bool { return k.Status.Host == host })
	if len(foreign) > 0 {
		findings = append(findings, finding.Warn(PasskeysCheck,
			fmt.Sprintf("%d of them are for another host, such as %s, and useless under %s", len(foreign), foreign[0].Status.Host, host),
			"set console.externalURL back, or have their users enroll again, and delete those"))
	}
	if findings != nil {
		return findings
	}
	return []finding.Finding{finding.Pass(PasskeysCheck,
		"they work under %s, in browsers that trust the console's certificate; accepting a warning is not enough", host)}
}
