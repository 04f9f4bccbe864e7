package config

import (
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
		"confirmWithin: soon": "login.confirmWithin",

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

func TestAClustersCAsWaitForThePrefixThatGuardsThem(t *testing.T) {
	read := func(name, cas string) *Config {
		c, err := load(t, t.TempDir(),
			"login: {provider: {issuer: 'https://id.example.com', clientID: g, claimMappings: {username: {"+name+"}}}}\n"+
				"clusters: [{kubeconfig: k, clientCAFiles: ["+cas+"]}]", Flags{})
		if err != nil {
			t.Fatal(err)
		}
		return c
	}
	for _, c := range []struct {
		running, next, cas string
		refused            bool
	}{
		{"", "prefix: 'sso:'", "ca.crt", true},
		{"", "expression: claims.sub", "ca.crt", true},
		{"", "prefix: ''", "ca.crt", false},
		{"", "prefix: 'sso:'", "", false},
		{"prefix: 'id:'", "prefix: 'sso:'", "ca.crt", false},
	} {
		if _, _, err := read(c.running, "").With(read(c.next, c.cas)); (err != nil) != c.refused {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
