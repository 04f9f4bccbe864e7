package integration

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
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const ownPath = "/gatehouse/apis/gatehouse.auth/v1/"

// site is a gateway's working folder, with its gatehouse.yaml.
type site struct {
	dir   string
	stdin io.Reader
}

func newSite(t testing.TB, config string) site {
	s := site{dir: must(theLab.NewDir("site"))(t)}
	check(t, os.WriteFile(filepath.Join(s.dir, "gatehouse.yaml"), []byte(config), 0o600))
	return s
}

func (s site) run(t testing.TB, args ...string) lab.Result {
	return theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Dir: s.dir, Stdin: s.stdin, Args: append(args, "--config", "gatehouse.yaml")})
}

func (s site) reading(text string) site { return site{s.dir, strings.NewReader(text)} }

// says returns the remarks of a command that must have succeeded.
func says(t testing.TB, result lab.Result) string {
	t.Helper()
	check(t, result.Err())
	return result.Stderr
}

func addUser(c *caller, name string) reply {
	return c.send("POST", usersPath, fmt.Sprintf(`{"metadata":{"name":%q}}`, name))
}

func disableUser(c *caller, name string) reply {
	return c.send("PUT", usersPath+"/"+name, fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"disabled":true}}`, name))
}

func revokeCertificate(c *caller, fingerprint string) reply {
	return c.send("POST", ownPath+"certificaterevocations", fmt.Sprintf(`{"metadata":{"name":%q}}`, fingerprint))
}

func unzipped(t testing.TB, file string) string {
	t.Helper()
	return string(must(io.ReadAll(must(gzip.NewReader(strings.NewReader(file)))(t)))(t))
}

func TestARestoreKeepsRevocationsAndMovesAStoreOutAndBack(t *testing.T) {
	t.Parallel()
	g := startGateway(t, fmt.Sprintf("audit: {path: audit.log, policyFile: %s}", writeFile(t, "policy.yaml", []byte(auditEverything))))
	here, admin, tokens := site{dir: g.Dir}, g.as(t, g.admin()), map[string]string{}
	for _, name := range []string{"kept", "revoked", "disabled", "deleted"} {
		addUser(admin, name).is(t, 201)
		tokens[name] = createToken(admin, name).token(t)
	}
	lost := g.certFor(t, "kept")
	works := func(g *gateway, names ...string) {
		t.Helper()
		for name, token := range tokens {
			if got := g.withToken(t, token).get(tokensPath); strings.Contains(strings.Join(names, " "), name) {
				got.is(t, 200, nameOf(token))
			} else {
				got.is(t, 401)
			}
		}
	}

	first := filepath.Join(t.TempDir(), "first.backup")
	contains(t, says(t, here.run(t, "backup", first)), "Backing up: 0%", "the embedded store", "CA's key")
	equal(t, must(os.Stat(first))(t).Mode(), fs.FileMode(0o600))
	file := readFile(t, first)
	fails(t, here.run(t, "backup", first), "--overwrite")
	equal(t, readFile(t, first), file)
	lacks(t, unzipped(t, file), tokens["kept"][10:])

	// The route is a stream, which no requestTimeout cuts, and has no key.
	routed := admin.get("/gatehouse/backup").is(t, 200)
	contains(t, unzipped(t, routed.body), "users/kept")
	lacks(t, unzipped(t, routed.body), "ca.key")
	findEvent(t, func() string { return g.auditLog(t) }, routed.header.Get("Audit-Id"), `"stage":"ResponseStarted"`)
	equal(t, g.eventOf(t, routed).ResponseObject == nil, true)
	admin.send("POST", "/gatehouse/backup", "").is(t, 405)
	admin.get("/gatehouse/backup", "Impersonate-User: kept", "Impersonate-Group: system:masters").is(t, 403, "system:admin alone")
	g.withToken(t, tokens["kept"]).get("/gatehouse/backup").is(t, 403)

	admin.send("DELETE", tokensPath+"/"+nameOf(tokens["revoked"]), "").is(t, 200)
	admin.send("DELETE", usersPath+"/deleted", "").is(t, 200)
	disableUser(admin, "disabled").is(t, 200)
	ok(t, g.admin().cli(t, "cert", "revoke", lost.kubeconfig))
	tokens["later"] = createToken(admin, "kept").token(t)
	before := decode[v1.UserList](t, admin.get(usersPath).body).ResourceVersion
	fails(t, here.run(t, "restore", first), "stop it first")
	check(t, g.Stop())

	database := readFile(t, g.Data("etcd/member/snap/db"))
	fails(t, here.reading(file[:len(file)-9]).run(t, "restore", "-"), "cut short or damaged", "nothing was changed")
	equal(t, readFile(t, g.Data("etcd/member/snap/db")) == database, true)
	remarks := says(t, here.run(t, "restore", first))
	contains(t, remarks, "Verifying: 0%", "Restoring: 0%", "certificaterevocations=1, users=1", "accesstokens=2, users=1", "before-restore-")
	contains(t, remarks, "put back from a snapshot", "keys=2")
	lacks(t, remarks, "come back")
	saved := must(filepath.Glob(g.Data("before-restore-*.backup")))(t)
	equal(t, len(saved), 1)
	contains(t, unzipped(t, readFile(t, saved[0])), nameOf(tokens["later"]), "ca.key")
	g.startAgain(t)
	works(g, "kept")
	g.as(t, lost).get(tokensPath).is(t, 401, "revoked")
	g.as(t, g.admin()).get(usersPath+"/deleted").is(t, 404)
	g.as(t, g.admin()).get(usersPath+"?watch=1&resourceVersion="+before).is(t, 410, "list again")
	check(t, g.Stop())

	// To an external store that a gateway with a CA of its own has begun.
	etcd, prefix := etcdClient(t), "/"+unique("moved")
	moved := startGateway(t, onEtcd(theEtcd.Addr, prefix, ""))
	check(t, moved.Stop())
	awaitLeaving(t, etcd, prefix)
	otherKey, there := readFile(t, moved.Data("pki/ca.key")), site{dir: moved.Dir}
	must(etcd.Put(t.Context(), prefix+"/live/replicas/elsewhere", ""))(t)
	must(etcd.Put(t.Context(), prefix+"/live/message", "left alone"))(t)
	untouched := dump(t, etcd, prefix)
	fails(t, there.run(t, "restore", first), "another CA", "--replace-ca", "--keep-ca")
	fails(t, there.run(t, "restore", first, "--replace-ca"), "stop them all")
	equal(t, dump(t, etcd, prefix), untouched)
	equal(t, readFile(t, moved.Data("pki/ca.key")), otherKey)
	must(etcd.Delete(t.Context(), prefix+"/live/replicas/", clientv3.WithPrefix()))(t)
	contains(t, says(t, there.reading(ok(t, here.run(t, "backup", "-"))).run(t, "restore", "-", "--replace-ca")), "Warning", "come back", "--drop-tokens")
	equal(t, dump(t, etcd, prefix)["live/message"], "left alone")
	equal(t, readFile(t, moved.Data("pki/seal.key")), readFile(t, g.Data("pki/seal.key")))
	header, _, _ := strings.Cut(unzipped(t, readFile(t, must(filepath.Glob(moved.Data("before-restore-*.backup")))(t)[0])), "\n")
	equal(t, bytes.Equal(decode[struct{ PKI map[string][]byte }](t, header).PKI["ca.key"], []byte(otherKey)), true)
	moved.startAgain(t)
	works(moved, "kept")
	moved.as(t, lost).get(tokensPath).is(t, 401, "revoked")

	// And back over the old embedded store, which never had the new token.
	tokens["newest"] = createToken(moved.as(t, g.admin()), "kept").token(t)
	ok(t, there.run(t, "backup", first, "--overwrite"))
	lacks(t, unzipped(t, readFile(t, first)), "live/")
	ok(t, here.run(t, "restore", first))
	g.startAgain(t)
	works(g, "kept", "newest")
	g.as(t, g.admin()).get(usersPath+"?watch=1&resourceVersion=999999999").is(t, 410)
}

func TestAGatewayWritesNothingOnceItsStoresFormatHasAdvanced(t *testing.T) {
	t.Parallel()
	etcd, prefix := etcdClient(t), "/"+unique("advanced")
	g := startGateway(t, onEtcd(theEtcd.Addr, prefix, ""))
	at := site{dir: g.Dir}
	contains(t, says(t, at.run(t, "store", "upgrade")), "format 1", "Nothing was changed")
	must(etcd.Put(t.Context(), prefix+"/format", "2"))(t)
	addUser(g.as(t, g.admin()), "late").is(t, 503, "newer version")
	check(t, g.Stop())
	awaitLeaving(t, etcd, prefix)
	before, backup := dump(t, etcd, prefix), must(filepath.Abs(filepath.Join(fixtureDir, "backup.jsonl")))(t)
	for _, args := range [][]string{{"backup", "-"}, {"restore", backup, "--replace-ca"}, {"store", "upgrade"}} {
		fails(t, at.run(t, args...), `has format "2"`, "newer version")
	}
	equal(t, dump(t, etcd, prefix), before)
	equal(t, before["users/late"], "")
}
