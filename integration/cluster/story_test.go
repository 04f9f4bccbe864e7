package cluster

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestFromNothingToARecordedShellAndOutAgain(t *testing.T) {
	t.Parallel()
	provider, addr := StartSignOnProvider(t), Must(Lab(t).FreeAddr())(t)
	namespace, dev, leads := NewNamespace(t), Unique("dev"), Unique("leads")
	g := StartGateway(t, provider.Config()+
		fmt.Sprintf("console: {listen: %q}\naudit: {path: audit.log}\nrecording: {rules: [{namespaces: [%s]}]}", addr, namespace),
		"--upstream-kubeconfig", Enrolled(t))
	AddPod(t, namespace, "")
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", namespace, "create", "secret", "generic", "database", "--from-literal", "password=x"))
	Bind(t, namespace, "view", Group("sso:"+dev))
	Bind(t, namespace, "cluster-admin", Group("sso:"+leads))
	alice, lead := provider.AddPerson("alice", dev), provider.AddPerson("lead", leads)
	b, console := StartBrowser(t), "https://"+addr

	// One command gives alice a kubectl, which may look but not at secrets.
	laptop := NewLaptop(t)
	page, loggedIn := laptop.BeginLogin(t, g.ByCA()...)
	b.Open(page)
	b.SignInAt(alice)
	Contains(t, Says(t, loggedIn()), alice.Email)
	Eventually(t, func() error { return laptop.Kubectl(t, "-n", namespace, "get", "pods").Err() })
	getSecret := func() lab.Result { return laptop.Kubectl(t, "-n", namespace, "get", "secret", "database") }
	Fails(t, getSecret(), "refused by Gatehouse")

	// Her lead signs in at the console, and comes back to the page that they asked for.
	b.Open(console + "/#/requests")
	b.Inspect("sign-in-provider")
	b.SignInWithProvider(lead)
	Equal(t, b.Eval(`() => location.href`), console+"/#/requests")

	// A loaded machine may not get to the shell before a short grant has ended; she then asks for a longer one.
	var name string
	for length, reached := 5*time.Second, false; !reached; length *= 2 {
		if length > Patience {
			t.Fatal("no grant let her read the secret and open a shell")
		}
		name = strings.TrimSpace(OK(t, laptop.CLI(t, "grant", "request", "--role", "edit",
			"-n", namespace, "--for", length.String(), "--reason", "The shop is down")))
		b.Open(console + "/#/requests")
		b.Sees("Waiting for your decision", alice.Email, "The shop is down")
		b.Press("Approve " + name)
		b.Press("Approve")
		b.Sees("Granted by " + lead.Email)
		if lab.Eventually(t.Context(), length, func() error { return getSecret().Err() }) == nil {
			reached = shellUntilCutOff(t, laptop, namespace)
		}
	}
	Fails(t, getSecret(), "refused by Gatehouse")
	Eventually(t, func() error { return g.As(t, g.Admin()).Get(OwnPath+"grants/"+name).Expect(200, "Expired") })
	// The gateway ended the shell, for want of the right, and not before its time.
	recording, expiry := g.LastRecording(t, alice.Email), g.GrantNamed(t, name).Status.ExpiresAt
	Equal(t, recording.Status.EndedAt.Before(&expiry), false)
	closed := FindEvent(t, func() string { return g.AuditLog(t) }, recording.Name,
		"gatehouse.auth/closed").Annotations["gatehouse.auth/closed"]
	Contains(t, closed, alice.Email, "refused by Gatehouse")
	Contains(t, OK(t, laptop.CLI(t, "session", "play", recording.Name)), "mending the shop")
	castLength := g.As(t, g.Admin()).Get(OwnPath+"recordings/"+recording.Name+"/cast").Is(t, 200).Header.Get("Content-Length")

	// Signing out ends the login, with what was made under it.
	b.Press("My access")
	b.Press("Download a kubeconfig")
	downloaded := Account{Kubeconfig: b.Downloaded("gatehouse.kubeconfig")}
	Equal(t, whoami(t, downloaded).Username, lead.Email)
	b.Press("Sign out")
	b.Sees("stop working too")
	b.Press("Sign out")
	b.Sees("Sign in to Gatehouse")
	g.WithToken(t, downloaded.Credential(t).Token).Get("/api").Is(t, 401)

	// The provider's answer cannot be used again.
	var callback string
	for _, request := range b.Requested() {
		if strings.HasPrefix(request, console+"/callback?") {
			callback, _, _ = strings.Cut(request, " ")
		}
	}
	b.Open(callback)
	b.Sees("was not begun in this tab, or has been used")

	// alice replays her shell in the console.
	b.SignInWithProvider(alice)
	b.Press("Recordings")
	b.Press("Play the shell of " + alice.Email + " in " + namespace + "/pods/p")
	b.Sees("mending the shop", name)
	// By its length a browser tells a recording that breaks off.
	Equal(t, b.Eval(`async (path) => (await (await import('/api.js')).send('GET', path)).headers.get('Content-Length')`,
		OwnPath[1:]+"recordings/"+recording.Name+"/cast"), castLength)
	b.Press("My tokens")
	b.Sees("login in the browser", "login to the console")
	b.Inspect("tokens-logins")

	// A link from her command line borrows that login, and signing out leaves it alone.
	laptop.Name = alice.Email
	b.SignIn(laptop)
	b.Press("Sign out")
	b.Sees("Sign in to Gatehouse")
	Equal(t, whoami(t, laptop).Username, alice.Email)
	Equal(t, len(g.TokensOf(t, alice.Email, func(token v1.AccessToken) bool { return token.Spec.Login })), 1)
}

// shellUntilCutOff opens a shell that would never end by itself, and waits for its end. It is false if none opened.
func shellUntilCutOff(t *testing.T, a Account, namespace string) bool {
	var stderr strings.Builder
	shell := Lab(t).Cmd(t.Context(), lab.Command{
		Name: "kubectl", Args: []string{
			"--kubeconfig", a.Kubeconfig, "-n", namespace, "exec", "-i", "p", "--", "sh", "-c", "echo mending the shop; exec cat",
		},
	})
	shell.Stderr = &stderr
	Must(shell.StdinPipe())(t)
	output := Must(shell.StdoutPipe())(t)
	Check(t, shell.Start())
	first, ended := "", make(chan error, 1)
	go func() {
		first, _ = bufio.NewReader(output).ReadString('\n')
		ended <- shell.Wait()
	}()
	Receive(t, "the end of the shell", ended)
	if first == "" {
		t.Logf("no shell opened: %s", &stderr)
		return false
	}
	Equal(t, first, "mending the shop\n")
	Contains(t, stderr.String(), "recorded")
	return true
}
