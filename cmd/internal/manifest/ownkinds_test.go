package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const denyRule = `apiVersion: gatehouse.auth/v1
kind: DenyRule
metadata: {name: d}
spec:
  subjects: [{kind: Group, name: dev}]
  rules: [{apiGroups: [""], resources: [secrets], verbs: [get]}]
`

func readAll(text string) (*Set, error) {
	return Read([]string{"-"}, strings.NewReader(text), Options{Namespace: "n", AllKinds: true})
}

func TestADenyRuleReadsTheSameInEveryForm(t *testing.T) {
	const spec = `{"subjects":[{"kind":"Group","name":"dev"}],"rules":[{"verbs":["get"],"apiGroups":[""],"resources":["secrets"]}]}`
	const asJSON = `{"spec": ` + spec + `, "metadata": {"name": "d"}, "kind": "DenyRule", "apiVersion": "gatehouse.auth/v1"}`
	for _, text := range []string{
		denyRule, asJSON, denyRule + "---\n" + asJSON, "\ufeff" + strings.ReplaceAll(denyRule, "\n", "\r\n"),
		`{"apiVersion":"gatehouse.auth/v1","kind":"DenyRuleList","items":[{"metadata":{"name":"d","uid":"u"},"spec":` + spec + `}]}`,
		denyRule + "---\n{apiVersion: gatehouse.auth/v1, kind: User}\n---\n{apiVersion: gatehouse.auth/v1, kind: GatewayConfiguration}",
	} {
		set, err := readAll(text)
		if err != nil || len(set.Entries) != 1 || string(set.Entries[0].Spec) != spec || !set.Has(Key{Kind: "DenyRule", Name: "d"}) {
			t.Errorf("got %+v, %v, for:\n%s", set, err, text)
		}
	}
	if all, err := objects(denyRule); err != nil || len(all) > 0 {
		t.Errorf("without AllKinds: %v, %v", all, err)
	}
}

func TestNoDenyRuleIsMissedInSilence(t *testing.T) {
	edited := func(old, with string) string { return strings.Replace(denyRule, old, with, 1) }
	for text, want := range map[string]string{
		edited("DenyRule", "DenyRules"):                                  `kind: is "DenyRules"`,
		`{"apiVersion": "v1", "kind": "list", "items": []}`:              "must end in List",
		edited("DenyRule", "denyrule"):                                   `kind: is "denyrule"`,
		edited("auth/v1", "auth/v2"):                                     "apiVersion: is",
		edited("auth/v1", "auth"):                                        "apiVersion: is",
		edited("gatehouse.auth", "Gatehouse.io"):                         "apiVersion: is",
		edited("gatehouse.auth/", ""):                                    "apiVersion: is",
		edited("  rules", "  cluster: [a]\n  rules"):                     `unknown field "spec.cluster"`,
		edited("  rules", "  subjects: []\n  rules"):                     `key "subjects" already set`,
		edited("  rules", "rules"):                                       `unknown field "rules"`,
		edited("name: dev", "name: no"):                                  "must be text",
		edited("{name: d}", "{}"):                                        "metadata.name: Required",
		denyRule + "---\n" + edited("secrets", "pods"):                   "rename one of them",
		edited("gatehouse.auth", "policies.example.com"):                 "doubt: stdin, document 1 (line 1): this DenyRule is skipped",
		"{apiVersion: gatehouse.auth/v1, kind: DenyRuleList, Items: []}": "items: must be a list",
		edited("auth/v1\nkind: DenyRule", "io/v1\nkind: Deny"):           "doubt: stdin",
		"{apiVersion: auth.example.com/v1, kind: DenyRules}":             "doubt: stdin",
		edited("name: d}", "name: d, namespace: shop}"):                  "limits nothing",
	} {
		set, err := readAll(text)
		if got := fmt.Sprint(err, set.Warnings, " doubt: ", strings.Join(set.Doubts, "")); !strings.Contains(got, want) {
			t.Errorf("got %s\nwant %s, for:\n%s", got, want, text)
		}
	}
}

func TestFoldersBelowAreReadOrDoubted(t *testing.T) {
	dir := t.TempDir()
	for name, text := range map[string]string{"a.yaml": role, "deny/prod/d.yaml": denyRule, ".github/ci.yaml": "on: push"} {
		os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700)
		os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)
	}
	check := func(options Options, entries, doubts int, paths ...string) {
		t.Helper()
		options.Namespace = "n"
		if set, err := Read(paths, nil, options); err != nil || len(set.Entries) != entries || len(set.Doubts) != doubts {
			t.Errorf("%+v gives %+v, %v", options, set, err)
		}
	}
	check(Options{}, 1, 0, dir)
	check(Options{AllKinds: true}, 1, 1, dir)
	check(Options{AllKinds: true}, 2, 0, dir, dir+"/deny/prod/")
	check(Options{AllKinds: true, Recursive: true}, 2, 0, dir)

	os.Mkdir(filepath.Join(dir, "submodule"), 0o700)
	os.Symlink(filepath.Join(dir, "gone"), filepath.Join(dir, "deny", "link"))
	check(Options{}, 1, 0, dir)
	check(Options{AllKinds: true, Recursive: true}, 2, 2, dir)

	os.Symlink(dir, filepath.Join(dir, "loop"))
	if _, err := Read([]string{dir}, nil, Options{Namespace: "n", Recursive: true}); !strings.Contains(fmt.Sprint(err), "leads back") {
		t.Errorf("a loop gave %v", err)
	}
}
