package config

import (
	"fmt"
	"strings"
	"testing"
)

func TestFaultsOfLoginNameTheirKeys(t *testing.T) {
	const provider = "provider: {issuer: 'https://id.example.com', clientID: g, "
	const workload = "workloads: [{name: w, user: ci, issuer: 'https://token.actions.githubusercontent.com', "
	for text, want := range map[string]string{
		provider + "}": "",
		"provider: {issuer: 'http://id.example.com', clientID: g}":                                       "login.provider.issuer",
		"provider: {issuer: 'https://id.example.com'}":                                                   "login.provider.clientID",
		provider + "scopes: [openid email]}":                                                             "login.provider.scopes",
		provider + "parameters: {nonce: x}}":                                                             "nonce is the gateway's",
		provider + "redirectURIs: ['http://example.com/']}":                                              "redirectURIs[0]",
		provider + "}}\nauthentication: {clientCAFiles: [ca.crt]":                                        "username.prefix: must be given",
		provider + "claimMappings: {username: {prefix: ''}}}}\nauthentication: {clientCAFiles: [ca.crt]": "",
		provider + "}}\nclusters: [{kubeconfig: k, clientCAFiles: [ca.crt]}]\naudit: {":                  "username.prefix: must be given",
		provider + "type: azure}":                                                                        "one of auth0, authentik",
		"confirmWithin: soon":                                                                            "login.confirmWithin",

		workload + "claims: {repository: 'acme/*'}}]": "",
		workload + "}]": "must say which workloads",
		workload + "claims: {ref: refs/heads/main}}]":                       "name the whole owner",
		workload + "claims: {repository: 'acme*'}}]":                        "name the whole owner",
		workload + "claims: {repository: 'acme/*/x'}}]":                     "claims.repository",
		workload + "claims: {repository: acme/shop, ref: '*'}}]":            "claims.ref",
		workload + "claims: {repository: acme/shop}, clusters: [missing]}]": "no cluster called",
		workload + "claims: {repository: acme/shop}, scopes: [all]}]":       "login.workloads[0].scopes",
		workload + "claims: {repository: acme/shop}, ttl: 400d}]":           "maxTTL",
	} {
		if _, err := load(t, t.TempDir(), "login: {"+text+"}", Flags{}); (err == nil) != (want == "") ||
			err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}

func TestBareNamesWaitForTheRestartThatEndsOtherSources(t *testing.T) {
	read := func(name, cas string) *Config {
		c, err := load(t, t.TempDir(),
			"login: {provider: {issuer: 'https://id.example.com', clientID: g, claimMappings: {username: {"+name+"}}}}\n"+
				"authentication: {clientCAFiles: ["+cas+"]}", Flags{})
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	for _, c := range []struct {
		running, next, cas string
		refused            bool
	}{
		{"prefix: 'sso:'", "", "", true},
		{"expression: claims.sub", "", "", true},
		{"prefix: ''", "", "", false},
		{"prefix: 'sso:'", "prefix: ''", "ca.crt", false},
		{"prefix: 'id:'", "prefix: 'sso:'", "", false},
	} {
		if _, _, err := read(c.running, "ca.crt").With(read(c.next, c.cas)); (err != nil) != c.refused {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestUnsafeSetUpsAreNamedAndRefusedWithAType(t *testing.T) {
	const google = "provider: {TYPE issuer: 'https://accounts.google.com', clientID: g, claimValidationRules: "
	const ci = "provider: {TYPE issuer: 'https://id.example.com', clientID: g, claimValidationRules: [{claim: hd, requiredValue: a}]}, " +
		"workloads: [{name: w, user: ci, issuer: "
	const gitLab, gitHub = ci + "'https://gitlab.com', claims: ", ci + "'https://token.actions.githubusercontent.com', claims: "
	for text, want := range map[string]struct {
		warning string
		refused bool
	}{
		google + `[{expression: "has(claims.hd)"}]}`:                {"claim hd", true},
		gitHub + "{repository_id: '1', ref: a, event_name: 'p*'}}]": {"event_name", false},
		gitHub + "{sub: 'repo:acme/shop:environment:a@b'}}]":        {"repository_id", false},
		gitHub + "{sub: 'repo:acme@1/shop@2:environment:a'}}]":      {},
		google + "[]}": {"claim hd", true},
		google + `[{expression: "claims.email.endsWith('@a')"}]}`:      {"claim hd", true},
		google + "[{claim: hd, requiredValue: a}]}":                    {},
		google + `[{expression: "claims.?hd.orValue('') == 'a'"}]}`:    {},
		gitLab + "{ref: main}}]":                                       {"project_id", true},
		gitLab + "{project_path: 'acme*'}}]":                           {"project_id", true},
		gitLab + "{project_id: '12*'}}]":                               {"project_id", true},
		gitLab + "{sub: 'project_path:acme*', ref: refs/heads/a}}]":    {"project_id", true},
		gitLab + "{project_path: 'acme/*'}}]":                          {},
		gitLab + "{project_id: '12', ref: main}}]":                     {},
		ci + "'https://gitlab.example.com', claims: {ref: main}}]":     {},
		ci + "'https://agent.buildkite.com/', claims: {step_key: a}}]": {"organization_id", true},
		gitHub + "{repository: acme/shop}}]":                           {"repository_id", false},
		gitHub + "{repository_id: '1', ref: refs/heads/main}}]":        {"event_name", false},
		gitHub + "{repository_id: '1', ref: a, event_name: push}}]":    {},
	} {
		c, err := load(t, t.TempDir(), "login: {"+strings.Replace(text, "TYPE", "", 1)+"}", Flags{})
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := c.Warnings(); (len(got) == 0) != (want.warning == "") || !strings.Contains(fmt.Sprint(got), want.warning) {
			t.Errorf("%s: got the warnings %v", text, got)
		}
		typed := "login: {" + strings.Replace(text, "TYPE", "type: google,", 1) + "}"
		if _, err := load(t, t.TempDir(), typed, Flags{}); (err != nil) != want.refused {
			t.Errorf("%s, with a type: got %v", text, err)
		}
	}
}

func TestATypeFillsInOnlyWhatTheFileLeavesOut(t *testing.T) {
	c, err := load(t, t.TempDir(), "login: {provider: {type: google, issuer: 'https://accounts.google.com', clientID: g, "+
		"scopes: [openid], parameters: {prompt: login}, deviceFlow: {enabled: true}, redirectURIs: [], "+
		"claimMappings: {groups: {claim: teams}}, claimValidationRules: [{claim: hd, requiredValue: a}]}}", Flags{})
	if err != nil {
		t.Fatal(err)
	}
	p := c.Login.Provider
	got := fmt.Sprint(p.Scopes, p.Parameters, *p.DeviceFlow.Enabled, p.RedirectURIs,
		*p.ClaimMappings.Groups.Prefix+p.ClaimMappings.Groups.Claim)
	if want := "[openid] map[access_type:offline prompt:login] true []sso:teams"; got != want {
		t.Errorf("got %s", got)
	}
}
