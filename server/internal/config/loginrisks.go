package config

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/gatehouse/gatehouse/internal/identity/claims"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
)

// This file finds the settings that would let strangers in, because anyone can get a token of the issuer.

// risk is one such setting. An unsafe one is refused if login.provider has a type, which no configuration of the first release has.
type risk struct {
	key, detail, cure string
	unsafe            bool
}

// Warnings names the settings that work, and admit more than they seem to.
func (c *Config) Warnings() (warnings []finding.Finding) {
	for _, r := range c.Login.risks() {
		warnings = append(warnings, finding.Warn(r.key, r.detail, r.cure))
	}
	return warnings
}

func (l *Login) risks() (risks []risk) {
	if l.Provider != nil {
		risks = l.Provider.risks()
	}
	for i, w := range l.Workloads {
		risks = append(risks, w.risks(fmt.Sprintf("login.workloads[%d].claims", i))...)
	}
	return risks
}

// issuerName evens out the spellings of an issuer's URL.
func issuerName(issuer string) string {
	return strings.TrimSuffix(strings.TrimSuffix(strings.TrimPrefix(strings.ToLower(issuer), "https://"), "/"), ":443")
}

// RuleClaims names the claims that the validation rules read.
func (p *Provider) RuleClaims() (names []string) {
	for _, rule := range p.ClaimValidationRules {
		names = append(names, claims.ReadBy(rule.Claim, rule.Expression)...)
	}
	return names
}

func (p *Provider) risks() []risk {
	const key = "login.provider.claimValidationRules"
	const personalAccounts = "login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad/v2.0"
	switch issuer := issuerName(p.Issuer); {
	case (p.Type == "google" || issuer == "accounts.google.com") && !slices.ContainsFunc(p.ClaimValidationRules, comparesDomain):
		return []risk{{
			key, "no rule compares the claim hd, so a private Google account gets in, also one on a company address whose owner has left",
			"add {claim: hd, requiredValue: YOUR-DOMAIN}", true,
		}}
	case (issuer == "gitlab.com" || issuer == personalAccounts) && len(p.ClaimValidationRules) == 0:
		return []risk{{key, "there is none, and anyone can get an account at this issuer", "add a rule that only your people pass", false}}
	}
	return nil
}

// comparesDomain is false of a rule that only asks whether there is one, which every Google Workspace passes.
func comparesDomain(rule apiserverv1.ClaimValidationRule) bool {
	return slices.Contains(claims.ReadBy(rule.Claim, strings.ReplaceAll(rule.Expression, "has(claims.hd)", "")), "hd")
}

const gitHub = "token.actions.githubusercontent.com"

// ownerClaims returns the claims that name a workload's owner at an issuer that anyone can use, and nil for
// any other. Each has what must be in a value with a final *, or "" if only a whole value will do.
func ownerClaims(issuer string) map[string]string {
	return map[string]map[string]string{
		gitHub:                {"sub": "/", "repository": "/", "repository_id": "", "repository_owner": "", "repository_owner_id": ""},
		"gitlab.com":          {"sub": "/", "project_path": "/", "namespace_path": "/", "project_id": "", "namespace_id": ""},
		"agent.buildkite.com": {"sub": ":pipeline:", "organization_slug": "", "organization_id": "", "pipeline_id": ""},
		"app.terraform.io": {
			"sub": ":project:", "terraform_organization_name": "", "terraform_organization_id": "", "terraform_workspace_id": "",
		},
		"accounts.google.com": {"sub": "", "email": ""},
	}[issuerName(issuer)]
}

// namesOwner is false of "acme*" too, since anyone can register acme-evil.
func (w *Workload) namesOwner() bool {
	owners := ownerClaims(w.Issuer)
	for claim, endOfOwner := range owners {
		start, open := strings.CutSuffix(w.Claims[claim], "*")
		if start != "" && (!open || endOfOwner != "" && strings.Contains(start, endOfOwner)) {
			return true
		}
	}
	return owners == nil
}

func (w *Workload) ownerCure() string {
	return "name the whole owner in one of " + strings.Join(slices.Sorted(maps.Keys(ownerClaims(w.Issuer))), ", ")
}

func (w *Workload) risks(key string) (risks []risk) {
	if !w.namesOwner() {
		return []risk{{key, "anyone can get a token of " + w.Issuer + " that matches these", w.ownerCure(), true}}
	}
	if issuerName(w.Issuer) != gitHub {
		return nil
	}
	exact := func(claim string) bool { return w.Claims[claim] != "" && !strings.HasSuffix(w.Claims[claim], "*") }
	// New repositories have their IDs in sub, as in repo:acme@1/shop@2:ref:….
	owner, _, _ := strings.Cut(w.Claims["sub"], "/")
	if !exact("repository_id") && !exact("repository_owner_id") && !strings.Contains(owner, "@") {
		risks = append(risks,
			risk{key, "they match by name, and someone else can take that name after a rename or a deletion", "add repository_id", false})
	}
	if !exact("event_name") && (w.Claims["ref"] != "" || strings.Contains(w.Claims["sub"], ":ref:")) {
		risks = append(risks, risk{key, "some jobs that a pull request starts have its base branch as ref", "add event_name: push", false})
	}
	return risks
}
