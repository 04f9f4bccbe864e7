package manifest

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
)

const (
	role = `apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: r}
rules:
- {apiGroups: [""], resources: [pods], verbs: [get]}
`
	binding = `apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: b}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: r}
subjects: [{kind: User, name: é}]
`
	roleJSON = `{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"Role","metadata":{"name":"r"},` +
		`"rules":[{"apiGroups":[""],"resources":["pods"],"verbs":["get"]}]}`
	bindingJSON = `{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"RoleBinding","metadata":{"name":"b"},` + "\n\t" +
		`"roleRef":{"kind":"Role","name":"r"},"subjects":[{"kind":"User","name":"\u00e9"}]}`
	clean = role + "---\n" + binding
)

func objects(text string) (all []Object, _ error) {
	set, err := Read([]string{"-"}, strings.NewReader(text), Options{Namespace: "n"})
	for _, e := range set.Entries {
		all = append(all, e.Object)
	}
	return all, err
}

func TestFilesAsPeopleSaveThemReadAsCleanOnes(t *testing.T) {
	want, err := objects(clean)
	if err != nil || len(want) != 2 || want[1].Namespace != "n" {
		t.Fatal(want, err)
	}
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	for name, text := range map[string]string{
		"BOM and CRLF":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"CR":               strings.ReplaceAll(clean, "\n", "\r"),
		"UTF-16":           utf16,
		"joined with BOMs": "\ufeff" + role + "---\n\ufeff" + binding,
		"empty documents":  "%YAML 1.1\n---\n# Nothing.\n--- # One.\n" + role + "...\n---  \n---\n" + binding + "---",
		"v1beta1":          strings.ReplaceAll(strings.ReplaceAll(clean, "/v1", "/v1beta1"), "apiGroup: rbac.authorization.k8s.io, ", ""),
		"exported": strings.ReplaceAll(clean, "metadata: {",
			"metadata: {uid: u, resourceVersion: '1', creationTimestamp: null, namespace: 'n', "),
		"a merge":        strings.Replace(clean, `{apiGroups: [""],`, `{<<: {verbs: [list]}, apiGroups: [""],`, 1),
		"twice":          clean + "---\n" + clean,
		"JSON values":    roleJSON + "\n" + bindingJSON,
		"JSON documents": "--- " + roleJSON + "\n---\n" + bindingJSON,
		"a JSON array":   "[" + roleJSON + ",\n\t" + bindingJSON + "]",
		"nested lists":   `{"kind":"List","apiVersion":"v1","items":[` + roleJSON + `,{"kind":"List","items":[` + bindingJSON + `]}]}`,
		"a typed list": "{apiVersion: rbac.authorization.k8s.io/v1, kind: RoleList, " +
			"items: [{metadata: {name: r}, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}]}\n---\n" + binding,
		"other kinds": clean + "---\n{apiVersion: v1, kind: Pod, a: 1, a: 2}\n---\n" +
			"{apiVersion: iam.example.com/v1, kind: Role}\n---\n{apiVersion: x/v1, kind: AllowList}",
	} {
		got, err := objects(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
}

func TestAFaultIsNamedByFileDocumentAndField(t *testing.T) {
	second := func(old, with string) string {
		return "# First.\n" + binding + "---\n" + strings.Replace(role, old, with, 1)
	}
	for text, want := range map[string]string{
		second("verbs", "resourceName: [x], verbs"): `stdin, document 2 (line 8), Role "r": unknown field "rules[0].resourceName"`,
		second("verbs: [get]", "verbs: get"):        `document 2 (line 8), Role "r": rules.verbs: must be a list`,
		second("verbs: [get]", "verbs: []"):         "rules[0].verbs: Required",
		second("rules:", "Rules:"):                  `unknown field "Rules"`,
		second("rules:", "subjects: []\nrules:"):    `unknown field "subjects"`,
		second("name: r", "name: no"):               "metadata.name: must be text",
		second("name: r", "name: a/b"):              "metadata.name: Invalid",
		second("{name: r}", "{}"):                   "metadata.name: Required",
		second("kind: Role", "kind: Roles"):         `kind: is "Roles"`,
		second("kind: Role", "kind: role"):          `kind: is "role"`,
		second("kind: Role\n", ""):                  "kind: is missing",
		second("k8s.io/v1", "k8s.io/v2"):            "apiVersion: is",
		second("k8s.io/v1", "k8s.io"):               "apiVersion: is",
		second("authorization", "authorisation"):    "apiVersion: is",
		second("- {api", "\t- {api"):                "document 2: line 12",
		second("rules:", "rules: []\nrules:"):       `key "rules" already set`,
		second("name: r", "name: {{ .Name }}"):      "render it first",
		role + binding:                              `put a line "---"`,
		"{apiVersion: v1, kind: Pod}\n" + role:      "more follows the object that begins on line 1",
		"  apiVersion: v1\n  kind: Pod\n" + role:    "more follows",
		"```yaml\n" + role + "```\n":                "Markdown",
		"404: Not Found":                            "kind: is missing",
		"<html>":                                    "plain text",
		roleJSON + bindingJSON[:30]:                 "no JSON",
		`{"kind":"List","item":[]}`:                 "items: must be",
		"a: \xff":                                   "UTF-8",
	} {
		if _, err := objects(text); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v\nwant %s, for:\n%s", err, want, text)
		}
	}
}

func TestAFoldersManifestsAreRead(t *testing.T) {
	dir := t.TempDir()
	if _, err := Read([]string{dir}, nil, Options{Namespace: "n"}); !strings.Contains(fmt.Sprint(err), "has no .yaml") {
		t.Errorf("an empty folder gave %v", err)
	}
	for name, text := range map[string]string{"a.YML": role, "b.json": bindingJSON, "._a.yaml": "\x00", "README.md": "# Policy"} {
		os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)
	}
	if set, err := Read([]string{dir}, nil, Options{Namespace: "n"}); err != nil || len(set.Entries) != 2 {
		t.Errorf("got %v, %v", set, err)
	}
}

func FuzzRead(f *testing.F) {
	for _, seed := range []string{clean, roleJSON + bindingJSON, "[[null]]", "---\n...\n--- |\n a"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		all, err := objects(text)
		for _, o := range all {
			if faults := o.validate(); err == nil && len(faults) > 0 {
				t.Errorf("%v was returned with %v", o, faults)
			}
		}
	})
}
