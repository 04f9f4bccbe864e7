package standalone

import (
	"os"
	"path/filepath"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAReplicaMakesNoCAOfItsOwnAndReportsAnother(t *testing.T) {
	t.Parallel()
	config := OnEtcd(t, SharedEtcd(t).Addr, "/"+Unique("replicas"), "")
	first, stranger, empty := StartGateway(t, config), StartGateway(t, "{}"), t.TempDir()
	Fails(t, Account{}.CLI(t, "serve", "--listen", Must(Lab(t).FreeAddr())(t),
		"--config", filepath.Join(first.Dir, "gatehouse.yaml"), "--data-dir", empty),
		"does not hold its CA", "ca.key")
	if _, err := os.Stat(filepath.Join(empty, "pki")); err == nil {
		t.Fatal("it has made a CA of its own")
	}
	stranger.Reconfigure(t, config)
	Contains(t, stranger.Log(), "the replicas differ", "another CA")
	Contains(t, first.Admin().CLI(t, "doctor").Stdout, "another CA")
}

func TestConfiguredGroupsHoldTheirRolesAndLoseThem(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "authorization: {adminGroups: [platform, 'on call'], auditorGroups: [security]}")
	admin, auditor := g.NewAccount(t, "admin", "on call"), g.NewAccount(t, "auditor", "security")
	const user = `{"metadata":{"name":"new"}}`
	g.As(t, auditor).Get(UsersPath).Is(t, 200)
	g.As(t, auditor).Send("POST", UsersPath, user).Is(t, 403)
	g.As(t, admin).Send("POST", UsersPath, user).Is(t, 201)
	g.Reconfigure(t, "authorization: {adminGroups: [platform]}")
	g.As(t, admin).Get(UsersPath).Is(t, 403)
	g.As(t, auditor).Get(UsersPath).Is(t, 403)
	Fails(t, Account{}.CLI(t, "config", "check", WriteFile(t, "c.yaml", []byte("authorization: {adminGroups: ['system:authenticated']}"))),
		"adminGroups[0]", "reserved")
}
