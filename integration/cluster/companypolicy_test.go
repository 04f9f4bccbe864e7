package cluster

import (
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// checkTheCompanysPolicy tries what deploy/examples/company promises beyond the tutorial's own steps, on the tutorial's gateway.
func checkTheCompanysPolicy(t *testing.T, w *tutorialLab) {
	g := &Gateway{Gateway: &lab.Gateway{Dir: w.dir, Addr: w.gateway}}
	const secret, shell = "/api/v1/namespaces/shop/secrets/database", "/api/v1/namespaces/shop/pods/web/exec?command=date&stdout=true"
	create := func(c *Caller, namespace string) Reply {
		return c.Send("POST", ConfigMaps(namespace), `{"metadata":{"generateName":"made-"}}`)
	}

	t.Log("CI deploys one namespace, and reads its secrets.")
	ci := g.As(t, g.TokenFor(t, "shop-deploy"))
	for _, cluster := range []string{"staging", "production"} {
		create(ci.At(cluster), "shop").Is(t, 201)
		create(ci.At(cluster), "default").Is(t, 403)
	}
	ci.At("production").Get(secret).Is(t, 200, "c3dvcmRmaXNo")

	t.Log("Contractors have hours and a network.")
	contractor := g.NewAccount(t, "contractor", "sso:contractors")
	create(g.As(t, contractor).At("staging"), "shop").Is(t, 403, "contractors-in-the-office", "192.0.2.0/24")
	for circumstances, allowed := range map[string]bool{
		"staging --from 192.0.2.7 --at 2027-01-04T10:00:00Z":    true,
		"staging --from 192.0.2.7 --at 2027-01-04T17:00:00Z":    false,
		"staging --from 192.0.2.7 --at 2027-01-03T10:00:00Z":    false,
		"staging --from 198.51.100.7 --at 2027-01-04T10:00:00Z": false,
		"production --from 192.0.2.7 --at 2027-01-04T10:00:00Z": false,
	} {
		question := "why create configmaps -n shop -o json --user " + contractor.Name + " --cluster " + circumstances
		answer := OK(t, g.Admin().CLI(t, strings.Fields(question)...))
		if got := Decode[struct{ Status struct{ Allowed bool } }](t, answer).Status.Allowed; got != allowed {
			t.Errorf("%s: allowed is %t", circumstances, got)
		}
	}

	t.Log("Agents only read, even for an owner who has a passkey.")
	account := g.NewAccount(t, "developer", "sso:developers")
	developer, key := g.As(t, account), g.Enroll(t, account)
	agent := developer.Agent("helper").At("staging")
	agent.Get(ConfigMaps("shop")).Is(t, 200)
	create(agent, "shop").Is(t, 403, "Agents only read here")
	agent.Send("DELETE", ConfigMaps("shop")+"/prices", "").Is(t, 403, "Agents only read here")
	agent.Send("POST", shell, "").Is(t, 403, "Agents only read here")
	why := g.Admin().CLI(t, "why", "get", "secrets", "-n", "shop", "--cluster", "production", "--user", account.Name)
	Contains(t, OK(t, why), "redacts")

	t.Log("A shell in production takes a passkey, and then two leads.")
	OK(t, Account{Kubeconfig: w.clusters[1].AdminKubeconfig}.Kubectl(t, "-n", "shop", "run", "web", "--image", "none"))
	open := func() Reply { return developer.Impatient().At("production").Send("POST", shell, "") }
	open().Next(t, "PasskeyRequired")
	developer.At("production").Send("POST", "/api/v1/namespaces/shop/pods/web/portforward", "").Is(t, 403, "production-shells")
	key.Verify(developer).Is(t, 201)
	approval := open().Waits(t)
	g.As(t, g.NewAccount(t, "lead", "sso:leads")).Decide(approval, "approve").Is(t, 201)
	open().Waits(t)
	g.As(t, g.NewAccount(t, "lead", "sso:leads")).Decide(approval, "approve").Is(t, 201)
	// This answer is the API server's, since the lab has no node.
	open().Is(t, 400, "does not have a host")
}
