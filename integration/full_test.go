package integration

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// smallDisk is a tmpfs in namespaces of its own, which needs no root. Other processes reach it through /proc.
type smallDisk string

func newSmallDisk(t testing.TB) smallDisk {
	t.Helper()
	dir := must(theLab.NewDir("disk"))(t)
	holder := must(theLab.Start(dir, "sh", "-c",
		`exec unshare --user --map-root-user --mount sh -c 'mount -t tmpfs -o size=256m tmpfs "$0" && echo mounted && exec sleep 900' "$0"`, dir))(t)
	t.Cleanup(holder.Kill)
	if err := holder.Await(t.Context(), func() error { return containing(holder.Log(), "mounted\n") }); err != nil {
		t.Fatalf("this test needs Linux with unprivileged user namespaces: %v", err)
	}
	return smallDisk(fmt.Sprintf("/proc/%d/root%s", holder.PID(), dir))
}

func (d smallDisk) path(name string) string { return filepath.Join(string(d), name) }

// fill takes every block that is free.
func (d smallDisk) fill(t testing.TB) {
	t.Helper()
	file := must(os.OpenFile(d.path("filler"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))(t)
	defer file.Close()
	var err error
	for block, written := make([]byte, 1<<20), 0; err == nil && written <= 256; written++ {
		_, err = file.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("filling the disk gave %v", err)
	}
}

func TestOnAFullDiskReadsAndRevocationsGoOn(t *testing.T) {
	t.Parallel()
	disk, dir, m := newSmallDisk(t), must(theLab.NewDir("gateway"))(t), startMock(t)
	check(t, errors.Join(os.Mkdir(disk.path("etcd"), 0o700), os.Mkdir(filepath.Join(dir, "data"), 0o700), os.Symlink(disk.path("etcd"), filepath.Join(dir, "data", "etcd"))))
	g := startGatewayIn(t, dir, "audit: {path: "+disk.path("audit.log")+"}", "--upstream-kubeconfig", m.kubeconfig)
	admin := g.as(t, g.admin())
	admin.send("POST", usersPath, `{"metadata":{"name":"alice"},"spec":{"groups":["all"]}}`).is(t, 201)
	addUser(admin, "bob").is(t, 201)
	kept, revoked, bobs := createToken(admin, "alice").token(t), createToken(admin, "alice").token(t), createToken(admin, "bob").token(t)

	disk.fill(t)
	addUser(admin, "carol").is(t, 503, "disk of the gateway's store is full", "only revocations and deletions", "80 MiB")
	createToken(admin, "alice").is(t, 503, "is full")
	admin.get(usersPath).is(t, 200, "alice")
	g.withToken(t, kept).get("/public").is(t, 200)
	admin.send("DELETE", tokensPath+"/"+nameOf(revoked), "").is(t, 200)
	disableUser(admin, "bob").is(t, 200)
	// Enough for the database to grow.
	for i := range 4 {
		admin.send("POST", ownPath+"certificaterevocations", fmt.Sprintf(`{"metadata":{"name":"%064x","annotations":{"a":%q}}}`, i, strings.Repeat("x", 200<<10))).is(t, 201)
	}
	admin.get("/gatehouse/doctor").is(t, 200, "is full")
	eventually(t, func() error {
		admin.get(usersPath).is(t, 200)
		return containing(g.Log(), "the embedded etcd refuses writes", "cannot deliver audit events", "no space left on device")
	})
	at := site{dir: g.Dir}
	fails(t, at.run(t, "backup", disk.path("backup")), "no space left on device", "no backup was made")
	equal(t, len(must(filepath.Glob(disk.path("*backup*")))(t)), 0)
	contains(t, unzipped(t, ok(t, at.run(t, "backup", "-"))), "users/alice")

	// Another program takes whatever the stop frees.
	check(t, g.Stop())
	disk.fill(t)
	g.startAgain(t)
	lacks(t, g.Log(), "failed to preallocate")
	admin = g.as(t, g.admin())
	g.withToken(t, kept).get("/public").is(t, 200)
	g.withToken(t, revoked).get("/public").is(t, 401)
	g.withToken(t, bobs).get("/public").is(t, 401, "disabled")
	revokeCertificate(admin, strings.Repeat("f", 64)).is(t, 201)
	addUser(admin, "carol").is(t, 503, "is full")

	check(t, os.Remove(disk.path("filler")))
	added := addUser(admin, "carol").is(t, 201)
	lastEventOf(t, func() string { return readFile(t, disk.path("audit.log")) }, added)
}

func TestAtAnExternalEtcdsQuotaReadsAndStartsGoOn(t *testing.T) {
	t.Parallel()
	own := must(theLab.StartEtcd(t.Context(), "--quota-backend-bytes=1000000"))(t)
	t.Cleanup(own.Kill)
	etcd := must(own.Client())(t)
	defer etcd.Close()
	config := strings.NewReplacer(theEtcd.CAFile, own.CAFile, theEtcd.CertFile, own.CertFile, theEtcd.KeyFile, own.KeyFile).Replace(onEtcd(own.Addr, "/gatehouse", ""))
	g := startGateway(t, config)
	admin := g.as(t, g.admin())
	addUser(admin, "alice").is(t, 201)
	kept, revoked := createToken(admin, "alice").token(t), createToken(admin, "alice").token(t)
	eventually(t, func() error {
		_, err := etcd.Put(t.Context(), "filler", strings.Repeat("x", 300<<10))
		return containing(fmt.Sprint(err), "database space exceeded")
	})

	addUser(admin, "bob").is(t, 503, "etcd quota", "etcdctl alarm disarm", "--quota-backend-bytes")
	g.withToken(t, kept).get(tokensPath).is(t, 200, nameOf(revoked))
	admin.send("DELETE", tokensPath+"/"+nameOf(revoked), "").is(t, 200)
	check(t, g.Stop())
	g.startAgain(t)
	admin = g.as(t, g.admin())
	g.anonymous(t).get("/gatehouse/readyz").is(t, 200)
	g.withToken(t, kept).get(tokensPath).is(t, 200)
	g.withToken(t, revoked).get(tokensPath).is(t, 401)
	admin.get("/gatehouse/doctor").is(t, 200, "NOSPACE")
	contains(t, unzipped(t, ok(t, site{dir: g.Dir}.run(t, "backup", "-"))), nameOf(kept))

	// The cure that the refusal names.
	must(etcd.Compact(t.Context(), must(etcd.Delete(t.Context(), "filler"))(t).Header.Revision, clientv3.WithCompactPhysical()))(t)
	must(etcd.Defragment(t.Context(), own.URL()))(t)
	must(etcd.AlarmDisarm(t.Context(), &clientv3.AlarmMember{}))(t)
	addUser(admin, "bob").is(t, 201)
}
