package cluster

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"testing"

	"k8s.io/apimachinery/pkg/types"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestPeoplesDataOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	const dir = "../testdata/format-1-people"
	keys, etcd, prefix := FixtureKeys(t, dir), EtcdClient(t), "/"+Unique("fixture")
	for key, value := range keys {
		Must(etcd.Put(t.Context(), prefix+"/"+key, value))(t)
	}
	has := Decode[struct{ SealKey, Token string }](t, ReadFile(t, filepath.Join(dir, "credentials-for-tests-only.json")))
	home := Must(Lab(t).NewDir("gateway"))(t)
	Check(t, os.MkdirAll(filepath.Join(home, "data", "pki"), 0o700))
	Check(t, os.WriteFile(filepath.Join(home, "data", "pki", "seal.key"), []byte(has.SealKey), 0o600))
	g := StartGatewayIn(t, home, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""), "--upstream-kubeconfig", Enrolled(t))
	_, vault := OpenVault(t, g, prefix)

	type object struct{ Spec, Status map[string]any }
	admin, seen := g.As(t, g.Admin()), map[string]bool{}
	for key, value := range keys {
		switch folder, name := path.Split(key); folder {
		case "users/", "accesstokens/", "grants/":
			stored, got := Decode[object](t, value), admin.Get(OwnPath+key)
			if end, _ := stored.Status["expiresAt"].(string); got.Code == 404 && end < "2100" {
				continue // What has ended is deleted in time.
			}
			served := Decode[object](t, got.Is(t, 200).Body)
			delete(served.Status, "actions")
			Equal(t, served, stored)
			seen[folder] = true
		case "recordings/by-name/":
			Equal(t, g.Cast(t, name)["o"], "recorded in the fixture\n")
			seen[folder] = true
		case "sealed/refresh-tokens/":
			secret, _, err := vault.RefreshToken(t.Context(), types.UID(name))
			seen[folder] = err == nil && len(secret) > 0
		}
	}
	Equal(t, fmt.Sprint(seen), "map[accesstokens/:true grants/:true recordings/by-name/:true sealed/refresh-tokens/:true users/:true]")
	g.WithToken(t, has.Token).AwaitRight("kube-public")

	g.UpgradeForTheFleet(t, prefix)
	g.WithToken(t, has.Token).AwaitRight("kube-public")
}
