package harness

import (
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/storage"
)

// OnEtcd configures a store in the shared etcd, reached at an address.
func OnEtcd(t testing.TB, addr, prefix, more string) string {
	t.Helper()
	return StorageConfig(SharedEtcd(t), addr, prefix, more)
}

// StorageConfig is OnEtcd for any etcd.
func StorageConfig(etcd *lab.Etcd, addr, prefix, more string) string {
	return fmt.Sprintf("storage: {prefix: %s, etcd: {endpoints: [https://%s], caFile: %s, certFile: %s, keyFile: %s}, %s}\n",
		prefix, addr, etcd.CAFile, etcd.CertFile, etcd.KeyFile, more)
}

func EtcdClient(t testing.TB) *clientv3.Client {
	t.Helper()
	client := Must(SharedEtcd(t).Client())(t)
	t.Cleanup(func() { client.Close() })
	return client
}

func Dump(t testing.TB, etcd *clientv3.Client, prefix string) map[string]string {
	t.Helper()
	all := map[string]string{}
	for _, kv := range Must(etcd.Get(t.Context(), prefix+"/", clientv3.WithPrefix()))(t).Kvs {
		all[strings.TrimPrefix(string(kv.Key), prefix+"/")] = string(kv.Value)
	}
	return all
}

const OwnPath = "/gatehouse/apis/gatehouse.auth/v1/"

// Site is a gateway's working folder, with its gatehouse.yaml.
type Site struct {
	Dir   string
	stdin io.Reader
}

func (s Site) Run(t testing.TB, args ...string) lab.Result {
	return Lab(t).Run(t.Context(), lab.Command{
		Name: "gatehouse", Dir: s.Dir, Stdin: s.stdin, Args: append(args, "--config", "gatehouse.yaml"),
	})
}

func (s Site) Reading(text string) Site { return Site{s.Dir, strings.NewReader(text)} }

// Says returns the remarks of a command that must have succeeded.
func Says(t testing.TB, result lab.Result) string {
	t.Helper()
	Check(t, result.Err())
	return result.Stderr
}

func AddUser(c *Caller, name string) Reply {
	return c.Send("POST", UsersPath, fmt.Sprintf(`{"metadata":{"name":%q}}`, name))
}

func FixtureKeys(t testing.TB, dir string) map[string]string {
	keys := map[string]string{}
	for line := range strings.Lines(ReadFile(t, filepath.Join(dir, "store.jsonl"))) {
		stored := Decode[struct {
			Key, Text string
			Base64    []byte
		}](t, line)
		keys[stored.Key] = stored.Text + string(stored.Base64)
	}
	return keys
}

func OpenVault(t *testing.T, g *Gateway, prefix string) (*storage.Store, *storage.Vault) {
	store := Must(storage.Open(t.Context(), storage.Options{
		Endpoints: []string{SharedEtcd(t).URL()}, Prefix: prefix, LookOnly: true, Log: slog.Default(), TLS: func() *tls.Config {
			return &tls.Config{
				RootCAs:      Must(pki.ReadBundle(SharedEtcd(t).CAFile))(t).Pool,
				Certificates: []tls.Certificate{*Must(pki.ReadPair(SharedEtcd(t).CertFile, SharedEtcd(t).KeyFile))(t)},
			}
		},
	}))(t)
	t.Cleanup(store.Close)
	return store, Must(store.Vault(Must(hex.DecodeString(strings.TrimSpace(ReadFile(t, g.Data("pki/seal.key")))))(t)))(t)
}

// AwaitLeaving outlasts the keys of a stopped gateway that etcd was too slow to delete for it.
func AwaitLeaving(t testing.TB, etcd *clientv3.Client, prefix string) {
	t.Helper()
	Eventually(t, func() error {
		if left := fmt.Sprint(Dump(t, etcd, prefix+"/live")); strings.Contains(left, "replicas/") || strings.Contains(left, "leader/") {
			return fmt.Errorf("still there: %s", left)
		}
		return nil
	})
	Must(etcd.Delete(t.Context(), prefix+"/live/known/", clientv3.WithPrefix()))(t) // Too long to wait for.
}

// UpgradeForTheFleet demands that a store of format 1 refuses all that the first release would misread,
// that an upgrade keeps every key, and that it then takes all that.
func (g *Gateway) UpgradeForTheFleet(t testing.TB, prefix string) {
	t.Helper()
	const everyone = "subjects: [{kind: Group, name: all}], "
	manifests := []string{
		"{apiVersion: gatehouse.auth/v1, kind: Cluster, metadata: {name: edge}}",
		FleetBindingManifest("view", everyone+"clusterSelector: {matchLabels: {a: b}}, clusterRole: view, clusterWide: true"),
		DenyManifest("selecting", everyone+"clusterSelector: {}, "+ReadMaps),
		DenyManifest("yielding", everyone+"unless: {networks: [192.0.2.0/24]}, "+ReadMaps),
		DenyManifest("redacting", everyone+"effect: Redact, "+ReadMaps),
		GrantPolicyManifest("edit", "requesters: [{kind: Group, name: all}], roles: [edit], approvers: ["+ApprovedBy(1, "all")+"]"),
		PolicyManifest("selecting", "namespaceSelector: {}, "+RulesFor("", "pods", "CREATE")+", "+Validating("true")),
	}
	for _, manifest := range manifests {
		Fails(t, g.Admin().OwnFile(t, manifest, "create"), "gatehouse store upgrade")
	}
	g.As(t, g.NewAccount(t, "owner")).Send("POST", TokensPath, `{"spec":{"agent":"helper"}}`).Is(t, 422, "gatehouse store upgrade")
	etcd := EtcdClient(t)
	Check(t, g.Stop())
	AwaitLeaving(t, etcd, prefix)
	want := Dump(t, etcd, prefix)
	OK(t, Site{Dir: g.Dir}.Run(t, "store", "upgrade"))
	got := Dump(t, etcd, prefix)
	Equal(t, got["format"], "2")
	for key, value := range want {
		if key != "format" && !strings.HasPrefix(key, "live/") {
			Equal(t, key+got[key], key+value)
		}
	}
	g.StartAgain(t)
	OK(t, g.Admin().OwnFile(t, strings.Join(manifests, "\n---\n"), "create", "--validate=false"))
}
