package harness

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	cdpbrowser "github.com/chromedp/cdproto/browser"
	"github.com/chromedp/cdproto/emulation"
	cdplog "github.com/chromedp/cdproto/log"
	"github.com/chromedp/cdproto/network"
	"github.com/chromedp/cdproto/runtime"
	cdpwebauthn "github.com/chromedp/cdproto/webauthn"
	"github.com/chromedp/chromedp"

	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

// Browser is a headless Chromium with one tab. It can resolve no name but localhost, and so reaches only 127.0.0.1.
type Browser struct {
	T         testing.TB
	ctx       context.Context
	downloads string

	mu sync.Mutex
	// faults are the pages' exceptions, logged errors and violations of their policy.
	faults []string
	// requests holds each one's URL and Referer.
	requests []string
}

// StartBrowser fails the test in the end if a page had a fault.
func StartBrowser(t testing.TB) *Browser {
	t.Helper()
	path := Program(t, programs.Browser)
	home := Must(Lab(t).NewDir("browser"))(t)
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.UserDataDir(filepath.Join(home, "profile")),
		chromedp.WindowSize(1280, 800), chromedp.StartTimeout(2 * Patience),
		chromedp.Env("HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home),
		chromedp.Flag("host-resolver-rules", "MAP localhost 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("lang", "en-GB"), chromedp.Flag("password-store", "basic"),
	}
	// The lab's CAs are thrown away, and Go's clients check the same certificates.
	for _, flag := range strings.Fields(`headless ignore-certificate-errors disable-gpu disable-quic no-first-run
		no-default-browser-check no-proxy-server
		disable-background-networking disable-component-update disable-sync disable-extensions disable-breakpad disable-dev-shm-usage
		disable-background-timer-throttling disable-renderer-backgrounding hide-scrollbars`) {
		options = append(options, chromedp.Flag(flag, true))
	}
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	b := &Browser{T: t, downloads: filepath.Join(home, "downloads")}
	b.ctx, _ = chromedp.NewContext(allocator, chromedp.WithListener(b.observe))
	// The first call starts the browser, which lasts as long as that call's context.
	Must(chromedp.Call(b.ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))(t)
	Must(chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: b.downloads}))(t)
	t.Cleanup(func() {
		if faults := b.TakeFaults(); faults != "" {
			t.Errorf("the pages had faults:\n%s", faults)
		}
		// In good order, so that no helper process goes on writing into the lab's folder. stop kills what is left.
		ctx, cancel := context.WithTimeout(b.ctx, Patience)
		defer cancel()
		chromedp.Cancel(ctx)
	})
	return b
}

func (b *Browser) observe(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.faults = append(b.faults, (&chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails}).Error())
	case *runtime.EventConsoleAPICalled:
		b.faults = append(b.faults, "a call of console."+e.Type.String())
	case *cdplog.EventEntryAdded:
		// The browser logs each refusal that a page gets, which is no fault of the page's. A missing file is one.
		refused := e.Entry.Source == cdplog.EntrySourceNetwork && (strings.Contains(e.Entry.URL, "/api/") ||
			strings.HasSuffix(e.Entry.URL, "/favicon.ico"))
		if e.Entry.Level == cdplog.EntryLevelError && !refused {
			b.faults = append(b.faults, e.Entry.Text+" "+e.Entry.URL)
		}
	case *network.EventRequestWillBeSent:
		b.requests = append(b.requests, fmt.Sprint(e.Request.URL, " ", e.Request.Headers["Referer"]))
	}
}

func (b *Browser) TakeFaults() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	faults := strings.Join(b.faults, "\n")
	b.faults = nil
	return faults
}

func (b *Browser) Requested() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.requests
}

func (b *Browser) run(actions ...chromedp.Action[chromedp.Void]) {
	b.T.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, Patience)
	defer cancel()
	Check(b.T, chromedp.Do(ctx, actions...))
}

// Open loads a page anew, even if only its fragment differs from the present one's.
func (b *Browser) Open(url string) {
	b.T.Helper()
	b.run(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// call runs a JavaScript function on some arguments, and returns what it resolves to as text.
func (b *Browser) call(function string, args ...any) (string, error) {
	script := fmt.Sprintf("(async () => String(await (%s)(...%s ?? [])))()", function, Must(json.Marshal(args))(b.T))
	ctx, cancel := context.WithTimeout(b.ctx, Patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise,
		func(p *runtime.EvaluateParams) { p.UserGesture = new(true) }))
}

func (b *Browser) Eval(function string, args ...any) string {
	b.T.Helper()
	return Must(b.call(function, args...))(b.T)
}

// Await waits until a function returns true.
func (b *Browser) Await(function string, args ...any) {
	b.T.Helper()
	Eventually(b.T, func() error {
		if got, err := b.call(function, args...); got != "true" {
			text, _ := b.call(`() => location.href + '\n' + document.body.innerText`)
			return fmt.Errorf("%s of %q gives %q on %s\n%s", function, args, fmt.Sprint(got, err), text, b.TakeFaults())
		}
		return nil
	})
}

// Sees waits until the page shows some texts.
func (b *Browser) Sees(parts ...string) {
	b.T.Helper()
	b.Await(`(...parts) => parts.every((part) => document.body.innerText.includes(part))`, anyOf(parts)...)
}

func (b *Browser) SeesNo(part string) {
	b.T.Helper()
	b.Await(`(part) => !document.body.innerText.includes(part) && !document.querySelector('[aria-busy=true]')`, part)
}

func anyOf(texts []string) (all []any) {
	for _, text := range texts {
		all = append(all, text)
	}
	return all
}

// Press clicks the button or the link of some name, in the dialog if one is open.
func (b *Browser) Press(name string) {
	b.T.Helper()
	b.Await(`(name) => {
		const control = [...(document.querySelector('dialog[open]') ?? document).querySelectorAll('button, a')]
			.find((c) => (c.ariaLabel ?? c.innerText) === name && c.checkVisibility() && !c.closest('[aria-busy=true]'));
		control?.click();
		return Boolean(control);
	}`, name)
}

// Enter takes names of a form's controls, each followed by its value.
func (b *Browser) Enter(pairs ...string) {
	b.T.Helper()
	for i := 0; i < len(pairs); i += 2 {
		b.Await(`(name, value) => {
			const control = (document.querySelector('dialog[open]') ?? document).querySelector('[name=' + name + ']');
			if (!control) return false;
			if (control.type === 'checkbox') control.checked = value === 'on';
			else control.value = value;
			for (const kind of ['input', 'change']) control.dispatchEvent(new Event(kind));
			return control.value === value;
		}`, pairs[i], pairs[i+1])
	}
}

func (b *Browser) Keys(keys string) {
	b.T.Helper()
	b.run(chromedp.KeyEvent(keys))
}

// Downloaded waits for a file, and takes it out of the folder.
func (b *Browser) Downloaded(name string) string {
	b.T.Helper()
	path := filepath.Join(b.T.TempDir(), name)
	Eventually(b.T, func() error {
		if found, err := os.Stat(filepath.Join(b.downloads, name)); err != nil || found.Size() == 0 {
			return fmt.Errorf("%s has not been saved: %w", name, err)
		}
		return os.Rename(filepath.Join(b.downloads, name), path)
	})
	return path
}

// Inspect demands of the present page, in a wide window and a narrow one, that it needs no scrolling sideways,
// and that each control has a name. If GATEHOUSE_SCREENSHOTS names a folder, it leaves pictures there.
func (b *Browser) Inspect(name string) {
	b.T.Helper()
	b.Await(`() => !document.querySelector('[aria-busy=true]')`)
	Equal(b.T, b.Eval(`() => [...document.querySelectorAll('button, a, input:not([type=hidden]), select, textarea')]
		.filter((c) => !(c.ariaLabel || c.textContent.trim() && !c.matches('select') || c.labels?.length)).map((c) => c.outerHTML)`), "")
	for _, view := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 390}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		b.run(chromedp.EmulateViewport(view.width, 800))
		Must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
			emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}}}))(b.T)
		b.Await(`(width) => innerWidth === width && document.documentElement.scrollWidth <= width`, view.width)
		if dir := os.Getenv("GATEHOUSE_SCREENSHOTS"); dir != "" {
			picture := Must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100)))(b.T)
			Check(b.T, os.WriteFile(filepath.Join(dir, name+"-"+view.name+".png"), picture, 0o600))
		}
	}
}

// Markup would show as an image, and run, if a page took it for HTML.
const Markup = `<img src=x onerror=console.log(1)>`

// SignIn replaces the browser's session, if it has one.
func (b *Browser) SignIn(a Account) {
	b.T.Helper()
	b.Open(ConsoleLink(b.T, a))
	b.Sees("It signs you in as " + a.Name)
	b.Press("Sign in")
	b.Await(`(name) => document.querySelector('.account .name')?.innerText === name`, a.Name)
}

func (b *Browser) ShowsOnlyText() {
	b.T.Helper()
	b.Sees(Markup)
	Equal(b.T, b.Eval(`() => document.querySelectorAll('main img, dialog img').length`), "0")
}

// SignInAt fills in the provider's form, once the browser has been led there.
func (b *Browser) SignInAt(who *Person) {
	b.T.Helper()
	b.Enter("username", who.Subject, "password", EveryonesPassword)
	b.Press("Sign in")
}

func (b *Browser) SignInWithProvider(who *Person) {
	b.T.Helper()
	b.Press("Sign in with your identity provider")
	b.SignInAt(who)
	b.Await(`(name) => document.querySelector('.account .name')?.innerText === name`, who.Email)
}

// AddAuthenticator plugs in Chromium's virtual security key, which touches itself.
func (b *Browser) AddAuthenticator() {
	b.T.Helper()
	Must(chromedp.Call(b.ctx, cdpwebauthn.Enable, cdpwebauthn.EnableParams{}))(b.T)
	Must(chromedp.Call(b.ctx, cdpwebauthn.AddVirtualAuthenticator, cdpwebauthn.AddVirtualAuthenticatorParams{
		Options: &cdpwebauthn.VirtualAuthenticatorOptions{
			Protocol: cdpwebauthn.AuthenticatorProtocolCtap2, Transport: cdpwebauthn.AuthenticatorTransportUsb,
			HasResidentKey: true, HasUserVerification: true, IsUserVerified: true, AutomaticPresenceSimulation: true,
		},
	}))(b.T)
}
