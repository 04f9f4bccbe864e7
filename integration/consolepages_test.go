package integration

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/chromedp/chromedp/kb"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// markup would show as an image, and run, if a page took it for HTML.
const markup = `<img src=x onerror=console.log(1)>`

// signIn replaces the browser's session, if it has one.
func (b *browser) signIn(a account) {
	b.t.Helper()
	b.open(consoleLink(b.t, a))
	b.sees("It signs you in as " + a.name)
	b.press("Sign in")
	b.await(`(name) => document.querySelector('.account .name')?.innerText === name`, a.name)
}

func (b *browser) showsOnlyText() {
	b.t.Helper()
	b.sees(markup)
	equal(b.t, b.eval(`() => document.querySelectorAll('main img, dialog img').length`), "0")
}

func TestTheConsolesPagesInABrowser(t *testing.T) {
	t.Parallel()
	addr, namespace, team := must(theLab.FreeAddr())(t), newNamespace(t), unique("team")
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "text/html")
		io.WriteString(w, "<p>A tenant's page")
	}))
	defer site.Close()
	g := startGateway(t, fmt.Sprintf("console: {listen: %q}\nauthorization: {auditorGroups: [%s]}\nservices: [{name: app, url: %q}]\n"+
		"recording: {rules: [{namespaces: [%s], input: true}]}", addr, team+"-leads", site.URL, namespace), "--upstream-kubeconfig", enrolled)
	alice := g.tokenFor(t, g.addUser(t, "alice"+markup, team))
	lead := g.certFor(t, g.addUser(t, unique("lead"), team+"-leads"))
	addPod(t, namespace, "echo first; exec sleep 100")
	bind(t, namespace, "edit", group(team))
	bind(t, namespace, "cluster-admin", user(lead.name))
	eventually(t, func() error { return g.as(t, lead).get(configMaps(namespace)).expect(200) })
	b, console := startBrowser(t), "https://"+addr
	step := func(name string, run func(t *testing.T)) {
		// Each goes on from where the last one left the browser.
		if !t.Run(name, func(step *testing.T) { b.t = step; defer func() { b.t = t }(); run(step) }) {
			t.FailNow()
		}
	}

	step("signing in by a link leaves no trace of it", func(t *testing.T) {
		b.open(console)
		b.sees("Sign in to Gatehouse", "gatehouse console")
		b.inspect("sign-in")
		link := consoleLink(t, alice)
		b.open(link)
		b.sees("It signs you in as " + alice.name)
		b.inspect("sign-in-link")
		// Being led to a link signs nobody in.
		b.press("Cancel")
		b.sees("Sign in to Gatehouse")
		b.open(link)
		b.press("Sign in")
		b.sees("My access", alice.name)
		equal(t, b.eval(`() => location.href + document.cookie`), console+"/")
		lacks(t, strings.Join(b.requested(), "\n"), "link=")
		b.open(link)
		b.sees("My access")
		g.visitor(t, addr).follow(link).is(t, 401, "has been used")
	})

	step("my access", func(t *testing.T) {
		b.sees(team, "Your rules in "+namespace, "deployments.apps", "You hold none")
		b.showsOnlyText()
		b.inspect("access")
		b.enter("namespace", "kube-system")
		b.press("Show rules")
		b.sees("Your rules in kube-system")
		b.seesNo("deployments.apps")
		b.press("Download a kubeconfig")
		equal(t, whoami(t, account{kubeconfig: b.downloaded("gatehouse.kubeconfig")}).Username, alice.name)
	})

	step("my tokens, by keyboard", func(t *testing.T) {
		b.eval(`() => document.querySelector('nav a').focus()`)
		b.keys(kb.Tab + kb.Enter)
		b.sees("kubeconfig from the console")
		b.keys(kb.Tab + kb.Enter)
		b.await(`() => document.activeElement.name === 'description'`)
		b.keys(markup + kb.Tab + kb.Tab + kb.Tab + "nonsense" + kb.Enter)
		b.sees("must be user:full")
		b.inspect("token-dialog")
		b.enter("scopes", "role:view:"+namespace)
		b.keys(kb.Enter)
		b.sees("Copy the token now", "role:view:"+namespace)
		b.showsOnlyText()
		b.inspect("tokens")
		secret := b.eval(`() => document.querySelector('.secret').innerText`)
		g.withToken(t, secret).get(configMaps(namespace)).is(t, 200)
		g.withToken(t, secret).send("POST", configMaps(namespace), "{}").is(t, 403, "scopes")
		b.press("Revoke the token " + nameOf(secret)[:12])
		b.press("Revoke")
		b.seesNo("role:view:")
		g.withToken(t, secret).get(configMaps(namespace)).is(t, 401)
	})

	step("what is closed to a user says so", func(*testing.T) {
		b.press("Overview")
		b.sees("This is not open to you", "/activity")
		b.inspect("closed")
		b.press("Who can")
		b.enter("verb", "get", "resource", "nodes")
		b.press("Ask")
		b.sees("This is not open to you")
		b.press("Ask about myself instead")
		b.sees("may not get nodes", "The rule that is missing")
		b.inspect("why")
	})

	step("live sessions", func(t *testing.T) {
		log := g.as(t, alice).open("/api/v1/namespaces/" + namespace + "/pods/p/log?follow=true")
		ended := make(chan struct{})
		go func() { io.Copy(io.Discard, log.Body); close(ended) }()
		b.press("Live sessions")
		b.sees(namespace + "/pods/p")
		b.showsOnlyText()
		b.inspect("sessions")
		b.press("Kill the log of " + alice.name)
		b.press("Kill")
		receive(t, "the log's end", ended)
		b.sees("No session that you may see is open")
	})

	step("recordings", func(t *testing.T) {
		const script = `read name; seq 101 130; printf '\033[1;31mred\033[0m %s\n\033]0;a title\007gone\033[4D\033[Kkept\n' "$name"; sleep 1; echo the end`
		ok(t, theLab.Run(t.Context(), lab.Command{
			Name: "kubectl", Args: []string{"--kubeconfig", alice.kubeconfig, "-n", namespace, "exec", "-i", "p", "--", "sh", "-c", script},
			Stdin: strings.NewReader(markup + "\n"),
		}))
		eventually(t, func() error { return g.as(t, alice).get(ownPath+"recordings").expect(200, "endedAt") })
		b.press("Recordings")
		b.sees(namespace + "/pods/p")
		b.inspect("recordings")
		b.press("Play the shell of " + alice.name + " in " + namespace + "/pods/p")
		b.sees("red "+markup+"\nkept\nthe end", "Replay", "Typed "+markup+"⏎")
		b.showsOnlyText()
		equal(t, b.eval(`() => getComputedStyle(document.querySelector('.screen .bold')).color + ' ' + document.title`), "rgb(244, 118, 112) Recordings · Gatehouse")
		b.seesNo("101\n102")
		b.eval(`() => document.querySelector('.player summary').click()`)
		b.sees("101\n102")
		b.inspect("player")
		b.eval(`() => document.querySelector('.monitor').focus()`)
		b.keys(kb.Home)
		b.seesNo("the end")
		b.enter("speed", "16")
		b.keys(" ")
		b.sees("the end")
		b.press("Download the asciicast")
		contains(t, readFile(t, b.downloaded(b.eval(`() => location.hash.split('/')[2]`)+".cast")), `"version":2`, "the end")
	})

	step("the terminal", func(t *testing.T) { checkTerminal(t, b) })

	step("requests", func(t *testing.T) {
		b.press("Requests")
		b.press("Request access")
		b.enter("namespace", namespace, "role", "no-such-role", "reason", markup+" to mend the shop", "lasting", "on")
		b.press("Send the request")
		b.await(`() => document.querySelector('dialog [role=alert]')?.innerText.includes('no-such-role')`)
		b.enter("role", "admin")
		b.inspect("request-dialog")
		b.press("Send the request")
		b.sees("Pending and active", "Withdraw")
		b.seesNo("Approve")
		name := b.eval(`() => document.querySelector('.grant').dataset.name`)

		b.signIn(lead)
		b.press("Requests")
		b.sees("Waiting for your decision", "This asks for lasting rights", "rolebindings.rbac.authorization.k8s.io", "to mend the shop")
		b.showsOnlyText()
		b.inspect("requests")
		b.press("Approve " + name)
		b.inspect("approve-dialog")
		b.press("Approve")
		b.await(`() => document.activeElement.name === 'lasting'`)
		b.enter("lasting", "on", "comment", "go ahead")
		b.press("Approve")
		b.sees("Active", "go ahead")
		roles := "/apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/roles"
		eventually(t, func() error { return g.as(t, alice).get(roles).expect(200) })
		b.press("Revoke " + name)
		b.press("Revoke")
		b.sees("Ended", "Revoked by "+lead.name)
		eventually(t, func() error { return g.as(t, alice).get(roles).expect(403) })
		b.inspect("requests-ended")
	})

	step("who can, and the overview", func(t *testing.T) {
		b.press("Who can")
		b.enter("verb", "delete", "resource", "deploy", "namespace", namespace)
		b.press("Ask")
		b.sees("Who may delete deployments.apps in "+namespace, team, "ClusterRole/edit")
		b.inspect("who")
		b.press("Why " + lead.name)
		b.sees(lead.name+" may delete", "ClusterRole/cluster-admin")
		b.press("Overview")
		b.await(`() => Boolean(document.querySelector('rect.allowed') && document.querySelector('rect.refused'))`)
		b.inspect("overview")
		b.enter("period", "1440")
		b.sees("Requests every 20 min")
		b.eval(`() => document.querySelector('.plot .area').focus()`)
		b.keys(kb.Home)
		b.sees(": 0 allowed, 0 refused")
		for _, request := range b.requested() {
			if !strings.HasPrefix(request, console+"/") && !strings.HasPrefix(request, "blob:"+console) {
				t.Errorf("a page asked for %s", request)
			}
		}
	})

	step("a page on the gateway's listener cannot act through the console", func(t *testing.T) {
		ok(t, g.admin().ownFile(t, grant(unique("site"), `{nonResourceURLs: ["/services/app/*"], verbs: [get]}`, user("system:anonymous")), "create"))
		eventually(t, func() error { return g.anonymous(t).get("/services/app/").expect(200) })
		key := b.eval(`() => localStorage.getItem('session-key')`)
		equal(t, b.takeFaults(), "")
		b.open(g.URL() + "/services/app/")
		b.sees("A tenant's page")
		// Even with the key, which such a page cannot read.
		equal(t, b.eval(`async (site, key) => {
			const outcome = (request) => request.then((r) => r.type, () => 'blocked');
			const frame = Object.assign(document.createElement('iframe'), { src: site });
			await new Promise((resolve) => document.body.append(Object.assign(frame, { onload: resolve })));
			await outcome(fetch(site + '/api/kubeconfig', { method: 'POST', mode: 'no-cors', credentials: 'include' }));
			return [
				await outcome(fetch(site + '/api/kubeconfig', { method: 'POST', credentials: 'include', headers: { 'Gatehouse-Console-Key': key } })),
				(await fetch('/gatehouse/apis')).status, document.cookie, localStorage.length,
			];
		}`, console, key), "blocked,403,,0")
		var faults string
		eventually(t, func() error { faults += b.takeFaults(); return containing(faults, "frame-ancestors", "CORS") })
		equal(t, len(tokenNames(t, g.as(t, lead).get(tokensPath+"?fieldSelector=spec.user%3D"+lead.name).is(t, 200).body)), 0)
		b.open(console)
		b.sees(lead.name)
		b.takeFaults()
	})

	step("a session ends with its credential, and on signing out", func(t *testing.T) {
		ok(t, g.admin().cli(t, "cert", "revoke", lead.kubeconfig))
		b.eval(`() => { location.hash = '#/sessions'; }`)
		b.sees("Sign in to Gatehouse", "revoked")
		b.signIn(g.admin())
		b.press("Download a kubeconfig")
		contains(t, readFile(t, b.downloaded("gatehouse.kubeconfig")), g.URL()+"/clusters/default")
		b.press("My tokens")
		b.sees("You have no tokens of your own")
		b.press("Sign out")
		b.sees("Sign in to Gatehouse")
		b.open(console)
		b.sees("Sign in to Gatehouse")
	})
}

// checkTerminal plays casts on a screen of 10 by 3, and compares what is drawn.
func checkTerminal(t *testing.T, b *browser) {
	const play = `async (events, times) => {
		const [{ readCast }, { Playback }, { drawScreen }] = await Promise.all(['cast', 'playback', 'view'].map((name) => import('/player/' + name + '.js')));
		const lines = events.map((e, i) => JSON.stringify([i, ...(/^\d+x\d+$/.test(e) ? ['r', e] : ['o', e])]));
		const playback = new Playback(await readCast(['{"version":2,"width":10,"height":3,"env":{"TERM":"dumb"}}', ...lines, '[9, "o", "cut sho'].join('\n')));
		for (const time of times) while (!playback.approach(time));
		const screen = document.createElement('div');
		drawScreen(screen, playback.terminal.screen);
		const run = (s) => (s.style?.cssText ? '<' + s.style.cssText + s.textContent + '>' : s.textContent);
		return [...screen.children].slice(0, 4).map((line) => [...line.childNodes].map(run).join('').trimEnd()).join('|');
	}`
	for _, c := range []struct {
		name, want string
		events     []string
	}{
		{"lines wrap and scroll", "0123456789|ab|c", []string{"gone\r\n0123456789ab\r\nc"}},
		{"a full line is not wrapped twice", "0123456789|a|", []string{"0123456789\r\na"}},
		{"output without a terminal has bare line feeds", "a|b|", []string{"1\ra\nb\n"}},
		{"a flood of colours is drawn without them", strings.Repeat("x", 500) + "|||", []string{"500x20", "\x1b[31m" + strings.Repeat("x", 500) + "\x1b[5H" + strings.Repeat("\x1b[32my", 6000)}},
		{"the cursor moves", "a       t|  y x|z", []string{"a\tt\x1b[2;5Hx\x1b[3Dy\x1b[99B\x1b[Gq\bz"}},
		{"erasing", "   de|ab|", []string{"abcde\r\nabcde\r\nabcde\x1b[1;3H\x1b[1K\x1b[2;3H\x1b[J"}},
		{"inserting and deleting", "a  bd|new|one", []string{"abcd\r\none\x1b[1;3H\x1b[P\x1b[D\x1b[2@\x1b[2H\x1b[Lnew"}},
		{"a region scrolls alone", "head|b|c", []string{"head\x1b[2;3r\x1b[2Ha\r\nb\r\nc"}},
		{"the alternate screen is its own", "vi||", []string{"shell\x1b[?1049h\x1b[Hvi"}},
		{"and gives the main one back", "shell!||", []string{"shell\x1b[?1049h\x1b[Hvi\x1b[?1049l!"}},
		{"a sequence spans events", "<color: var(--ansi-2);a>b||", []string{"\x1b", "[3", "2ma\x1b[mb"}},
		{"256 and direct colours", "<color: rgb(255, 135, 0);a><background-color: rgb(1, 2, 3);b>||", []string{"\x1b[38;5;208ma\x1b[0;48:2::1:2:3mb"}},
		{"a resize keeps the cursor's line", "bbb|c", []string{"a\r\nbbbbb\r\nc", "3x2"}},
		{"wide and joining characters, and lines", "日本e\u0301┌─x||", []string{"日本e\u0301\x1b(0lq\x1b(B\x1b[8Gx"}},
		{"nothing is hidden or reordered", "a\ufffdbsecret|next|", []string{"a\u202eb\x1b]8;;https://x\x1b\\\x1b[8msecret\x1b]52;open\r\nnext"}},
		{"huge numbers cost nothing", "ok|||", []string{"99999x99999", "\x1b[999999999999@\x1b[999999999L\x1b[999999999b\x1b[2J\x1b[Hok"}},
	} {
		if got := b.eval(play, c.events, []int{9}); got != c.want {
			t.Errorf("%s: got %q, want %q", c.name, got, c.want)
		}
	}
	equal(t, b.eval(play, []string{"a", "b", "4x1", "\x1b[2Jc"}, []int{9, 1}), "ab||")
}
