package standalone

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// smallDisk is a tmpfs in namespaces of its own, which needs no root. Other processes reach it through /proc.
type smallDisk string

func newSmallDisk(t testing.TB) smallDisk {
	t.Helper()
	dir := Must(Lab(t).NewDir("disk"))(t)
	holder := Must(Lab(t).Start(dir, "sh", "-c",
		`exec unshare --user --map-root-user --mount sh -c 'mount -t tmpfs -o size=256m tmpfs "$0" && echo mounted && exec sleep 900' "$0"`,
		dir))(t)
	t.Cleanup(holder.Kill)
	if err := holder.Await(t.Context(), func() error { return Containing(holder.Log(), "mounted\n") }); err != nil {
		t.Fatalf("this test needs Linux with unprivileged user namespaces: %v", err)
	}
	return smallDisk(fmt.Sprintf("/proc/%d/root%s", holder.PID(), dir))
}

func (d smallDisk) path(name string) string { return filepath.Join(string(d), name) }

// fill takes every block that is free.
func (d smallDisk) fill(t testing.TB) {
	t.Helper()
	file := Must(os.OpenFile(d.path("filler"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600))(t)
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
	disk, dir, m := newSmallDisk(t), Must(Lab(t).NewDir("gateway"))(t), StartMock(t)
	Check(t, errors.Join(os.Mkdir(disk.path("etcd"), 0o700), os.Mkdir(filepath.Join(dir, "data"), 0o700),
		os.Symlink(disk.path("etcd"), filepath.Join(dir, "data", "etcd"))))
	g := StartGatewayIn(t, dir, "audit: {path: "+disk.path("audit.log")+"}", "--upstream-kubeconfig", m.Kubeconfig)
	admin := g.As(t, g.Admin())
	admin.Send("POST", UsersPath, `{"metadata":{"name":"alice"},"spec":{"groups":["all"]}}`).Is(t, 201)
	AddUser(admin, "bob").Is(t, 201)
	kept, revoked, bobs := CreateToken(admin, "alice").Token(t), CreateToken(admin, "alice").Token(t), CreateToken(admin, "bob").Token(t)

	disk.fill(t)
	AddUser(admin, "carol").Is(t, 503, "disk of the gateway's store is full", "only revocations and deletions", "80 MiB")
	CreateToken(admin, "alice").Is(t, 503, "is full")
	admin.Get(UsersPath).Is(t, 200, "alice")
	g.WithToken(t, kept).Get("/public").Is(t, 200)
	admin.Send("DELETE", TokensPath+"/"+NameOf(revoked), "").Is(t, 200)
	disableUser(admin, "bob").Is(t, 200)
	// Enough for the database to grow.
	for i := range 4 {
		admin.Send("POST", OwnPath+"certificaterevocations",
			fmt.Sprintf(`{"metadata":{"name":"%064x","annotations":{"a":%q}}}`, i, strings.Repeat("x", 200<<10))).Is(t, 201)
	}
	admin.Get("/gatehouse/doctor").Is(t, 200, "is full")
	Eventually(t, func() error {
		admin.Get(UsersPath).Is(t, 200)
		return Containing(g.Log(), "the embedded etcd refuses writes", "cannot deliver audit events", "no space left on device")
	})
	at := Site{Dir: g.Dir}
	Fails(t, at.Run(t, "backup", disk.path("backup")), "no space left on device", "no backup was made")
	Equal(t, len(Must(filepath.Glob(disk.path("*backup*")))(t)), 0)
	Contains(t, unzipped(t, OK(t, at.Run(t, "backup", "-"))), "users/alice")

	// Another program takes whatever the stop frees.
	Check(t, g.Stop())
	disk.fill(t)
	g.StartAgain(t)
	Lacks(t, g.Log(), "failed to preallocate")
	admin = g.As(t, g.Admin())
	g.WithToken(t, kept).Get("/public").Is(t, 200)
	g.WithToken(t, revoked).Get("/public").Is(t, 401)
	g.WithToken(t, bobs).Get("/public").Is(t, 401, "disabled")
	revokeCertificate(admin, strings.Repeat("f", 64)).Is(t, 201)
	AddUser(admin, "carol").Is(t, 503, "is full")

	Check(t, os.Remove(disk.path("filler")))
	added := AddUser(admin, "carol").Is(t, 201)
	LastEventOf(t, func() string { return ReadFile(t, disk.path("audit.log")) }, added)
}

func TestAtAnExternalEtcdsQuotaReadsAndStartsGoOn(t *testing.T) {
	t.Parallel()
	own := Must(Lab(t).StartEtcd(t.Context(), "--quota-backend-bytes=1000000"))(t)
	t.Cleanup(own.Kill)
	etcd := Must(own.Client())(t)
	defer etcd.Close()
	config := StorageConfig(own, own.Addr, "/gatehouse", "")
	g := StartGateway(t, config)
	admin := g.As(t, g.Admin())
	AddUser(admin, "alice").Is(t, 201)
	kept, revoked := CreateToken(admin, "alice").Token(t), CreateToken(admin, "alice").Token(t)
	Eventually(t, func() error {
		_, err := etcd.Put(t.Context(), "filler", strings.Repeat("x", 300<<10))
		return Containing(fmt.Sprint(err), "database space exceeded")
	})

	AddUser(admin, "bob").Is(t, 503, "etcd quota")
	disableUser(admin, "alice").Is(t, 503, "etcd quota", "etcdctl alarm disarm", "--quota-backend-bytes")
	g.WithToken(t, kept).Get(TokensPath).Is(t, 200, NameOf(revoked))
	admin.Send("DELETE", TokensPath+"/"+NameOf(revoked), "").Is(t, 200)
	Check(t, g.Stop())
	g.StartAgain(t)
	admin = g.As(t, g.Admin())
	g.Anonymous(t).Get("/gatehouse/readyz").Is(t, 200)
	g.WithToken(t, kept).Get(TokensPath).Is(t, 200)
	g.WithToken(t, revoked).Get(TokensPath).Is(t, 401)
	admin.Get("/gatehouse/doctor").Is(t, 200, "NOSPACE")
	Contains(t, unzipped(t, OK(t, Site{Dir: g.Dir}.Run(t, "backup", "-"))), NameOf(kept))

	// The cure that the refusal names.
	Must(etcd.Compact(t.Context(), Must(etcd.Delete(t.Context(), "filler"))(t).Header.Revision, clientv3.WithCompactPhysical()))(t)
	Must(etcd.Defragment(t.Context(), own.URL()))(t)
	Must(etcd.AlarmDisarm(t.Context(), &clientv3.AlarmMember{}))(t)
	Eventually(t, func() error { return AddUser(admin, "bob").Expect(201) })
}

func TestTheHistoryLeavesTheLastOfADiskToTheStore(t *testing.T) {
	t.Parallel()
	disk, dir := newSmallDisk(t), Must(Lab(t).NewDir("gateway"))(t)
	Check(t, errors.Join(os.Mkdir(filepath.Join(dir, "data"), 0o700), os.Symlink(disk.path(""), filepath.Join(dir, "data", "history"))))
	g := StartGatewayIn(t, dir, WithHistory)
	g.AddUser(t, "alice")
	Eventually(t, func() error { return Containing(g.Log(), "less than 512 MiB free") })
	Contains(t, Diagnosis(t, g.Admin()), "failed history", "less than 512 MiB free")
	Equal(t, len(Must(os.ReadDir(disk.path("")))(t)), 0)
}
