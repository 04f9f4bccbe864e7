// Package logincache keeps a login on the user's machine, and renews its short-lived token.
//
// It trusts the user's own files. A login's file has mode 0600 and is replaced whole. Whoever changes
// it holds a lock, so any number of processes cause one renewal. A secret goes only to the
// gateway that issued it, verified as it was at the login or by a CA that it has named since.
package logincache

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/gofrs/flock"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/cmd/internal/signin"
	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

const (
	lockWait = 2 * time.Minute
	// retryPause spares each of many processes the wait for a gateway that has just failed one.
	retryPause = 5 * time.Second
)

// ErrNone says that there is no login.
var ErrNone = errors.New("you are not logged in")

// Login is a file's content.
type Login struct {
	Place client.Place `json:"place"`
	User  string       `json:"user"`
	// NamedCA is what the gateway last said that it is verified by.
	NamedCA string `json:"namedCA,omitempty"`
	// Kubeconfig is the file that it was made for.
	Kubeconfig string `json:"kubeconfig,omitempty"`
	// Either Secret or Workload renews the token.
	Secret   Secret           `json:"secret,omitzero"`
	Workload *signin.Workload `json:"workload,omitempty"`
	// Earlier are the logins that this one has replaced. Their streams go on until a logout.
	Earlier []Secret `json:"earlier,omitempty"`

	Token string `json:"token"`
	// These are by this machine's clock, which may not be the gateway's.
	Received time.Time `json:"received"`
	RenewAt  time.Time `json:"renewAt"`
	Expires  time.Time `json:"expires"`
	// Failure is the last renewal's, for the processes that waited for it.
	Failure Failure `json:"failure,omitzero"`

	// Renewed is set if this process has just renewed the token.
	Renewed bool `json:"-"`
}

// Failure is why a renewal left no token.
type Failure struct {
	Message string    `json:"message"`
	At      time.Time `json:"at"`
}

// Secret is a login's own.
type Secret struct {
	Value   string    `json:"value"`
	Expires time.Time `json:"expires"`
}

// New returns a login that has just begun.
func New(place client.Place, issued loginapi.Issued, workload *signin.Workload) *Login {
	l := &Login{Place: place, Workload: workload}
	l.setToken(issued)
	if workload == nil {
		l.Secret = Secret{issued.LoginSecret, l.Received.Add(issued.LoginExpiresAt.Sub(issued.IssuedAt))}
	}
	return l
}

// setToken leaves a third of a token's life for requests that are on their way, and for an outage.
func (l *Login) setToken(issued loginapi.Issued) {
	life := issued.ExpiresAt.Sub(issued.IssuedAt)
	l.User, l.Token, l.Received, l.Failure = issued.User, issued.Token, time.Now(), Failure{}
	l.RenewAt, l.Expires = l.Received.Add(life*2/3), l.Received.Add(life)
	if issued.CA != "" {
		l.Place.CA, l.NamedCA = signin.FollowCAs(l.Place.CA, l.NamedCA, issued.CA), issued.CA
	}
	if issued.ExpiresAt.Equal(issued.LoginExpiresAt) {
		l.RenewAt = l.Expires // No later token would last longer.
	}
}

// current is false after the clock has been put back, too.
func (l *Login) current() bool {
	now := time.Now()
	return now.Before(l.RenewAt) && !now.Before(l.Received)
}

// File is where one login is kept.
type File string

// For returns the file of a gateway's login in a kubeconfig. Each kubeconfig has its own, so that
// one person can hold several. One that the kubeconfig names is kept if it was made for it, though by
// another path or under another cache folder, so that a logout finds the logins that it has had.
func For(gatewayURL, kubeconfig string, named []File) (File, error) {
	for _, f := range named {
		if l, err := f.read(gatewayURL); err == nil && atomicfile.Target(l.Kubeconfig) == atomicfile.Target(kubeconfig) {
			return f, nil
		}
	}
	dir, err := os.UserCacheDir()
	if err == nil {
		dir, err = filepath.Abs(dir)
	}
	if err != nil {
		return "", fmt.Errorf("there is no folder to keep the login in: %w", err)
	}
	name := sha256.Sum256([]byte(gatewayURL + "\x00" + kubeconfig))
	return File(filepath.Join(dir, "gatehouse", fmt.Sprintf("%x.json", name[:12]))), nil
}

func (f File) read(gatewayURL string) (*Login, error) {
	text, err := os.ReadFile(string(f))
	var l Login
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil, ErrNone
	case err != nil:
		return nil, err
	case json.Unmarshal(text, &l) != nil || l.Place.URL != gatewayURL:
		return nil, fmt.Errorf("%w: %s is damaged, or another gateway's", ErrNone, f)
	}
	return &l, nil
}

func (f File) write(l *Login) error {
	text, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return atomicfile.Write(string(f), text, 0o600)
}

// locked takes a lock that the system frees when its process dies.
func (f File) locked(ctx context.Context, work func() error) error {
	if err := os.MkdirAll(filepath.Dir(string(f)), 0o700); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, lockWait)
	defer cancel()
	lock := flock.New(string(f) + ".lock")
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return fmt.Errorf("waiting for %s: %w", lock.Path(), err)
	}
	defer func() { _ = lock.Unlock() }()
	return work()
}

// Save replaces the login that is there, and remembers it for a logout. Only the file does, so that
// revoking a login that could not be saved leaves the earlier ones.
func (f File) Save(ctx context.Context, l *Login) error {
	return f.locked(ctx, func() error {
		saved := *l
		if old, err := f.read(l.Place.URL); err == nil {
			saved.Earlier = slices.DeleteFunc(append(old.Earlier, old.Secret), func(s Secret) bool { return time.Now().After(s.Expires) })
		}
		return f.write(&saved)
	})
}

// Current returns the login with a token that works, which it renews if that is due.
func (f File) Current(ctx context.Context, gatewayURL string) (*Login, error) {
	// The usual case reads under the lock too: Windows replaces no file that is open.
	var l *Login
	began := time.Now()
	err := f.locked(ctx, func() (err error) {
		if l, err = f.read(gatewayURL); err != nil || l.current() {
			return err
		}
		if l.Failure.At.After(began) && !l.Failure.At.After(time.Now()) {
			return errors.New(l.Failure.Message)
		}
		switch issued, err := l.renew(ctx); {
		case err == nil:
			l.setToken(issued)
			l.Renewed = true
		// A workload's ID token may expire before the token that it got.
		case apierrors.IsUnauthorized(err) && l.Workload == nil || time.Until(l.Expires) < time.Second || time.Now().Before(l.Received):
			l.Failure = Failure{err.Error(), time.Now()}
			// An interrupt concerns only this process, so it is not saved for the others.
			if ctx.Err() == nil {
				_ = f.write(l) // Or the others try for themselves.
			}
			return err
		default:
			l.RenewAt = time.Now().Add(min(retryPause, time.Until(l.Expires)))
		}
		return f.write(l)
	})
	return l, err
}

func (l *Login) renew(ctx context.Context) (loginapi.Issued, error) {
	gateway, err := client.Anonymous(l.Place, io.Discard)
	switch {
	case err != nil:
		return loginapi.Issued{}, err
	case l.Workload != nil:
		return l.Workload.Exchange(ctx, gateway)
	}
	return gateway.Renew(ctx, l.Secret.Value)
}

// End revokes the login and the earlier ones, and only then forgets them. It returns whose it was.
func (f File) End(ctx context.Context, gatewayURL string) (user string, _ error) {
	err := f.locked(ctx, func() error {
		l, err := f.read(gatewayURL)
		if err != nil {
			return err
		}
		user = l.User
		if err := l.Revoke(ctx); err != nil {
			return fmt.Errorf("the login has not been revoked, and is kept so that you can try again: %w", err)
		}
		return os.Remove(string(f))
	})
	return user, err
}

// Revoke ends the login, and the earlier ones, at the gateway.
func (l *Login) Revoke(ctx context.Context) error {
	gateway, err := client.Anonymous(l.Place, io.Discard)
	if err != nil {
		return err
	}
	for _, secret := range append(l.Earlier, l.Secret) {
		if secret.Value == "" {
			continue
		}
		if err := gateway.EndLogin(ctx, secret.Value); err != nil {
			return err
		}
	}
	if l.Workload == nil {
		return nil
	}
	if gateway, err = gateway.WithBearer(l.Token); err == nil {
		_, _, err = gateway.RevokeToken(ctx, l.Token)
	}
	if apierrors.IsUnauthorized(err) {
		return nil // It has ended by itself.
	}
	return err
}
