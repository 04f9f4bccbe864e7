package config

import (
	"strings"
	"testing"
)

func TestARecordingRuleThatWouldSelectNothingIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		"rules: [{}]":                         "",
		"rules: [{clusters: [typo]}]":         `recording.rules[0].clusters: "typo" is not among`,
		"rules: [{}, {groups: []}]":           "recording.rules[1].groups: is empty",
		"rules: [{namespaces: ['prod-*']}]":   "not the name of a namespace",
		"rules: [{users: ['*']}]":             "no wildcards",
		"rules: [{exceptUsers: [' padded']}]": `the user or group " padded"`,
		"retention: 30":                       "retention",
		"maxSessionMiB: 0":                    "recording.maxSessionMiB: must be between",
		"maxTotalMiB: 2048":                   "embedded etcd's quota",
		"maxTotalMiB: 8, maxUserMiB: 9":       "recording.maxUserMiB: must be between 1 and",
	} {
		_, err := load(t, t.TempDir(), "recording: {"+text+"}", Flags{})
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
