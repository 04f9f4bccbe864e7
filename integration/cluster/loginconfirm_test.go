package cluster

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// confirmRig has a second replica, whose tokens last 2 s and whose logins 5 s.
type confirmRig struct {
	signOnRig
	hasty *Gateway
}

func TestTheProviderConfirmsItsUsersOnEveryReplica(t *testing.T) {
	t.Parallel()
	r := confirmRig{signOnRig: newSignOnRig(t)}
	store := OnEtcd(t, SharedEtcd(t).Addr, r.prefix, "") + "\nrecording: {rules: [{}]}\n"
	first := StartReplica(t, nil, store+r.provider.Config("confirmWithin: 2s"), "--upstream-kubeconfig", Enrolled(t))
	r.Gateway = first.Gateway
	r.hasty = StartReplica(t, []*Replica{first}, store+r.provider.Config("confirmWithin: 2s", "tokenTTL: 2s", "maxAge: 5s"),
		"--upstream-kubeconfig", Enrolled(t)).Gateway
	t.Run("a stream outlasts its token, and not its login", r.streamFollowsTheLogin)
	t.Run("rotation survives replicas and logins", r.rotation)
	t.Run("a refusal ends every credential", r.refusal)
	t.Run("a refresh token under another key is 503, until the next sign-on", r.otherKey)
	t.Run("an outage is 503, and ends no login", r.outage)
}

func (r confirmRig) watch(c *Caller) LiveStreams {
	open := LiveStreams{}
	open.Follow("watch", c.AwaitRight(r.namespace).Stream(ConfigMaps(r.namespace)+"?watch=1").Body)
	return open
}

// openSoon opens a watch and a recorded shell with a token that may expire before it is used.
func (r confirmRig) openSoon(t *testing.T, issue func() loginapi.Issued) (open LiveStreams, c *Caller) {
	Eventually(t, func() error {
		c = r.hasty.WithToken(t, issue().Token)
		res, err := (&http.Client{Transport: c.Client.Transport}).Do(c.Request("GET", ConfigMaps(r.namespace)+"?watch=1", nil))
		if err != nil || res.StatusCode != http.StatusOK {
			return ReadReply(res, err).Expect(http.StatusOK)
		}
		open = LiveStreams{}
		open.Follow("watch", res.Body)
		w := c.Dial()
		opened := w.Ask("GET /api/v1/namespaces/"+r.namespace+"/pods/p/exec?command=cat&stdin=1&stdout=1",
			Upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...)
		Check(t, w.SetDeadline(time.Time{}))
		open.Follow("shell", w.Reader)
		return errors.Join(opened.Expect(http.StatusSwitchingProtocols), Containing(opened.Header.Get("Warning"), ToldOfOutput))
	})
	return open, c
}

func (r confirmRig) streamFollowsTheLogin(t *testing.T) {
	who := r.provider.AddPerson("patient", r.dev)
	login := loginapi.Login{Secret: r.provider.SignOn(t, r.Gateway, who).LoginSecret}
	open, c := r.openSoon(t, func() loginapi.Issued {
		return Decode[loginapi.Issued](t, PostLogin(r.hasty.Anonymous(t), loginapi.RenewPath, login).Is(t, 200).Body)
	})
	aging, _ := r.openSoon(t, func() loginapi.Issued {
		finished := PostLogin(r.hasty.Anonymous(t), loginapi.FinishPath, r.provider.Authorize(t, r.hasty, who))
		return Decode[loginapi.Issued](t, finished.Body)
	})
	Eventually(t, func() error { return c.Get("/api").Expect(401) })
	aging.AllEnd(t)
	// As the reaper does with a token that has expired.
	Must(EtcdClient(t).Delete(t.Context(), r.prefix+"/accesstokens/"+NameOf(c.Token)))(t)
	r.awaitConfirmations(t, who, 1)
	open.AllOpen(t)
	OK(t, r.Admin().CLI(t, "token", "revoke", NameOf(login.Secret)))
	open.AllEnd(t)
}

func (r confirmRig) awaitConfirmations(t *testing.T, who *Person, more int) {
	t.Helper()
	r.provider.Change(func() { who.Refreshes = 0 })
	Eventually(t, func() (err error) {
		r.provider.Change(func() {
			if who.Refreshes <= more {
				err = fmt.Errorf("%d refreshes", who.Refreshes)
			}
		})
		return err
	})
}

func (r confirmRig) rotation(t *testing.T) {
	who := r.provider.AddPerson("roaming", r.dev)
	one, other := r.provider.SignOn(t, r.Gateway, who).Token, r.provider.SignOn(t, r.Gateway, who).Token
	callers := []*Caller{r.WithToken(t, one), r.WithToken(t, other), r.hasty.WithToken(t, one), r.hasty.WithToken(t, other)}
	var open []LiveStreams
	for _, c := range callers {
		open = append(open, r.watch(c))
	}
	var asking sync.WaitGroup
	for _, c := range callers {
		asking.Go(func() {
			for range 20 {
				if err := c.Get("/gatehouse/apis").Expect(200); err != nil {
					t.Error(err)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	r.awaitConfirmations(t, who, 1)
	asking.Wait()
	for _, streams := range open {
		streams.AllOpen(t)
	}

	// A group that the provider takes away is gone from open streams too.
	r.provider.Change(func() { who.Groups = []string{"other"} })
	for _, streams := range open {
		streams.AllEnd(t)
	}
	Equal(t, callers[0].Whoami("").Groups, []string{"sso:other", "system:authenticated"})
}

func (r confirmRig) refusal(t *testing.T) {
	who, key := r.provider.AddPerson("leaver", r.dev), NewKey(t)
	login := r.WithToken(t, r.provider.SignOn(t, r.Gateway, who).Token)
	r.AddKey(t, who.Email, key)
	given, made := r.hasty.As(t, r.TokenFor(t, who.Email)), r.WithToken(t, login.Send("POST", TokensPath, "{}").Token(t))
	callers := []*Caller{
		login, given, made, r.hasty.As(t, r.CertFor(t, who.Email)),
		r.WithToken(t, strings.TrimSpace(OK(t, r.Login(t, nil, "--key", string(key))))),
	}
	open := []LiveStreams{OpenStreams(login.AwaitRight(r.namespace), r.namespace)}
	for _, c := range callers[1:] {
		open = append(open, r.watch(c))
	}
	r.provider.Change(func() { who.Locked = true })
	for _, streams := range open {
		streams.AllEnd(t)
	}
	for _, c := range callers {
		c.Get("/api").Is(t, 401)
	}
	given.Get("/api").Is(t, 401, "must sign in again", "invalid_grant")
	Fails(t, r.Login(t, nil, "--key", string(key)), "must sign in again")
	Contains(t, OK(t, r.Admin().CLI(t, "user", "list")), "MustSignIn")
	Eventually(t, func() error {
		if slices.ContainsFunc(r.TokensOf(t, who.Email, func(v1.AccessToken) bool { return true }),
			func(token v1.AccessToken) bool { return token.Spec.Login }) {
			return errors.New("a login is still listed")
		}
		return nil
	})

	// The next sign-on brings back what an administrator gave, and no login.
	r.provider.Change(func() { who.Locked = false })
	r.provider.SignOn(t, r.Gateway, who)
	given.AwaitRight(r.namespace)
	login.Get("/api").Is(t, 401)
	made.Get("/api").Is(t, 401)
}

func (r confirmRig) otherKey(t *testing.T) {
	who := r.provider.AddPerson("rekeyed", r.dev)
	c := r.WithToken(t, r.provider.SignOn(t, r.Gateway, who).Token)
	key := r.prefix + "/sealed/refresh-tokens/" + c.Whoami("").UID
	Eventually(t, func() error {
		// Again, since a confirmation that was under way stores a new one.
		Must(EtcdClient(t).Put(t.Context(), key, strings.Repeat("x", 100)))(t)
		return c.Get("/api").Expect(503, "seal.key", "gatehouse login")
	})
	r.provider.SignOn(t, r.Gateway, who)
	c.AwaitRight(r.namespace)
}

func (r confirmRig) outage(t *testing.T) {
	who, local := r.provider.AddPerson("stranded", r.dev), r.As(t, r.NewAccount(t, "local"))
	a := r.provider.LogIn(t, r.Gateway, who)
	leaving, c := r.provider.LogIn(t, r.Gateway, who), r.WithToken(t, a.CurrentToken(t))
	open, token := r.watch(c), leaving.CurrentToken(t)
	r.provider.Down.Store(true)
	open.AllEnd(t)
	Eventually(t, func() error { return c.Get("/api").Expect(503, "could not be confirmed", r.provider.URL) })
	local.Get("/api").Is(t, 200)
	OK(t, leaving.CLI(t, "logout"))
	// A renewal that fails leaves kubectl the token that has not expired.
	a.MakeRenewalDue(t)
	Equal(t, a.CurrentToken(t), c.Token)

	// An ID token that fails by the clock says nothing of its user either.
	r.provider.Skewed.Store(true)
	r.provider.Down.Store(false)
	Eventually(t, func() error {
		c.Get("/api").Is(t, 503)
		return Containing(r.Log(), "token is expired")
	})
	r.provider.Skewed.Store(false)
	c.AwaitRight(r.namespace)
	r.WithToken(t, token).Get("/api").Is(t, 401)
}
