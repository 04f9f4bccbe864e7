package standalone

import (
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestADisabledUserStaysShutOutUntilEnabled(t *testing.T) {
	t.Parallel()
	provider := StartSignOnProvider(t)
	g := StartGateway(t, provider.Config())
	who, admin := provider.AddPerson("leaver"), g.Admin()
	name := provider.SignOn(t, g, who).User
	OK(t, admin.CLI(t, "user", "disable", name))

	Fails(t, admin.CLI(t, "user", "delete", name), "could sign on again", "gatehouse user enable")
	Fails(t, admin.Own(t, "delete", "user", name, "--cascade=foreground", "--wait=false"), "could sign on again")
	g.As(t, admin).Send("DELETE", UsersPath, "").Is(t, 403, "could sign on again")
	Fails(t, admin.CLI(t, "user", "unlink", name), "the user is disabled")
	Fails(t, admin.CLI(t, "user", "link", name, "--subject", "another"), "the user is disabled")
	OK(t, admin.Own(t, "label", "user", name, "left=yes"))
	provider.Change(func() { who.Email = "new-" + name })
	PostLogin(g.Anonymous(t), loginapi.FinishPath, provider.Authorize(t, g, who)).Is(t, 403, "disabled")

	OK(t, admin.CLI(t, "user", "enable", name))
	Contains(t, Says(t, admin.CLI(t, "user", "delete", name)), "can sign on again")
	Equal(t, provider.SignOn(t, g, who).User, who.Email)

	OK(t, admin.CLI(t, "user", "disable", g.AddUser(t, "robot")))
	Contains(t, Says(t, admin.CLI(t, "user", "delete", "robot")), "no longer shuts out ID tokens")
}
