package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/files/strictfile"
)

const sample = `apiVersion: gatehouse.auth/v1
kind: GatewayConfiguration
listen: 127.0.0.1:9443  # a comment
externalURL: ""
tls: {certFile: "", keyFile: ""}
opsListen: ""
dataDir: état
storage:
  etcd: {endpoints: [], caFile: "", certFile: "", keyFile: ""}
  prefix: /gatehouse
  maxStaleness: 90s
authentication:
  anonymous: {enabled: false}
  tokenParam: ""
  clientCAFiles: [../ca.crt, /etc/ca.crt]
  jwt: []
defaultCluster: ""
clusters:
- name: default
  kubeconfig: cluster.kubeconfig
  endpoints: []
  hosts: []
  handoff: impersonate
  clientCAFiles: []
  authorization: {modes: [Node, RBAC]}
  components: []
services: []
audit: {path: ""}
`

func load(t *testing.T, dir, text string, flags Flags) (*Config, error) {
	t.Helper()
	path := filepath.Join(dir, "gatehouse.yaml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	read, err := Read(path)
	if err != nil {
		return nil, err
	}
	return Parse(path, read, flags)
}

func TestPathsAreRelativeToTheFileAndFlagsToTheWorkingFolder(t *testing.T) {
	dir, working := t.TempDir(), t.TempDir()
	t.Chdir(working)
	c, err := load(t, dir, sample, Flags{})
	if err != nil {
		t.Fatal(err)
	}
	got := []any{c.DataDir, c.Clusters[0].Kubeconfig, c.Authentication.ClientCAFiles, c.DefaultCluster,
		c.Authentication.Anonymous.Enabled, c.Authentication.TokenParam, c.Storage.MaxStaleness.Duration()}
	want := []any{dir + "/état", dir + "/cluster.kubeconfig", []string{filepath.Dir(dir) + "/ca.crt", "/etc/ca.crt"}, "default",
		false, "", 90 * time.Second}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}

	c, err = load(t, dir, "", Flags{DataDir: "d", UpstreamKubeconfig: "k"})
	if err != nil {
		t.Fatal(err)
	}
	got = []any{c.DataDir, c.Clusters[0].Kubeconfig, c.Clusters[0].Name, c.Clusters[0].Authorization.Modes, c.Listen,
		c.Authentication.Anonymous.Enabled, c.Authentication.TokenParam, c.Storage.Prefix, c.Storage.MaxStaleness.Duration()}
	want = []any{working + "/d", working + "/k", "default", []authz.Mode{authz.Node, authz.RBAC}, "127.0.0.1:8443",
		true, "access_token", "/gatehouse", time.Minute}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if _, err = load(t, dir, sample, Flags{UpstreamKubeconfig: "k"}); err == nil || !strings.Contains(err.Error(), "drop the flag") {
		t.Errorf("the flag beside clusters gave %v", err)
	}
}

func TestAFileMeansTheSameHoweverItIsSaved(t *testing.T) {
	dir := t.TempDir()
	want, err := load(t, dir, sample, Flags{})
	if err != nil {
		t.Fatal(err)
	}
	asJSON, _ := yaml.YAMLToJSON([]byte(sample))
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(sample)
	for name, text := range map[string]string{
		"BOM":              "\ufeff" + sample,
		"CRLF":             strings.ReplaceAll(sample, "\n", "\r\n"),
		"UTF-16":           utf16,
		"no final newline": strings.TrimSpace(sample),
		"document markers": "# title\n---\n" + sample + "---\n",
		"empty documents":  "---\n---\n" + sample + "...\n",
		"JSON":             string(asJSON),
		"JSON, tabs, BOM":  "\ufeff" + strings.ReplaceAll(string(asJSON), ",", ",\r\n\t"),
		"prefix's slashes": strings.Replace(sample, "/gatehouse\n", "gatehouse/\n", 1),
	} {
		got, err := load(t, dir, text, Flags{})
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v %s", name, err, diff)
		}
	}
}

func TestEachFaultNamesItsKey(t *testing.T) {
	for text, want := range map[string]string{
		"Listen: :1": `"Listen": unknown key; ` +
			`the keys here are admission, allowedOrigins, apiVersion,`,
		"clusters: [{kubeconfig: k, host: [a]}]":          `"clusters[0].host": unknown key; the keys here are authorization,`,
		"listen: :1\nlisten: :2":                          `line 2: key "listen" already set`,
		`{"listen": ":1", "listen": ":2"}`:                `duplicate field "listen"`,
		"listen: :1\n---\nlisten: :2":                     "more than one document",
		"storage:\n\tprefix: /a":                          "spaces, not tabs",
		"storage:\n\u00a0\u00a0prefix: /a":                `\u00a0`,
		"just text":                                       "keys and values",
		"- a":                                             "keys and values",
		"[]":                                              "keys and values",
		"listen: 8443":                                    "listen: must be text",
		"listen: https://a:1":                             `listen: "https://a:1" is not a host and a port`,
		"opsListen: a:99999":                              "opsListen:",
		"apiVersion: gatehouse.auth/v2":                   "this version reads gatehouse.auth/v1",
		"kind: Config":                                    "kind:",
		"externalURL: https://a/path":                     "externalURL:",
		"externalURL: https://user:pw@a":                  "externalURL:",
		"externalURL: a.example.com":                      "externalURL:",
		"tls: {certFile: a}":                              "tls: certFile and keyFile",
		"storage: {maxStaleness: 60}":                     "storage.maxStaleness: must be a length of time",
		"storage: {maxStaleness: soon}":                   `storage.maxStaleness: "soon"`,
		"storage: {maxStaleness: 1ms}":                    "at least 1s",
		"requestTimeout: -1s":                             "requestTimeout:",
		"storage: {prefix: /}":                            "storage.prefix",
		"storage: {prefix: /a/../b}":                      "storage.prefix",
		"storage: {etcd: {caFile: a}}":                    "no endpoints",
		"storage: {etcd: {endpoints: [http://a:1]}}":      "must be https",
		"storage: {etcd: {endpoints: https://a:1}}":       "storage.etcd.endpoints: must be a list",
		`authentication: {anonymous: false}`:              "authentication.anonymous: must be a set of keys",
		`authentication: {anonymous: {enabled: "false"}}`: "authentication.anonymous.enabled: must be true or false",
		"authentication: {tokenParam: watch}":             "authentication.tokenParam",
		"clusters: [{name: a}]":                           "clusters[0].kubeconfig: is missing",
		"clusters: [{name: gatehouse, kubeconfig: k}]":    "own API",
		"clusters: [{name: A/b, kubeconfig: k}]":          "clusters[0].name",
		"clusters: [{name: no, kubeconfig: k}]":           "clusters.name: must be text; put it in quotes",
		"clusters: [{name: a, kubeconfig: k}, {name: a, kubeconfig: k}]":     "clusters[1].name: another cluster",
		"clusters: [{kubeconfig: k, hosts: [a.io, A.io.]}]":                  "listed twice",
		"clusters: [{kubeconfig: k, hosts: ['a.io:443']}]":                   "clusters[0].hosts",
		"clusters: [{kubeconfig: k, handoff: other}]":                        "clusters[0].handoff",
		"clusters: [{kubeconfig: k, authorization: {modes: [rbac]}}]":        `"rbac" is unknown`,
		"clusters: [{kubeconfig: k, authorization: {modes: []}}]":            "needs RBAC or Upstream",
		"clusters: [{kubeconfig: k}]\ndefaultCluster: b":                     `defaultCluster: "b"`,
		"clusters: [{kubeconfig: k, frontProxy: {certFile: a, keyFile: b}}]": "clusters[0].frontProxy: has no effect",
		"storage: {etcd: {endpoints: ['https://a:1', 'https://a:1']}}":       "endpoints[1]: is there twice",
		"profiling: true":                               "opsListen",
		"shutdownDelay: 5":                              "shutdownDelay",
		"allowedOrigins: ['*']":                         "allowedOrigins[0]",
		"trustedProxies: {addresses: [lb.example.com]}": "trustedProxies.addresses",
		"trustedProxies: {proxyProtocol: true}":         "trustedProxies.proxyProtocol",
		"limits: {headerBytes: 1Mi}":                    "limits.headerBytes: must be a whole number",
		"limits: {http2Streams: 0}":                     "limits.http2Streams: must be between",
		"audit: {strict: true}":                         "audit: has no destination",
		"authentication: {jwt: [{issuer: {URL: a}}]}":   `"authentication.jwt[0].issuer.URL": unknown key`,
		"services: [{name: a}]":                         "services[0]: needs a url",
	} {
		if _, err := load(t, t.TempDir(), text, Flags{}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gave: %v\nwant: %s", text, err, want)
		}
	}
}

func FuzzDecode(f *testing.F) {
	for _, seed := range []string{sample, "", "a: &a [*a]", `{"clusters":[null]}`, "---\n---\nlisten: a", "? [a]\n: b"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		c := beforeDecoding()
		if _, err := strictfile.Decode(text, c); err != nil {
			return
		}
		c.applyDefaults()
		c.normalize()
		if c.validate() == nil &&
			(c.RequestTimeout.Duration() <= 0 || c.Storage.MaxStaleness.Duration() < time.Second || len(c.Storage.Prefix) < 2) {
			t.Errorf("an unusable configuration was accepted: %+v", c)
		}
	})
}
