package integration

import (
	"bufio"
	"fmt"
	"strings"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// signInAt fills in the provider's form, once the browser has been led there.
func (b *browser) signInAt(who *person) {
	b.t.Helper()
	b.enter("username", who.subject, "password", everyonesPassword)
	b.press("Sign in")
}

func (b *browser) signInWithProvider(who *person) {
	b.t.Helper()
	b.press("Sign in with your identity provider")
	b.signInAt(who)
	b.await(`(name) => document.querySelector('.account .name')?.innerText === name`, who.email)
}

func TestFromNothingToARecordedShellAndOutAgain(t *testing.T) {
	t.Parallel()
	provider, addr := startSignOnProvider(t), must(theLab.FreeAddr())(t)
	namespace, dev, leads := newNamespace(t), unique("dev"), unique("leads")
	g := startGateway(t, provider.config()+fmt.Sprintf("console: {listen: %q}\naudit: {path: audit.log}\nrecording: {rules: [{namespaces: [%s]}]}", addr, namespace),
		"--upstream-kubeconfig", enrolled)
	addPod(t, namespace, "")
	ok(t, clusterAdmin().kubectl(t, "-n", namespace, "create", "secret", "generic", "database", "--from-literal", "password=x"))
	bind(t, namespace, "view", group("sso:"+dev))
	bind(t, namespace, "cluster-admin", group("sso:"+leads))
	alice, lead := provider.addPerson("alice", dev), provider.addPerson("lead", leads)
	b, console := startBrowser(t), "https://"+addr

	// One command gives alice a kubectl, which may look but not at secrets.
	laptop := newLaptop(t)
	page, loggedIn := laptop.beginLogin(t, g.byCA()...)
	b.open(page)
	b.signInAt(alice)
	contains(t, says(t, loggedIn()), alice.email)
	eventually(t, func() error { return laptop.kubectl(t, "-n", namespace, "get", "pods").Err() })
	getSecret := func() lab.Result { return laptop.kubectl(t, "-n", namespace, "get", "secret", "database") }
	fails(t, getSecret(), "refused by Gatehouse")

	// Her lead signs in at the console, and comes back to the page that they asked for.
	b.open(console + "/#/requests")
	b.inspect("sign-in-provider")
	b.signInWithProvider(lead)
	equal(t, b.eval(`() => location.href`), console+"/#/requests")

	// A loaded machine may not get to the shell before a short grant has ended; she then asks for a longer one.
	var name string
	for length, reached := 5*time.Second, false; !reached; length *= 2 {
		if length > patience {
			t.Fatal("no grant let her read the secret and open a shell")
		}
		name = strings.TrimSpace(ok(t, laptop.cli(t, "grant", "request", "--role", "edit", "-n", namespace, "--for", length.String(), "--reason", "The shop is down")))
		b.open(console + "/#/requests")
		b.sees("Waiting for your decision", alice.email, "The shop is down")
		b.press("Approve " + name)
		b.press("Approve")
		b.sees("Granted by " + lead.email)
		if lab.Eventually(t.Context(), length, func() error { return getSecret().Err() }) == nil {
			reached = shellUntilCutOff(t, laptop, namespace)
		}
	}
	fails(t, getSecret(), "refused by Gatehouse")
	eventually(t, func() error { return g.as(t, g.admin()).get(ownPath+"grants/"+name).expect(200, "Expired") })
	// The gateway ended the shell, for want of the right, and not before its time.
	recording, expiry := g.lastRecording(t, alice.email), g.grantNamed(t, name).Status.ExpiresAt
	equal(t, recording.Status.EndedAt.Before(&expiry), false)
	closed := findEvent(t, func() string { return g.auditLog(t) }, recording.Name, "gatehouse.auth/closed").Annotations["gatehouse.auth/closed"]
	contains(t, closed, alice.email, "refused by Gatehouse")
	contains(t, ok(t, laptop.cli(t, "session", "play", recording.Name)), "mending the shop")
	castLength := g.as(t, g.admin()).get(ownPath+"recordings/"+recording.Name+"/cast").is(t, 200).header.Get("Content-Length")

	// Signing out ends the login, with what was made under it.
	b.press("My access")
	b.press("Download a kubeconfig")
	downloaded := account{kubeconfig: b.downloaded("gatehouse.kubeconfig")}
	equal(t, whoami(t, downloaded).Username, lead.email)
	b.press("Sign out")
	b.sees("stop working too")
	b.press("Sign out")
	b.sees("Sign in to Gatehouse")
	g.withToken(t, downloaded.credential(t).Token).get("/api").is(t, 401)

	// The provider's answer cannot be used again.
	var callback string
	for _, request := range b.requested() {
		if strings.HasPrefix(request, console+"/callback?") {
			callback, _, _ = strings.Cut(request, " ")
		}
	}
	b.open(callback)
	b.sees("was not begun in this tab, or has been used")

	// alice replays her shell in the console.
	b.signInWithProvider(alice)
	b.press("Recordings")
	b.press("Play the shell of " + alice.email + " in " + namespace + "/pods/p")
	b.sees("mending the shop", name)
	// By its length a browser tells a recording that breaks off.
	equal(t, b.eval(`async (path) => (await (await import('/api.js')).send('GET', path)).headers.get('Content-Length')`,
		ownPath[1:]+"recordings/"+recording.Name+"/cast"), castLength)
	b.press("My tokens")
	b.sees("login in the browser", "login to the console")
	b.inspect("tokens-logins")

	// A link from her command line borrows that login, and signing out leaves it alone.
	laptop.name = alice.email
	b.signIn(laptop)
	b.press("Sign out")
	b.sees("Sign in to Gatehouse")
	equal(t, whoami(t, laptop).Username, alice.email)
	equal(t, len(g.tokensOf(t, alice.email, func(token v1.AccessToken) bool { return token.Spec.Login })), 1)
}

// shellUntilCutOff opens a shell that would never end by itself, and waits for its end. It is false if none opened.
func shellUntilCutOff(t *testing.T, a account, namespace string) bool {
	var stderr strings.Builder
	shell := theLab.Cmd(t.Context(), lab.Command{
		Name: "kubectl", Args: []string{"--kubeconfig", a.kubeconfig, "-n", namespace, "exec", "-i", "p", "--", "sh", "-c", "echo mending the shop; exec cat"},
	})
	shell.Stderr = &stderr
	must(shell.StdinPipe())(t)
	output := must(shell.StdoutPipe())(t)
	check(t, shell.Start())
	first, ended := "", make(chan error, 1)
	go func() {
		first, _ = bufio.NewReader(output).ReadString('\n')
		ended <- shell.Wait()
	}()
	receive(t, "the end of the shell", ended)
	if first == "" {
		t.Logf("no shell opened: %s", &stderr)
		return false
	}
	equal(t, first, "mending the shop\n")
	contains(t, stderr.String(), "recorded")
	return true
}
