package standalone

import (
	"fmt"
	"strings"
	"testing"
	"time"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestAddingAKeyTakesAnAdministratorOrAFreshSignOn(t *testing.T) {
	t.Parallel()
	issuer := StartProvider(t)
	g := StartGateway(t, "authentication:\n  jwt:"+
		issuer.Entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`))
	signOn := func(name string, since time.Duration, groups ...string) Account {
		return g.AccountWith(t, name, &clientcmdapi.AuthInfo{
			Token: issuer.IDToken(t, Login{Subject: name, Since: since, Claims: map[string]any{"groups": groups}}),
		})
	}
	alice, key := g.TokenFor(t, g.AddUser(t, "alice", "dev")), NewKey(t)
	bobs := g.AddKey(t, g.AddUser(t, "bob"), NewKey(t))
	add := func(a Account, args ...string) lab.Result {
		return a.CLI(t, append([]string{"sshkey", "add", key.Public()}, args...)...)
	}
	fresh := signOn("alice", 0, "dev")
	Fails(t, add(alice), "single sign-on")
	Fails(t, add(g.CertFor(t, "alice")), "single sign-on")
	Fails(t, add(signOn("alice", 6*time.Minute, "dev")), "of the last 5m")
	silent := issuer.IDToken(t, Login{Subject: "alice", Claims: map[string]any{"groups": []string{"dev"}}, NoAuthTime: true})
	Fails(t, add(g.AccountWith(t, "alice", &clientcmdapi.AuthInfo{Token: silent})), "no auth_time")
	Fails(t, add(signOn("alice", 0)), `the group "dev"`)
	Fails(t, add(fresh, "--user", "bob"), `"issue"`)
	Fails(t, add(fresh, "--name", "bob:laptop"), `begin with "alice:"`)
	Fails(t, add(signOn("stranger", 0)), `"stranger" not found`, "user add")
	g.As(t, g.Admin()).Send("POST", SSHKeysPath, fmt.Sprintf(`{"spec":{"publicKey":%q}}`, ReadFile(t, key.Public())),
		"Impersonate-User: alice").Is(t, 403)
	name := strings.TrimSpace(OK(t, add(fresh)))
	taken := add(signOn("bob", 0))
	Fails(t, taken, "another user's")
	Lacks(t, taken.Stderr, "alice")

	// A login's token adds no further key, and each user sees and deletes only their own.
	loggedIn := Account{Kubeconfig: WriteFile(t, "kubeconfig", []byte(OK(t, g.Login(t, nil, "--key", string(key), "-o", "kubeconfig"))))}
	Fails(t, loggedIn.CLI(t, "sshkey", "add", NewKey(t).Public()), "an SSH login cannot add")
	for _, a := range []Account{alice, signOn("alice", time.Hour)} {
		listed := OK(t, a.CLI(t, "sshkey", "list"))
		Contains(t, listed, name)
		Lacks(t, listed, "bob")
		g.As(t, a).Get(SSHKeysPath+"/"+bobs).Is(t, 404)
		g.As(t, a).Send("DELETE", SSHKeysPath+"/"+bobs, "").Is(t, 404)
		g.As(t, a).Send("PATCH", SSHKeysPath+"/"+name, "{}", AsMerge).Is(t, 403)
	}
	OK(t, alice.CLI(t, "sshkey", "delete", name))

	// A deleted user's key opens nothing, also for a new user of that name, and is then reaped.
	g.AddKey(t, "alice", key)
	OK(t, g.Admin().CLI(t, "user", "disable", "alice"))
	Fails(t, g.Login(t, nil, "--key", string(key)), "disabled")
	OK(t, g.Admin().CLI(t, "user", "delete", "alice"))
	g.AddUser(t, "alice")
	Equal(t, g.Login(t, nil, "--key", string(key)).Code, 1)
	Eventually(t, func() error { return g.As(t, g.Admin()).Get(SSHKeysPath + "/" + name).Expect(404) })
}
