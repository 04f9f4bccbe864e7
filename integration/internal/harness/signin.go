package harness

import (
	"encoding/json"
	"errors"
	"html"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/oauth2"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// FillIn plays a browser: it opens a page, submits each form, signing in where one asks, and follows redirects within the
// provider. It returns where it is sent after that, if anywhere.
func (p *SignOnProvider) FillIn(t testing.TB, address, username, password string) *url.URL {
	t.Helper()
	browser := *p.Client
	browser.Jar = Must(cookiejar.New(nil))(t)
	browser.CheckRedirect = func(r *http.Request, _ []*http.Request) error {
		if "https://"+r.URL.Host != p.URL {
			return http.ErrUseLastResponse
		}
		return nil
	}
	page := ReadReply(browser.Do(Must(http.NewRequestWithContext(t.Context(), "GET", address, nil))(t))).Is(t, 200, "<form")
	for signedIn := false; !signedIn; {
		signedIn = strings.Contains(page.Body, `id="password"`)
		values := url.Values{}
		if signedIn {
			values = url.Values{"username": {username}, "password": {password}}
		}
		for _, hidden := range regexp.MustCompile(`type="hidden" name="([^"]*)" value="([^"]*)"`).FindAllStringSubmatch(page.Body, -1) {
			values.Set(hidden[1], html.UnescapeString(hidden[2]))
		}
		action := html.UnescapeString(regexp.MustCompile(`action="([^"]*)"`).FindStringSubmatch(page.Body)[1])
		form := Must(http.NewRequestWithContext(t.Context(), "POST", p.URL+strings.TrimPrefix(action, p.URL),
			strings.NewReader(values.Encode())))(t)
		form.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		page = ReadReply(browser.Do(form))
		if page.Err != nil || page.Code >= 400 && password == EveryonesPassword {
			t.Fatalf("the provider answered %v", page)
		}
	}
	return Must(url.Parse(page.Header.Get("Location")))(t)
}

// Authorize begins a sign-on over HTTP and takes it through the provider. It returns the body that finishes it.
func (p *SignOnProvider) Authorize(t testing.TB, g *Gateway, who *Person) loginapi.Finish {
	t.Helper()
	verifier := oauth2.GenerateVerifier()
	registered := Decode[loginapi.Info](t, g.Anonymous(t).Get("/gatehouse"+loginapi.InfoPath).Body).RedirectURIs
	started := Decode[loginapi.Started](t, PostLogin(g.Anonymous(t), loginapi.StartPath,
		loginapi.Start{
			RedirectURI: append(registered, "http://127.0.0.1:1/callback")[0], CodeChallenge: oauth2.S256ChallengeFromVerifier(verifier),
		}).Is(t, 200).Body)
	back := p.FillIn(t, started.URL, who.Subject, EveryonesPassword).Query()
	return loginapi.Finish{State: back.Get("state"), Code: back.Get("code"), CodeVerifier: verifier, Error: back.Get("error")}
}

// SignOn signs a person in over HTTP, without the command.
func (p *SignOnProvider) SignOn(t testing.TB, g *Gateway, who *Person) loginapi.Issued {
	t.Helper()
	return Decode[loginapi.Issued](t, PostLogin(g.Anonymous(t), loginapi.FinishPath, p.Authorize(t, g, who)).Is(t, 200).Body)
}

// PostLogin waits out the gateway's limit on strangers, since all tests come from one address.
func PostLogin[T any](c *Caller, path string, body T) (r Reply) {
	c.T.Helper()
	Eventually(c.T, func() error {
		r = c.Send("POST", "/gatehouse"+path, string(Must(json.Marshal(body))(c.T)))
		if r.Header.Get("Retry-After") != "" {
			return errors.New(r.Body)
		}
		return nil
	})
	return r
}

// NewLaptop is an account whose kubeconfig does not exist yet.
func NewLaptop(t testing.TB) Account {
	return Account{Kubeconfig: filepath.Join(t.TempDir(), "kube", "config")}
}

// BeginLogin runs `gatehouse login` with arguments, and returns the page that it opens in the
// browser. result waits for the command's end.
func (a Account) BeginLogin(t testing.TB, args ...string) (page string, result func() lab.Result) {
	t.Helper()
	return a.beginInBrowser(t, append([]string{"login"}, args...)...)
}

func (a Account) beginInBrowser(t testing.TB, args ...string) (page string, result func() lab.Result) {
	t.Helper()
	// Run by sh, since a file that has just been written cannot always be executed.
	script, done := WriteFile(t, "browser", []byte(`echo "$1" > "$0.part" && mv "$0.part" "$0.url"`)), make(chan lab.Result, 1)
	go func() {
		done <- Lab(t).Run(t.Context(), lab.Command{
			Name: "gatehouse", Args: args,
			Env: []string{"KUBECONFIG=" + a.Kubeconfig, "BROWSER=sh " + script},
		})
	}()
	Eventually(t, func() error {
		text, err := os.ReadFile(script + ".url")
		page = strings.TrimSpace(string(text))
		if err != nil && len(done) > 0 {
			t.Fatalf("the login opened no page: %+v", <-done)
		}
		return err
	})
	return page, func() lab.Result { return Receive(t, "the login", done) }
}

// LogInWith takes `gatehouse login` with arguments through the provider.
func (p *SignOnProvider) LogInWith(t testing.TB, a Account, who *Person, args ...string) lab.Result {
	t.Helper()
	return p.InBrowser(t, a, who, append([]string{"login"}, args...)...)
}

// InBrowser is LogInWith for any command that opens the browser.
func (p *SignOnProvider) InBrowser(t testing.TB, a Account, who *Person, args ...string) lab.Result {
	t.Helper()
	page, result := a.beginInBrowser(t, args...)
	back := p.FillIn(t, page, who.Subject, EveryonesPassword)
	Check(t, ReadReply(p.Client.Do(Must(http.NewRequestWithContext(t.Context(), "GET", back.String(), nil))(t))).Err)
	return result()
}

// LogIn returns the account of a person who has run `gatehouse login` on a new laptop.
func (p *SignOnProvider) LogIn(t testing.TB, g *Gateway, who *Person) Account {
	t.Helper()
	a := NewLaptop(t)
	a.Name = who.Email
	OK(t, p.LogInWith(t, a, who, g.URL(), "--ca-file", g.Data("pki/ca.crt")))
	return a
}
