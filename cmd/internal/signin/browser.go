package signin

import (
	"cmp"
	"context"
	"crypto/subtle"
	"errors"
	"fmt"
	"html"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"

	"golang.org/x/oauth2"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/localhost"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// browserWait is as long as the gateway's state lasts.
const browserWait = 10 * time.Minute

// Gateway is the routes that a sign-on takes.
type Gateway interface {
	LoginInfo(ctx context.Context) (loginapi.Info, error)
	StartSignOn(ctx context.Context, path string, start loginapi.Start) (loginapi.Started, error)
	FinishSignOn(ctx context.Context, path string, finish loginapi.Finish) (loginapi.Issued, error)
}

// SignOn is a person's, at the gateway's provider.
type SignOn struct {
	Gateway Gateway
	Fresh   bool
	// Trial is set if it ends with findings, and no login.
	Trial bool
	// Remark tells the user what to do.
	Remark func(format string, args ...any)
}

// InBrowser runs the code flow with PKCE. Without an opener, the user opens the page.
func (s SignOn) InBrowser(ctx context.Context, open Opener) (loginapi.Issued, error) {
	info, err := s.Gateway.LoginInfo(ctx)
	if err != nil {
		return loginapi.Issued{}, err
	}
	listener, redirect, err := listen(ctx, info.RedirectURIs)
	if err != nil {
		return loginapi.Issued{}, err
	}
	defer func() { _ = listener.Close() }()
	verifier := oauth2.GenerateVerifier()
	started, err := s.Gateway.StartSignOn(ctx, loginapi.StartPath, loginapi.Start{
		RedirectURI:   redirect,
		CodeChallenge: oauth2.S256ChallengeFromVerifier(verifier),
		Fresh:         s.Fresh,
	})
	if err != nil {
		return loginapi.Issued{}, err
	}
	back := &callback{state: started.State, trial: s.Trial, done: make(chan struct{})}
	back.finish = func(finish loginapi.Finish) (loginapi.Issued, error) {
		finish.State, finish.CodeVerifier = started.State, verifier
		return s.Gateway.FinishSignOn(ctx, loginapi.FinishPath, finish)
	}
	server := &http.Server{Handler: back, ReadHeaderTimeout: 10 * time.Second}
	go func() { _ = server.Serve(listener) }() // It ends with Close.
	defer func() { _ = server.Close() }()
	s.Remark("Sign in with your browser. If it does not open, go to:\n\n  %s\n", started.URL)
	if err := open.Open(started.URL); err != nil {
		s.Remark("The browser did not start: %v. On another machine than the browser's, use --device.", err)
	}
	select {
	case <-back.done:
		return back.issued, back.err
	case <-time.After(browserWait):
		return loginapi.Issued{}, fmt.Errorf("the browser did not come back within %s. If the provider showed an error, "+
			"it may not know the redirect address %s; on another machine than the browser's, use --device", browserWait, redirect)
	case <-ctx.Done():
		return loginapi.Issued{}, errors.New("the login was interrupted")
	}
}

// listen takes the first free one of the registered addresses, or without any a free port.
func listen(ctx context.Context, registered []string) (net.Listener, string, error) {
	var config net.ListenConfig
	if len(registered) == 0 {
		listener, err := config.Listen(ctx, "tcp", "127.0.0.1:0")
		if err != nil {
			return nil, "", err
		}
		return listener, "http://" + listener.Addr().String() + "/callback", nil
	}
	var faults []error
	for _, address := range registered {
		u, err := url.Parse(address)
		if err != nil || !localhost.Is(u.Hostname()) {
			return nil, "", fmt.Errorf("the gateway's redirect address %.200q is not on loopback", address)
		}
		listener, err := config.Listen(ctx, "tcp", net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), "80")))
		if err == nil {
			return listener, address, nil
		}
		faults = append(faults, err)
	}
	return nil, "", fmt.Errorf("no address that the provider knows is free; end the program that has it, or use --device: %w",
		errors.Join(faults...))
}

// callback is where the provider sends the browser back to.
type callback struct {
	state  string
	trial  bool
	finish func(loginapi.Finish) (loginapi.Issued, error)

	once   sync.Once
	done   chan struct{}
	issued loginapi.Issued
	err    error
}

func (c *callback) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	query := r.URL.Query()
	// Any page can send a browser here, so another state must not even end the wait.
	if subtle.ConstantTimeCompare([]byte(query.Get("state")), []byte(c.state)) != 1 {
		page(w, http.StatusBadRequest, "This is not the sign-on that gatehouse is waiting for.")
		return
	}
	c.once.Do(func() {
		defer close(c.done)
		finish := loginapi.Finish{
			Code:  query.Get("code"),
			Error: identity.Excerpt(query.Get("error"), 100), ErrorDescription: identity.Excerpt(query.Get("error_description"), 500),
		}
		c.issued, c.err = c.finish(finish)
		// A gateway of the first release knows nothing of the error, and one that is away cannot word it.
		if finish.Error != "" && c.err != nil && !apierrors.IsUnauthorized(c.err) {
			c.err = fmt.Errorf("the provider refused: %s %s", finish.Error, finish.ErrorDescription)
		}
		switch {
		case c.err != nil:
			page(w, http.StatusForbidden, "You are not signed in: "+c.err.Error())
		case c.trial:
			page(w, http.StatusOK, "The doctor's report is in your terminal. You can close this page.")
		default:
			page(w, http.StatusOK, "You are signed in as "+c.issued.User+". You can close this page.")
		}
	})
}

// page is sent whole before it returns, since the program may end next.
func page(w http.ResponseWriter, status int, text string) {
	body := `<!doctype html><html lang="en"><meta name="color-scheme" content="light dark"><title>Gatehouse</title>` +
		`<body style="font: 1.1rem system-ui, sans-serif; max-width: 36rem; margin: 20vh auto"><h1>Gatehouse</h1><p>` +
		html.EscapeString(text) + `</p></body></html>`
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.Header().Set("Content-Security-Policy", "default-src 'none'; style-src 'unsafe-inline'")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	// These fail only if the browser has gone.
	_, _ = io.WriteString(w, body)
	_ = http.NewResponseController(w).Flush()
}
