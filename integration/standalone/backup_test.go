package standalone

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func newSite(t testing.TB, config string) Site {
	s := Site{Dir: Must(Lab(t).NewDir("site"))(t)}
	Check(t, os.WriteFile(filepath.Join(s.Dir, "gatehouse.yaml"), []byte(config), 0o600))
	return s
}

func disableUser(c *Caller, name string) Reply {
	return c.Send("PUT", UsersPath+"/"+name, fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"disabled":true}}`, name))
}

func revokeCertificate(c *Caller, fingerprint string) Reply {
	return c.Send("POST", OwnPath+"certificaterevocations", fmt.Sprintf(`{"metadata":{"name":%q}}`, fingerprint))
}

func unzipped(t testing.TB, file string) string {
	t.Helper()
	return string(Must(io.ReadAll(Must(gzip.NewReader(strings.NewReader(file)))(t)))(t))
}

func TestARestoreKeepsRevocationsAndMovesAStoreOutAndBack(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, fmt.Sprintf("audit: {path: audit.log, policyFile: %s}", WriteFile(t, "policy.yaml", []byte(AuditEverything))))
	here, admin, tokens := Site{Dir: g.Dir}, g.As(t, g.Admin()), map[string]string{}
	for _, name := range []string{"kept", "revoked", "disabled", "deleted"} {
		AddUser(admin, name).Is(t, 201)
		tokens[name] = CreateToken(admin, name).Token(t)
	}
	lost := g.CertFor(t, "kept")
	works := func(g *Gateway, names ...string) {
		t.Helper()
		for name, token := range tokens {
			got := g.WithToken(t, token).Get(TokensPath)
			if strings.Contains(strings.Join(names, " "), name) {
				got.Is(t, 200, NameOf(token))
			} else {
				got.Is(t, 401)
			}
		}
	}

	first := filepath.Join(t.TempDir(), "first.backup")
	Contains(t, Says(t, here.Run(t, "backup", first)), "Backing up: 0%", "the embedded store", "CA's key")
	Equal(t, Must(os.Stat(first))(t).Mode(), fs.FileMode(0o600))
	file := ReadFile(t, first)
	Fails(t, here.Run(t, "backup", first), "--overwrite")
	Equal(t, ReadFile(t, first), file)
	Lacks(t, unzipped(t, file), tokens["kept"][10:])

	// The route is a stream, which no requestTimeout cuts, and has no key.
	routed := admin.Get("/gatehouse/backup").Is(t, 200)
	Contains(t, unzipped(t, routed.Body), "users/kept")
	Lacks(t, unzipped(t, routed.Body), "ca.key")
	FindEvent(t, func() string { return g.AuditLog(t) }, routed.Header.Get("Audit-Id"), `"stage":"ResponseStarted"`)
	Equal(t, g.EventOf(t, routed).ResponseObject == nil, true)
	admin.Send("POST", "/gatehouse/backup", "").Is(t, 405)
	admin.Get("/gatehouse/backup", "Impersonate-User: kept", "Impersonate-Group: system:masters").Is(t, 403, "system:admin alone")
	g.WithToken(t, tokens["kept"]).Get("/gatehouse/backup").Is(t, 403)

	admin.Send("DELETE", TokensPath+"/"+NameOf(tokens["revoked"]), "").Is(t, 200)
	admin.Send("DELETE", UsersPath+"/deleted", "").Is(t, 200)
	disableUser(admin, "disabled").Is(t, 200)
	OK(t, g.Admin().CLI(t, "cert", "revoke", lost.Kubeconfig))
	tokens["later"] = CreateToken(admin, "kept").Token(t)
	before := Decode[v1.UserList](t, admin.Get(UsersPath).Body).ResourceVersion
	Fails(t, here.Run(t, "restore", first), "stop it first")
	Check(t, g.Stop())

	database := ReadFile(t, g.Data("etcd/member/snap/db"))
	Fails(t, here.Reading(file[:len(file)-9]).Run(t, "restore", "-"), "cut short or damaged", "nothing was changed")
	Equal(t, ReadFile(t, g.Data("etcd/member/snap/db")) == database, true)
	remarks := Says(t, here.Run(t, "restore", first))
	Contains(t, remarks, "Verifying: 0%", "Restoring: 0%", "certificaterevocations=1, users=1",
		"accesstokens=2, users=1", "before-restore-")
	Contains(t, remarks, "put back from a snapshot", "keys=2")
	Lacks(t, remarks, "come back")
	saved := Must(filepath.Glob(g.Data("before-restore-*.backup")))(t)
	Equal(t, len(saved), 1)
	Contains(t, unzipped(t, ReadFile(t, saved[0])), NameOf(tokens["later"]), "ca.key")
	g.StartAgain(t)
	works(g, "kept")
	g.As(t, lost).Get(TokensPath).Is(t, 401, "revoked")
	g.As(t, g.Admin()).Get(UsersPath+"/deleted").Is(t, 404)
	g.As(t, g.Admin()).Get(UsersPath+"?watch=1&resourceVersion="+before).Is(t, 410, "list again")
	Check(t, g.Stop())

	// To an external store that a gateway with a CA of its own has begun.
	etcd, prefix := EtcdClient(t), "/"+Unique("moved")
	moved := StartGateway(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	Check(t, moved.Stop())
	AwaitLeaving(t, etcd, prefix)
	otherKey, there := ReadFile(t, moved.Data("pki/ca.key")), Site{Dir: moved.Dir}
	Must(etcd.Put(t.Context(), prefix+"/live/replicas/elsewhere", ""))(t)
	Must(etcd.Put(t.Context(), prefix+"/live/message", "left alone"))(t)
	untouched := Dump(t, etcd, prefix)
	Fails(t, there.Run(t, "restore", first), "another CA", "--replace-ca", "--keep-ca")
	Fails(t, there.Run(t, "restore", first, "--replace-ca"), "stop them all")
	Equal(t, Dump(t, etcd, prefix), untouched)
	Equal(t, ReadFile(t, moved.Data("pki/ca.key")), otherKey)
	Must(etcd.Delete(t.Context(), prefix+"/live/replicas/", clientv3.WithPrefix()))(t)
	Contains(t, Says(t, there.Reading(OK(t, here.Run(t, "backup", "-"))).Run(t, "restore", "-", "--replace-ca")),
		"Warning", "come back", "--drop-tokens")
	Equal(t, Dump(t, etcd, prefix)["live/message"], "left alone")
	Equal(t, ReadFile(t, moved.Data("pki/seal.key")), ReadFile(t, g.Data("pki/seal.key")))
	header, _, _ := strings.Cut(unzipped(t, ReadFile(t, Must(filepath.Glob(moved.Data("before-restore-*.backup")))(t)[0])), "\n")
	Equal(t, bytes.Equal(Decode[struct{ PKI map[string][]byte }](t, header).PKI["ca.key"], []byte(otherKey)), true)
	moved.StartAgain(t)
	works(moved, "kept")
	moved.As(t, lost).Get(TokensPath).Is(t, 401, "revoked")

	// And back over the old embedded store, which never had the new token.
	tokens["newest"] = CreateToken(moved.As(t, g.Admin()), "kept").Token(t)
	OK(t, there.Run(t, "backup", first, "--overwrite"))
	Lacks(t, unzipped(t, ReadFile(t, first)), "live/")
	OK(t, here.Run(t, "restore", first))
	g.StartAgain(t)
	works(g, "kept", "newest")
	g.As(t, g.Admin()).Get(UsersPath+"?watch=1&resourceVersion=999999999").Is(t, 410)
}

func TestAGatewayWritesNothingOnceItsStoresFormatHasAdvanced(t *testing.T) {
	t.Parallel()
	etcd, prefix := EtcdClient(t), "/"+Unique("advanced")
	g := StartGateway(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	at := Site{Dir: g.Dir}
	Contains(t, Says(t, at.Run(t, "store", "upgrade")), "format 2", "Nothing was changed")
	Must(etcd.Put(t.Context(), prefix+"/format", "3"))(t)
	AddUser(g.As(t, g.Admin()), "late").Is(t, 503, "newer version")
	Check(t, g.Stop())
	AwaitLeaving(t, etcd, prefix)
	before, backup := Dump(t, etcd, prefix), Must(filepath.Abs(filepath.Join(fixtureDir, "backup.jsonl")))(t)
	for _, args := range [][]string{{"backup", "-"}, {"restore", backup, "--replace-ca"}, {"store", "upgrade"}} {
		Fails(t, at.Run(t, args...), `has format "3"`, "newer version")
	}
	Equal(t, Dump(t, etcd, prefix), before)
	Equal(t, before["users/late"], "")
}
