package config

import (
	"strings"
	"testing"
)

func TestAGrantsKeyThatCouldOfferMoreThanItSaysIsRefused(t *testing.T) {
	const rota = "onCall: [{groups: [pager], roles: [edit], "
	for text, key := range map[string]string{
		"roles: []":                   "grants.roles: is empty",
		"roles: ['*']":                "grants.roles[0]",
		"roles: [Role/view]":          "grants.roles[0]",
		"maxDuration: soon":           "grants.maxDuration",
		"webhook: {caFile: ca.crt}":   "grants.webhook.caFile",
		"onCall: [{roles: [edit]}]":   "grants.onCall[0]: needs groups",
		"onCall: [{groups: [pager]}]": "grants.onCall[0]: needs groups",
		rota + "namespaces: []}]":     "grants.onCall[0].namespaces: is empty",
		rota + "namespaces: ['']}]":   "grants.onCall[0].namespaces[0]",
		rota + "clusters: [absent]}]": "grants.onCall[0].clusters[0]",
		"onCall: [{groups: ['system:authenticated'], roles: [edit]}]": "grants.onCall[0].groups[0]",
	} {
		if _, err := load(t, t.TempDir(), "grants: {"+text+"}", Flags{}); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s: got %v", text, err)
		}
	}
}
