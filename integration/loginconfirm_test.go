package integration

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
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// confirmRig has a second replica, whose tokens last 2 s and whose logins 5 s.
type confirmRig struct {
	signOnRig
	hasty *gateway
}

func TestTheProviderConfirmsItsUsersOnEveryReplica(t *testing.T) {
	t.Parallel()
	r := confirmRig{signOnRig: newSignOnRig(t)}
	store := onEtcd(theEtcd.Addr, r.prefix, "") + "\nrecording: {rules: [{}]}\n"
	first := startReplica(t, nil, store+r.provider.config("confirmWithin: 2s"), "--upstream-kubeconfig", enrolled)
	r.gateway = first.gateway
	r.hasty = startReplica(t, []*replica{first}, store+r.provider.config("confirmWithin: 2s", "tokenTTL: 2s", "maxAge: 5s"), "--upstream-kubeconfig", enrolled).gateway
	t.Run("a stream outlasts its token, and not its login", r.streamFollowsTheLogin)
	t.Run("rotation survives replicas and logins", r.rotation)
	t.Run("a refusal ends every credential", r.refusal)
	t.Run("a refresh token under another key is 503, until the next sign-on", r.otherKey)
	t.Run("an outage is 503, and ends no login", r.outage)
}

func (r confirmRig) watch(c *caller) liveStreams {
	open := liveStreams{}
	open.follow("watch", c.awaitRight(r.namespace).stream(configMaps(r.namespace)+"?watch=1").Body)
	return open
}

// openSoon opens a watch and a recorded shell with a token that may expire before it is used.
func (r confirmRig) openSoon(t *testing.T, issue func() loginapi.Issued) (open liveStreams, c *caller) {
	eventually(t, func() error {
		c = r.hasty.withToken(t, issue().Token)
		res, err := (&http.Client{Transport: c.client.Transport}).Do(c.request("GET", configMaps(r.namespace)+"?watch=1", nil))
		if err != nil || res.StatusCode != http.StatusOK {
			return read(res, err).expect(http.StatusOK)
		}
		open = liveStreams{}
		open.follow("watch", res.Body)
		w := c.dial()
		opened := w.ask("GET /api/v1/namespaces/"+r.namespace+"/pods/p/exec?command=cat&stdin=1&stdout=1", upgrade("Sec-WebSocket-Protocol: v5.channel.k8s.io")...)
		check(t, w.SetDeadline(time.Time{}))
		open.follow("shell", w.reader)
		return errors.Join(opened.expect(http.StatusSwitchingProtocols), containing(opened.header.Get("Warning"), toldOfOutput))
	})
	return open, c
}

func (r confirmRig) streamFollowsTheLogin(t *testing.T) {
	who := r.provider.addPerson("patient", r.dev)
	login := loginapi.Login{Secret: r.provider.signOn(t, r.gateway, who).LoginSecret}
	open, c := r.openSoon(t, func() loginapi.Issued {
		return decode[loginapi.Issued](t, postLogin(r.hasty.anonymous(t), loginapi.RenewPath, login).is(t, 200).body)
	})
	aging, _ := r.openSoon(t, func() loginapi.Issued {
		finished := postLogin(r.hasty.anonymous(t), loginapi.FinishPath, r.provider.authorize(t, r.hasty, who))
		return decode[loginapi.Issued](t, finished.body)
	})
	eventually(t, func() error { return c.get("/api").expect(401) })
	aging.allEnd(t)
	// As the reaper does with a token that has expired.
	must(etcdClient(t).Delete(t.Context(), r.prefix+"/accesstokens/"+nameOf(c.token)))(t)
	r.awaitConfirmations(t, who, 1)
	open.allOpen(t)
	ok(t, r.admin().cli(t, "token", "revoke", nameOf(login.Secret)))
	open.allEnd(t)
}

func (r confirmRig) awaitConfirmations(t *testing.T, who *person, more int) {
	t.Helper()
	r.provider.change(func() { who.refreshes = 0 })
	eventually(t, func() (err error) {
		r.provider.change(func() {
			if who.refreshes <= more {
				err = fmt.Errorf("%d refreshes", who.refreshes)
			}
		})
		return err
	})
}

func (r confirmRig) rotation(t *testing.T) {
	who := r.provider.addPerson("roaming", r.dev)
	one, other := r.provider.signOn(t, r.gateway, who).Token, r.provider.signOn(t, r.gateway, who).Token
	callers := []*caller{r.withToken(t, one), r.withToken(t, other), r.hasty.withToken(t, one), r.hasty.withToken(t, other)}
	var open []liveStreams
	for _, c := range callers {
		open = append(open, r.watch(c))
	}
	var asking sync.WaitGroup
	for _, c := range callers {
		asking.Go(func() {
			for range 20 {
				if err := c.get("/gatehouse/apis").expect(200); err != nil {
					t.Error(err)
				}
				time.Sleep(50 * time.Millisecond)
			}
		})
	}
	r.awaitConfirmations(t, who, 1)
	asking.Wait()
	for _, streams := range open {
		streams.allOpen(t)
	}

	// A group that the provider takes away is gone from open streams too.
	r.provider.change(func() { who.groups = []string{"other"} })
	for _, streams := range open {
		streams.allEnd(t)
	}
	equal(t, callers[0].whoami("").Groups, []string{"sso:other", "system:authenticated"})
}

func (r confirmRig) refusal(t *testing.T) {
	who, key := r.provider.addPerson("leaver", r.dev), newKey(t)
	login := r.withToken(t, r.provider.signOn(t, r.gateway, who).Token)
	r.addKey(t, who.email, key)
	given, made := r.hasty.as(t, r.tokenFor(t, who.email)), r.withToken(t, login.send("POST", tokensPath, "{}").token(t))
	callers := []*caller{login, given, made, r.hasty.as(t, r.certFor(t, who.email)), r.withToken(t, strings.TrimSpace(ok(t, r.login(t, nil, "--key", string(key)))))}
	open := []liveStreams{openStreams(login.awaitRight(r.namespace), r.namespace)}
	for _, c := range callers[1:] {
		open = append(open, r.watch(c))
	}
	r.provider.change(func() { who.locked = true })
	for _, streams := range open {
		streams.allEnd(t)
	}
	for _, c := range callers {
		c.get("/api").is(t, 401)
	}
	given.get("/api").is(t, 401, "must sign in again", "invalid_grant")
	fails(t, r.login(t, nil, "--key", string(key)), "must sign in again")
	contains(t, ok(t, r.admin().cli(t, "user", "list")), "MustSignIn")
	eventually(t, func() error {
		if slices.ContainsFunc(r.tokensOf(t, who.email, func(v1.AccessToken) bool { return true }), func(token v1.AccessToken) bool { return token.Spec.Login }) {
			return errors.New("a login is still listed")
		}
		return nil
	})

	// The next sign-on brings back what an administrator gave, and no login.
	r.provider.change(func() { who.locked = false })
	r.provider.signOn(t, r.gateway, who)
	given.awaitRight(r.namespace)
	login.get("/api").is(t, 401)
	made.get("/api").is(t, 401)
}

func (r confirmRig) otherKey(t *testing.T) {
	who := r.provider.addPerson("rekeyed", r.dev)
	c := r.withToken(t, r.provider.signOn(t, r.gateway, who).Token)
	key := r.prefix + "/sealed/refresh-tokens/" + c.whoami("").UID
	eventually(t, func() error {
		// Again, since a confirmation that was under way stores a new one.
		must(etcdClient(t).Put(t.Context(), key, strings.Repeat("x", 100)))(t)
		return c.get("/api").expect(503, "seal.key", "gatehouse login")
	})
	r.provider.signOn(t, r.gateway, who)
	c.awaitRight(r.namespace)
}

func (r confirmRig) outage(t *testing.T) {
	who, local := r.provider.addPerson("stranded", r.dev), r.as(t, r.newAccount(t, "local"))
	a := r.provider.logIn(t, r.gateway, who)
	leaving, c := r.provider.logIn(t, r.gateway, who), r.withToken(t, a.currentToken(t))
	open, token := r.watch(c), leaving.currentToken(t)
	r.provider.down.Store(true)
	open.allEnd(t)
	eventually(t, func() error { return c.get("/api").expect(503, "could not be confirmed", r.provider.url) })
	local.get("/api").is(t, 200)
	ok(t, leaving.cli(t, "logout"))
	// A renewal that fails leaves kubectl the token that has not expired.
	a.makeRenewalDue(t)
	equal(t, a.currentToken(t), c.token)

	// An ID token that fails by the clock says nothing of its user either.
	r.provider.skewed.Store(true)
	r.provider.down.Store(false)
	eventually(t, func() error {
		c.get("/api").is(t, 503)
		return containing(r.Log(), "token is expired")
	})
	r.provider.skewed.Store(false)
	c.awaitRight(r.namespace)
	r.withToken(t, token).get("/api").is(t, 401)
}
