package harness

import (
	"fmt"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const GrantsPath = "/gatehouse/apis/gatehouse.auth/v1/grants"

func (g *Gateway) GrantNamed(t testing.TB, name string) v1.Grant {
	t.Helper()
	return Decode[v1.Grant](t, g.As(t, g.Admin()).Get(GrantsPath+"/"+name).Is(t, 200).Body)
}

func DecideGrant(c *Caller, g v1.Grant, action string, headers ...string) Reply {
	return c.Send("POST", GrantsPath+"/"+g.Name+"/decision", fmt.Sprintf(`{"spec":{"action":%q,"uid":%q}}`, action, g.UID), headers...)
}
