package integration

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
	"github.com/chromedp/chromedp"

	"github.com/gatehouse/gatehouse/integration/internal/programs"
)

// browser is a headless Chromium with one tab. It can resolve no name, and so reaches only 127.0.0.1.
type browser struct {
	t         testing.TB
	ctx       context.Context
	downloads string

	mu sync.Mutex
	// faults are the pages' exceptions, logged errors and violations of their policy.
	faults []string
	// requests holds each one's URL and Referer.
	requests []string
}

// startBrowser fails the test in the end if a page had a fault.
func startBrowser(t testing.TB) *browser {
	t.Helper()
	path := must(must(programs.NewFinder(t.Context()))(t).Find(t.Context(), programs.Browser))(t)
	home := must(theLab.NewDir("browser"))(t)
	options := []chromedp.ExecAllocatorOption{
		chromedp.ExecPath(path), chromedp.UserDataDir(filepath.Join(home, "profile")), chromedp.WindowSize(1280, 800), chromedp.StartTimeout(2 * patience),
		chromedp.Env("HOME="+home, "XDG_CONFIG_HOME="+home, "XDG_CACHE_HOME="+home),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"),
		chromedp.Flag("no-sandbox", os.Geteuid() == 0), chromedp.Flag("lang", "en-GB"), chromedp.Flag("password-store", "basic"),
	}
	// The lab's CAs are thrown away, and Go's clients check the same certificates.
	for _, flag := range strings.Fields(`headless ignore-certificate-errors disable-gpu disable-quic no-first-run no-default-browser-check no-proxy-server
		disable-background-networking disable-component-update disable-sync disable-extensions disable-breakpad disable-dev-shm-usage
		disable-background-timer-throttling disable-renderer-backgrounding hide-scrollbars`) {
		options = append(options, chromedp.Flag(flag, true))
	}
	allocator, stop := chromedp.NewExecAllocator(context.WithoutCancel(t.Context()), options...)
	t.Cleanup(stop)
	b := &browser{t: t, downloads: filepath.Join(home, "downloads")}
	b.ctx, _ = chromedp.NewContext(allocator, chromedp.WithListener(b.observe))
	// The first call starts the browser, which lasts as long as that call's context.
	must(chromedp.Call(b.ctx, emulation.SetFocusEmulationEnabled, emulation.SetFocusEmulationEnabledParams{Enabled: true}))(t)
	must(chromedp.CallBrowser(b.ctx, cdpbrowser.SetDownloadBehavior,
		cdpbrowser.SetDownloadBehaviorParams{Behavior: cdpbrowser.SetDownloadBehaviorBehaviorAllow, DownloadPath: b.downloads}))(t)
	t.Cleanup(func() {
		if faults := b.takeFaults(); faults != "" {
			t.Errorf("the pages had faults:\n%s", faults)
		}
		// In good order, so that no helper process goes on writing into the lab's folder. stop kills what is left.
		ctx, cancel := context.WithTimeout(b.ctx, patience)
		defer cancel()
		chromedp.Cancel(ctx)
	})
	return b
}

func (b *browser) observe(event any) {
	b.mu.Lock()
	defer b.mu.Unlock()
	switch e := event.(type) {
	case *runtime.EventExceptionThrown:
		b.faults = append(b.faults, (&chromedp.ExceptionError{ExceptionDetails: e.ExceptionDetails}).Error())
	case *runtime.EventConsoleAPICalled:
		b.faults = append(b.faults, "a call of console."+e.Type.String())
	case *cdplog.EventEntryAdded:
		// The browser logs each refusal that a page gets, which is no fault of the page's. A missing file is one.
		refused := e.Entry.Source == cdplog.EntrySourceNetwork && (strings.Contains(e.Entry.URL, "/api/") || strings.HasSuffix(e.Entry.URL, "/favicon.ico"))
		if e.Entry.Level == cdplog.EntryLevelError && !refused {
			b.faults = append(b.faults, e.Entry.Text+" "+e.Entry.URL)
		}
	case *network.EventRequestWillBeSent:
		b.requests = append(b.requests, fmt.Sprint(e.Request.URL, " ", e.Request.Headers["Referer"]))
	}
}

func (b *browser) takeFaults() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	faults := strings.Join(b.faults, "\n")
	b.faults = nil
	return faults
}

func (b *browser) requested() []string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.requests
}

func (b *browser) run(actions ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	check(b.t, chromedp.Do(ctx, actions...))
}

// open loads a page anew, even if only its fragment differs from the present one's.
func (b *browser) open(url string) {
	b.t.Helper()
	b.run(chromedp.Navigate("about:blank"), chromedp.Navigate(url))
}

// call runs a JavaScript function on some arguments, and returns what it resolves to as text.
func (b *browser) call(function string, args ...any) (string, error) {
	script := fmt.Sprintf("(async () => String(await (%s)(...%s ?? [])))()", function, must(json.Marshal(args))(b.t))
	ctx, cancel := context.WithTimeout(b.ctx, patience)
	defer cancel()
	return chromedp.Run(ctx, chromedp.Evaluate[string](script, chromedp.EvalAwaitPromise, func(p *runtime.EvaluateParams) { p.UserGesture = new(true) }))
}

func (b *browser) eval(function string, args ...any) string {
	b.t.Helper()
	return must(b.call(function, args...))(b.t)
}

// await waits until a function returns true.
func (b *browser) await(function string, args ...any) {
	b.t.Helper()
	eventually(b.t, func() error {
		if got, err := b.call(function, args...); got != "true" {
			text, _ := b.call(`() => location.href + '\n' + document.body.innerText`)
			return fmt.Errorf("%s of %q gives %q on %s\n%s", function, args, fmt.Sprint(got, err), text, b.takeFaults())
		}
		return nil
	})
}

// sees waits until the page shows some texts.
func (b *browser) sees(parts ...string) {
	b.t.Helper()
	b.await(`(...parts) => parts.every((part) => document.body.innerText.includes(part))`, anyOf(parts)...)
}

func (b *browser) seesNo(part string) {
	b.t.Helper()
	b.await(`(part) => !document.body.innerText.includes(part) && !document.querySelector('[aria-busy=true]')`, part)
}

func anyOf(texts []string) (all []any) {
	for _, text := range texts {
		all = append(all, text)
	}
	return all
}

// press clicks the button or the link of some name, in the dialog if one is open.
func (b *browser) press(name string) {
	b.t.Helper()
	b.await(`(name) => {
		const control = [...(document.querySelector('dialog[open]') ?? document).querySelectorAll('button, a')]
			.find((c) => (c.ariaLabel ?? c.innerText) === name && c.checkVisibility() && !c.closest('[aria-busy=true]'));
		control?.click();
		return Boolean(control);
	}`, name)
}

// enter takes names of a form's controls, each followed by its value.
func (b *browser) enter(pairs ...string) {
	b.t.Helper()
	for i := 0; i < len(pairs); i += 2 {
		b.await(`(name, value) => {
			const control = (document.querySelector('dialog[open]') ?? document).querySelector('[name=' + name + ']');
			if (!control) return false;
			if (control.type === 'checkbox') control.checked = value === 'on';
			else control.value = value;
			control.dispatchEvent(new Event('change'));
			return control.value === value;
		}`, pairs[i], pairs[i+1])
	}
}

func (b *browser) keys(keys string) {
	b.t.Helper()
	b.run(chromedp.KeyEvent(keys))
}

// downloaded waits for a file, and takes it out of the folder.
func (b *browser) downloaded(name string) string {
	b.t.Helper()
	path := filepath.Join(b.t.TempDir(), name)
	eventually(b.t, func() error {
		if found, err := os.Stat(filepath.Join(b.downloads, name)); err != nil || found.Size() == 0 {
			return fmt.Errorf("%s has not been saved: %w", name, err)
		}
		return os.Rename(filepath.Join(b.downloads, name), path)
	})
	return path
}

// inspect demands of the present page, in a wide window and a narrow one, that it needs no scrolling sideways,
// and that each control has a name. If GATEHOUSE_SCREENSHOTS names a folder, it leaves pictures there.
func (b *browser) inspect(name string) {
	b.t.Helper()
	b.await(`() => !document.querySelector('[aria-busy=true]')`)
	equal(b.t, b.eval(`() => [...document.querySelectorAll('button, a, input, select, textarea')]
		.filter((c) => !(c.ariaLabel || c.textContent.trim() && !c.matches('select') || c.labels?.length)).map((c) => c.outerHTML)`), "")
	for _, view := range []struct {
		name, scheme string
		width        int64
	}{{"narrow", "light", 390}, {"dark", "dark", 1280}, {"light", "light", 1280}} {
		b.run(chromedp.EmulateViewport(view.width, 800))
		must(chromedp.Call(b.ctx, emulation.SetEmulatedMedia,
			emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: view.scheme}}}))(b.t)
		b.await(`(width) => innerWidth === width && document.documentElement.scrollWidth <= width`, view.width)
		if dir := os.Getenv("GATEHOUSE_SCREENSHOTS"); dir != "" {
			picture := must(chromedp.Run(b.ctx, chromedp.FullScreenshot(100)))(b.t)
			check(b.t, os.WriteFile(filepath.Join(dir, name+"-"+view.name+".png"), picture, 0o600))
		}
	}
}
