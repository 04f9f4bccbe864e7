package load

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"slices"
	"sync"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// load keeps reading, writing, watching and trying revoked tokens on each gateway, and
// remembers what came of it.
type load struct {
	t         *testing.T
	namespace string
	// admins and users have a caller for each gateway.
	admins, users []*Caller
	stop          func()
	calm          []calm

	mu sync.Mutex
	// written holds the path of each object whose creation was acknowledged.
	written []string
	reads   int
	failed  []failedRead
	revoked []*revocation
}

type calm struct {
	gateway     int
	from, until time.Time
}

type failedRead struct {
	gateway int
	began   time.Time
	err     error
}

// revocation is a token that each gateway had cached when it was revoked.
type revocation struct {
	token        string
	acknowledged time.Time
	// For each gateway, when the last request began that it allowed, and the last that it refused.
	allowed, refused [2]time.Time
}

func startLoad(t *testing.T, gateways []*Replica, a Account, namespace string) *load {
	l := &load{t: t, namespace: namespace}
	for _, g := range gateways {
		l.admins, l.users = append(l.admins, g.As(t, g.Admin())), append(l.users, g.As(t, a).AwaitRight(namespace))
	}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	// Each request goes at its time, so that a stranded one does not hide the rest.
	every := func(pause time.Duration, do func()) {
		running.Go(func() {
			slots := make(chan struct{}, 50)
			for tick := time.Tick(pause); ctx.Err() == nil; <-tick {
				select {
				case slots <- struct{}{}:
					running.Go(func() { do(); <-slots })
				default:
				}
			}
		})
	}
	for g := range gateways {
		every(100*time.Millisecond, func() { l.read(g) })
		every(250*time.Millisecond, func() { l.write(g) })
		every(100*time.Millisecond, func() { l.tryRevoked(g) })
		every(time.Second, func() { l.watch(ctx, g) })
	}
	l.stop = func() { cancel(); running.Wait() }
	t.Cleanup(l.stop)
	return l
}

// read asks the cluster, directly and through a connector, and the gateway's store.
func (l *load) read(g int) {
	began := time.Now()
	err := l.users[g].Get(ConfigMaps(l.namespace) + "?limit=1").Expect(200)
	if err == nil {
		err = l.users[g].At(joined).Get(ConfigMaps(l.namespace) + "?limit=1").Expect(200)
	}
	if err == nil {
		err = l.admins[g].Get(UsersPath + "?limit=1").Expect(200)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.reads++
	if err != nil {
		l.failed = append(l.failed, failedRead{g, began, err})
	}
}

func (l *load) write(g int) {
	maps := ConfigMaps(l.namespace)
	for c, path := range map[*Caller]string{l.admins[g]: UsersPath, l.users[g]: maps, l.users[g].At(joined): maps} {
		if name := Unique("written"); c.Send("POST", path, fmt.Sprintf(`{"metadata":{"name":%q}}`, name)).Code == http.StatusCreated {
			l.mu.Lock()
			l.written = append(l.written, path+"/"+name)
			l.mu.Unlock()
		}
	}
}

func (l *load) watch(ctx context.Context, g int) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	c := l.users[g]
	if res, err := c.Client.Do(c.Request("GET", ConfigMaps(l.namespace)+"?watch=1&labelSelector=none", nil).WithContext(ctx)); err == nil {
		io.Copy(io.Discard, res.Body)
		res.Body.Close()
	}
}

// use tries a token on something that the gateway decides and answers alone, so that no fault
// behind it passes for a refusal.
func (l *load) use(g int, token string) Reply {
	c := *l.users[g]
	c.Token = token
	return c.Get("/gatehouse/version")
}

// tryRevoked tries the latest.
func (l *load) tryRevoked(g int) {
	l.mu.Lock()
	latest := l.revoked[max(0, len(l.revoked)-1):]
	l.mu.Unlock()
	for _, r := range latest {
		began := time.Now()
		last := map[int]*time.Time{200: &r.allowed[g], 401: &r.refused[g], 503: &r.refused[g]}[l.use(g, r.token).Code]
		l.mu.Lock()
		if last != nil && began.After(*last) {
			*last = began
		}
		l.mu.Unlock()
	}
}

// revoke goes on until it is acknowledged.
func (l *load) revoke(g int, token string) *revocation {
	Eventually(l.t, func() error {
		if got := l.admins[g].Send("DELETE", TokensPath+"/"+NameOf(token), ""); got.Code != http.StatusNotFound {
			return got.Expect(200)
		}
		return nil
	})
	r := &revocation{token: token, acknowledged: time.Now()}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.revoked = append(l.revoked, r)
	return r
}

// awaitRefusal waits until a gateway has refused a request that began after a moment.
func (l *load) awaitRefusal(r *revocation, g int, after time.Time) {
	l.t.Helper()
	Eventually(l.t, func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !r.refused[g].After(after) {
			return fmt.Errorf("gateway %d has not refused the revoked token", g)
		}
		return nil
	})
}

// failOver begins a time in which no read on a gateway may fail, and makes some of its own in it.
func (l *load) failOver(g int, since time.Time) {
	for range 20 {
		l.read(g)
	}
	l.calm = append(l.calm, calm{g, since, time.Now()})
}

// judgeReads comes after stop, so that it knows of those that hung.
func (l *load) judgeReads() {
	for _, f := range l.failed {
		if slices.ContainsFunc(l.calm, func(c calm) bool {
			return c.gateway == f.gateway && f.began.After(c.from) && f.began.Before(c.until)
		}) {
			l.t.Errorf("a read on gateway %d at %s failed after the failover: %v", f.gateway, f.began.Format(time.TimeOnly), f.err)
		}
	}
}
