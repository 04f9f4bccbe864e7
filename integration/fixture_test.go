package integration

import (
	"crypto/tls"
	"encoding/hex"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/storage"
)

const fixtureDir = "testdata/format-1"

func fixtureKeys(t testing.TB, dir string) map[string]string {
	keys := map[string]string{}
	for line := range strings.Lines(readFile(t, filepath.Join(dir, "store.jsonl"))) {
		stored := decode[struct {
			Key, Text string
			Base64    []byte
		}](t, line)
		keys[stored.Key] = stored.Text + string(stored.Base64)
	}
	return keys
}

func TestStoredDataOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	keys, etcd, prefix := fixtureKeys(t, fixtureDir), etcdClient(t), "/"+unique("fixture")
	config := onEtcd(theEtcd.Addr, prefix, "")

	// The backup gives the same keys, and the CA.
	at := newSite(t, config)
	ok(t, at.run(t, "restore", must(filepath.Abs(filepath.Join(fixtureDir, "backup.jsonl")))(t)))
	restored := dump(t, etcd, prefix)
	contains(t, restored["lineage"], decode[struct{ ID string }](t, keys["lineage"]).ID)
	restored["lineage"] = keys["lineage"]
	equal(t, restored, keys)
	for key := range keys {
		leased := must(etcd.Get(t.Context(), prefix+"/"+key))(t).Kvs[0].Lease != 0
		equal(t, leased, strings.HasPrefix(key, "sealed/") || strings.HasPrefix(key, "spent/"))
	}

	// The gateway gets them as they were stored, with no restore between.
	prefix = "/" + unique("fixture")
	for key, value := range keys {
		must(etcd.Put(t.Context(), prefix+"/"+key, value))(t)
	}
	g := startGatewayIn(t, at.dir, onEtcd(theEtcd.Addr, prefix, ""))
	admin, folders := g.as(t, g.admin()), map[string]bool{}
	for key := range keys {
		folder, name, _ := strings.Cut(key, "/")
		switch folders[folder] = true; folder {
		case "roles", "rolebindings":
			admin.get("/gatehouse/apis/rbac.authorization.k8s.io/v1/namespaces/shop/"+folder+"/"+strings.TrimPrefix(name, "shop/")).is(t, 200)
		case "clusterroles", "clusterrolebindings":
			admin.get("/gatehouse/apis/rbac.authorization.k8s.io/v1/"+key).is(t, 200)
		case "users", "accesstokens", "sshkeys", "certificates", "certificaterevocations", "denyrules", "admissionpolicies":
			admin.get(ownPath+key).is(t, 200)
		}
	}
	equal(t, strings.Join(slices.Sorted(maps.Keys(folders)), " "), "accesstokens accesstokens-by-user admissionpolicies certificaterevocations certificates "+
		"clusterrolebindings clusterroles denyrules format lineage revoked-accesstokens rolebindings roles sealed spent sshkeys sshkeys-by-hash users")

	has := decode[struct {
		Token, ScopedToken, RevokedToken, DisabledToken string
		Certificate, RevokedCertificate                 lab.Pair
		SSHKey                                          []byte
	}](t, readFile(t, filepath.Join(fixtureDir, "credentials-for-tests-only.json")))
	alice := g.withToken(t, has.Token)
	alice.get(usersPath).is(t, 200, "mallory")
	alice.get("/gatehouse/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles").is(t, 200)
	equal(t, len(tokenNames(t, alice.get(tokensPath).is(t, 200).body)), 2)
	alice.get(ownPath+"denyrules").is(t, 403, "Denied by the fixture")
	contains(t, alice.send("POST", usersPath, `{"metadata":{"name":"eve"}}`).body, "Refused by the fixture")
	g.withToken(t, has.ScopedToken).get(usersPath).is(t, 403, "scope")
	g.withToken(t, has.DisabledToken).get(usersPath).is(t, 401, "disabled")
	g.withToken(t, has.RevokedToken).get(usersPath).is(t, 401)
	admin.send("DELETE", tokensPath+"/"+nameOf(has.RevokedToken), "").is(t, 200, "already been revoked")
	g.withCert(t, has.Certificate).get(usersPath).is(t, 200)
	g.withCert(t, has.RevokedCertificate).get(usersPath).is(t, 401, "revoked")
	g.withToken(t, strings.TrimSpace(ok(t, g.login(t, nil, "--key", writeFile(t, "id", has.SSHKey))))).get(usersPath).is(t, 200)

	// No route shows a sealed secret.
	store, vault := openVault(t, g, prefix)
	equal(t, string(must(vault.Recall(t.Context(), "component-tokens/"+strings.Repeat("0", 64)))(t)), "for tests only")
	equal(t, must(store.Spend(t.Context(), "ssh-challenges/for-tests-only", patience))(t), false)
}

func openVault(t *testing.T, g *gateway, prefix string) (*storage.Store, *storage.Vault) {
	store := must(storage.Open(t.Context(), storage.Options{
		Endpoints: []string{theEtcd.URL()}, Prefix: prefix, LookOnly: true, Log: slog.Default(), TLS: func() *tls.Config {
			return &tls.Config{RootCAs: must(pki.ReadBundle(theEtcd.CAFile))(t).Pool, Certificates: []tls.Certificate{*must(pki.ReadPair(theEtcd.CertFile, theEtcd.KeyFile))(t)}}
		},
	}))(t)
	t.Cleanup(store.Close)
	return store, must(store.Vault(must(hex.DecodeString(strings.TrimSpace(readFile(t, g.Data("pki/seal.key")))))(t)))(t)
}

func TestPeoplesDataOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	const dir = "testdata/format-1-people"
	keys, etcd, prefix := fixtureKeys(t, dir), etcdClient(t), "/"+unique("fixture")
	for key, value := range keys {
		must(etcd.Put(t.Context(), prefix+"/"+key, value))(t)
	}
	has := decode[struct{ SealKey, Token string }](t, readFile(t, filepath.Join(dir, "credentials-for-tests-only.json")))
	home := must(theLab.NewDir("gateway"))(t)
	check(t, os.MkdirAll(filepath.Join(home, "data", "pki"), 0o700))
	check(t, os.WriteFile(filepath.Join(home, "data", "pki", "seal.key"), []byte(has.SealKey), 0o600))
	g := startGatewayIn(t, home, onEtcd(theEtcd.Addr, prefix, ""), "--upstream-kubeconfig", enrolled)
	_, vault := openVault(t, g, prefix)

	type object struct{ Spec, Status map[string]any }
	admin, seen := g.as(t, g.admin()), map[string]bool{}
	for key, value := range keys {
		switch folder, name := path.Split(key); folder {
		case "users/", "accesstokens/", "grants/":
			stored, got := decode[object](t, value), admin.get(ownPath+key)
			if end, _ := stored.Status["expiresAt"].(string); got.code == 404 && end < "2100" {
				continue // What has ended is deleted in time.
			}
			served := decode[object](t, got.is(t, 200).body)
			delete(served.Status, "actions")
			equal(t, served, stored)
			seen[folder] = true
		case "recordings/by-name/":
			equal(t, g.cast(t, name)["o"], "recorded in the fixture\n")
			seen[folder] = true
		case "sealed/refresh-tokens/":
			secret, _, err := vault.RefreshToken(t.Context(), types.UID(name))
			seen[folder] = err == nil && len(secret) > 0
		}
	}
	equal(t, fmt.Sprint(seen), "map[accesstokens/:true grants/:true recordings/by-name/:true sealed/refresh-tokens/:true users/:true]")
	g.withToken(t, has.Token).awaitRight("kube-public")
}
