package cluster

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheConsolesPagesInABrowser(t *testing.T) {
	t.Parallel()
	addr, namespace, team := Must(Lab(t).FreeAddr())(t), NewNamespace(t), Unique("team")
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		io.WriteString(w, "<p>A tenant's page")
	}))
	defer site.Close()
	g := StartGateway(t, fmt.Sprintf("console: {listen: %q}\nauthorization: {auditorGroups: [%s]}\nservices: [{name: app, url: %q}]\n"+
		"recording: {rules: [{namespaces: [%s], input: true}]}", addr, team+"-leads", site.URL, namespace),
		"--upstream-kubeconfig", Enrolled(t))
	alice := g.TokenFor(t, g.AddUser(t, "alice"+Markup, team))
	lead := g.CertFor(t, g.AddUser(t, Unique("lead"), team+"-leads"))
	AddPod(t, namespace, "echo first; exec sleep 100")
	Bind(t, namespace, "edit", Group(team))
	Bind(t, namespace, "cluster-admin", User(lead.Name))
	Eventually(t, func() error { return g.As(t, lead).Get(ConfigMaps(namespace)).Expect(200) })
	b, console := StartBrowser(t), "https://"+addr
	step := func(name string, run func(t *testing.T)) {
		// Each goes on from where the last one left the browser.
		passed := t.Run(name, func(step *testing.T) {
			b.T = step
			defer func() { b.T = t }()
			run(step)
		})
		if !passed {
			t.FailNow()
		}
	}

	step("signing in by a link leaves no trace of it", func(t *testing.T) {
		b.Open(console)
		b.Sees("Sign in to Gatehouse", "gatehouse console")
		b.Inspect("sign-in")
		link := ConsoleLink(t, alice)
		b.Open(link)
		b.Sees("It signs you in as " + alice.Name)
		b.Inspect("sign-in-link")
		// Being led to a link signs nobody in.
		b.Press("Cancel")
		b.Sees("Sign in to Gatehouse")
		b.Open(link)
		b.Press("Sign in")
		b.Sees("My access", alice.Name)
		Equal(t, b.Eval(`() => location.href + document.cookie`), console+"/")
		Lacks(t, strings.Join(b.Requested(), "\n"), "link=")
		b.Open(link)
		b.Sees("My access")
		g.Visitor(t, addr).Follow(link).Is(t, 401, "has been used")
	})

	step("my access", func(t *testing.T) {
		b.Sees(team, "Your rules in "+namespace, "deployments.apps", "You hold none")
		b.ShowsOnlyText()
		b.Inspect("access")
		b.Enter("namespace", "kube-system")
		b.Press("Show rules")
		b.Sees("Your rules in kube-system")
		b.SeesNo("deployments.apps")
		b.Press("Download a kubeconfig")
		Equal(t, whoami(t, Account{Kubeconfig: b.Downloaded("gatehouse.kubeconfig")}).Username, alice.Name)
	})

	step("my tokens, by keyboard", func(t *testing.T) {
		b.Eval(`() => document.querySelector('nav a').focus()`)
		b.Keys(kb.Tab + kb.Enter)
		b.Sees("kubeconfig from the console")
		b.Keys(kb.Tab + kb.Enter)
		b.Await(`() => document.activeElement.name === 'description'`)
		b.Keys(Markup + kb.Tab + kb.Tab + kb.Tab + "nonsense" + kb.Enter)
		b.Await(`() => document.activeElement.name === 'scopes' && document.activeElement.ariaInvalid === 'true' &&
			document.activeElement.closest('.field').innerText.includes('"nonsense" must be user:full')`)
		b.Inspect("token-dialog")
		b.Enter("scopes", "role:view:"+namespace)
		b.Keys(kb.Enter)
		b.Sees("Copy the token now", "role:view:"+namespace)
		b.ShowsOnlyText()
		b.Inspect("tokens")
		secret := b.Eval(`() => document.querySelector('.secret').innerText`)
		g.WithToken(t, secret).Get(ConfigMaps(namespace)).Is(t, 200)
		g.WithToken(t, secret).Send("POST", ConfigMaps(namespace), "{}").Is(t, 403, "scopes")
		b.Press("Revoke the token " + NameOf(secret)[:12])
		b.Press("Revoke")
		b.SeesNo("role:view:")
		b.SeesNo(secret)
		g.WithToken(t, secret).Get(ConfigMaps(namespace)).Is(t, 401)
	})

	step("what is closed to a user says so", func(*testing.T) {
		b.SeesNo("Overview")
		b.Eval(`() => { location.hash = '#/overview'; }`)
		b.Sees("This is not open to you", "/activity")
		b.Inspect("closed")
		b.Press("Who can")
		b.Sees("You may ask only about yourself")
		b.Enter("verb", "get", "resource", "nodes")
		b.Press("Ask")
		b.Sees("may not get nodes", "The rule that is missing")
		b.Inspect("why")
	})

	step("live sessions", func(t *testing.T) {
		log := g.As(t, alice).Open("/api/v1/namespaces/" + namespace + "/pods/p/log?follow=true")
		ended := make(chan struct{})
		go func() { io.Copy(io.Discard, log.Body); close(ended) }()
		b.Press("Live sessions")
		b.Sees(namespace+"/pods/p", "You see only your own sessions")
		b.ShowsOnlyText()
		b.Inspect("sessions")
		b.Press("Kill the log of " + alice.Name)
		b.Press("Kill")
		Receive(t, "the log's end", ended)
		b.Sees("No session that you may see is open")
	})

	step("recordings", func(t *testing.T) {
		const script = `read name; seq 101 130; ` +
			`printf '\033[1;31mred\033[0m %s\n\033]0;a title\007gone\033[4D\033[Kkept\n' "$name"; sleep 1; echo the end`
		OK(t, Lab(t).Run(t.Context(), lab.Command{
			Name: "kubectl", Args: []string{"--kubeconfig", alice.Kubeconfig, "-n", namespace, "exec", "-i", "p", "--", "sh", "-c", script},
			Stdin: strings.NewReader(Markup + "\n"),
		}))
		Eventually(t, func() error { return g.As(t, alice).Get(OwnPath+"recordings").Expect(200, "endedAt") })
		b.Press("Recordings")
		b.Sees(namespace+"/pods/p", "sh -c 'read name; seq", "You see only your own recordings")
		b.Inspect("recordings")
		b.Press("Play the shell of " + alice.Name + " in " + namespace + "/pods/p")
		b.Sees("red "+Markup+"\nkept\nthe end", "Replay", "Typed "+Markup+"⏎")
		b.ShowsOnlyText()
		Equal(t, b.Eval(`() => getComputedStyle(document.querySelector('.screen .bold')).color + ' ' + document.title`),
			"rgb(244, 118, 112) Recordings · Gatehouse")
		b.SeesNo("101\n102")
		b.Eval(`() => document.querySelector('.player summary').click()`)
		b.Sees("101\n102")
		b.Inspect("player")
		b.Eval(`() => document.querySelector('.monitor').focus()`)
		b.Keys(kb.Home)
		b.SeesNo("kept\nthe end")
		b.Enter("speed", "16")
		b.Keys(" ")
		b.Sees("kept\nthe end")
		b.Press("Download the asciicast")
		Contains(t, ReadFile(t, b.Downloaded(b.Eval(`() => location.hash.split('/')[2]`)+".cast")), `"version":2`, "the end")
	})

	step("the terminal", func(t *testing.T) {
		checkTerminal(t, b)
		compareWithTmux(t, b)
	})

	step("requests", func(t *testing.T) {
		b.Press("Requests")
		b.Press("Request access")
		b.Enter("namespace", namespace, "role", "no-such-role", "reason", Markup+" to mend the shop", "lasting", "on")
		b.Press("Send the request")
		b.Await(`() => document.querySelector('dialog [role=alert]')?.innerText.includes('no-such-role')`)
		b.Enter("role", "admin")
		b.Inspect("request-dialog")
		b.Press("Send the request")
		b.Sees("Pending and active", "Withdraw")
		b.SeesNo("Approve")
		name := b.Eval(`() => document.querySelector('.grant').dataset.name`)

		b.SignIn(lead)
		b.Press("Requests")
		b.Sees("Waiting for your decision", "This asks for lasting rights", "rolebindings.rbac.authorization.k8s.io", "to mend the shop")
		b.ShowsOnlyText()
		b.Inspect("requests")
		b.Press("Approve " + name)
		b.Inspect("approve-dialog")
		b.Press("Approve")
		b.Await(`() => document.activeElement.name === 'lasting'`)
		b.Enter("lasting", "on", "comment", "go ahead")
		b.Press("Approve")
		b.Sees("Active", "go ahead")
		roles := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/roles"
		Eventually(t, func() error { return g.As(t, alice).Get(roles).Expect(200) })
		b.Press("Revoke " + name)
		b.Press("Revoke")
		b.Sees("Ended", "Revoked by "+lead.Name)
		Eventually(t, func() error { return g.As(t, alice).Get(roles).Expect(403) })
		b.Inspect("requests-ended")
	})

	step("who can, and the overview", func(t *testing.T) {
		b.Press("Who can")
		b.Enter("verb", "delete", "resource", "deploy", "namespace", namespace)
		b.Press("Ask")
		b.Sees("Who may delete deployments.apps in "+namespace, team, "ClusterRole/edit")
		b.Inspect("who")
		b.Press("Why " + lead.Name)
		b.Sees(lead.Name+" may delete", "ClusterRole/cluster-admin")
		b.Press("Overview")
		b.Await(`() => Boolean(document.querySelector('rect.allowed') && document.querySelector('rect.refused'))`)
		b.Inspect("overview")
		b.Enter("period", "1440")
		b.Sees("Requests every 20 min")
		b.Eval(`() => document.querySelector('.plot .area').focus()`)
		b.Keys(kb.Home)
		b.Sees(": 0 allowed, 0 refused")
		for _, request := range b.Requested() {
			if !strings.HasPrefix(request, console+"/") && !strings.HasPrefix(request, "blob:"+console) {
				t.Errorf("a page asked for %s", request)
			}
		}
	})

	step("a page on the gateway's listener cannot act through the console", func(t *testing.T) {
		OK(t, g.Admin().OwnFile(t, RoleAndBinding(Unique("site"), `{nonResourceURLs: ["/services/app/*"], verbs: [get]}`,
			User("system:anonymous")), "create"))
		Eventually(t, func() error { return g.Anonymous(t).Get("/services/app/").Expect(200) })
		key := b.Eval(`() => localStorage.getItem('session-key')`)
		Equal(t, b.TakeFaults(), "")
		b.Open(g.URL() + "/services/app/")
		b.Sees("A tenant's page")
		// Even with the key, which such a page cannot read.
		Equal(t, b.Eval(`async (site, key) => {
			const outcome = (request) => request.then((r) => r.type, () => 'blocked');
			const frame = Object.assign(document.createElement('iframe'), { src: site });
			await new Promise((resolve) => document.body.append(Object.assign(frame, { onload: resolve })));
			await outcome(fetch(site + '/api/kubeconfig', { method: 'POST', mode: 'no-cors', credentials: 'include' }));
			return [
				await outcome(fetch(site + '/api/kubeconfig', {
					method: 'POST', credentials: 'include', headers: { 'Gatehouse-Console-Key': key },
				})),
				(await fetch('/gatehouse/apis')).status, document.cookie, localStorage.length,
			];
		}`, console, key), "blocked,403,,0")
		var faults string
		Eventually(t, func() error { faults += b.TakeFaults(); return Containing(faults, "frame-ancestors", "CORS") })
		Equal(t, len(TokenNames(t, g.As(t, lead).Get(TokensPath+"?fieldSelector=spec.user%3D"+lead.Name).Is(t, 200).Body)), 0)
		b.Open(console)
		b.Sees(lead.Name)
		b.TakeFaults()
	})

	step("a session ends with its credential, and on signing out", func(t *testing.T) {
		OK(t, g.Admin().CLI(t, "cert", "revoke", lead.Kubeconfig))
		b.Eval(`() => { location.hash = '#/sessions'; }`)
		b.Sees("Sign in to Gatehouse", "revoked")
		b.SignIn(g.Admin())
		b.Press("Download a kubeconfig")
		Contains(t, ReadFile(t, b.Downloaded("gatehouse.kubeconfig")), g.URL()+"/clusters/default")
		b.Press("My tokens")
		b.Sees("You have no tokens of your own")
		b.Press("Requests")
		b.Sees("Only a User of the gateway can ask for a role")
		b.SeesNo("Request access")
		b.Press("Sign out")
		b.Sees("Sign in to Gatehouse", "You have signed out")
		b.Open(console)
		b.Sees("Sign in to Gatehouse")
	})
}
