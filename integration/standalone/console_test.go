package standalone

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheConsoleOnSeveralReplicas(t *testing.T) {
	t.Parallel()
	const host = "console.example.com"
	prefix := "/" + Unique("consoles")
	var replicas []*Replica
	var visitors []Visitor
	for range 2 {
		addr := Must(Lab(t).FreeAddr())(t)
		replicas = append(replicas, StartReplica(t, replicas, OnEtcd(t, SharedEtcd(t).Addr, prefix, "")+
			fmt.Sprintf("\nconsole: {listen: %q, externalURL: 'https://%s/'}", addr, strings.ToUpper(host))))
		v := replicas[0].Visitor(t, addr)
		v.Host = host
		// The certificate must name the console's host.
		v.Client.Transport.(*http.Transport).TLSClientConfig.ServerName = host
		visitors = append(visitors, v)
	}
	admin := replicas[0].Admin()

	link, codes := ConsoleLink(t, admin), make([]int, 8)
	var racing sync.WaitGroup
	for i := range codes {
		racing.Go(func() { codes[i] = visitors[i%2].Follow(link).Code })
	}
	racing.Wait()
	Equal(t, slices.Sorted(slices.Values(codes)), []int{201, 401, 401, 401, 401, 401, 401, 401})

	far, near := visitors[1].SignedIn(ConsoleLink(t, admin)), visitors[0]
	near.Cookie, near.Key = far.Cookie, far.Key
	stored := fmt.Sprint(Dump(t, EtcdClient(t), prefix))
	Contains(t, stored, "console-sessions/")
	Lacks(t, stored, far.Cookie, far.Key)

	for i, refusals := range []int{3, 4} {
		for range refusals {
			replicas[i].Anonymous(t).Get(UsersPath).Is(t, 403)
		}
	}
	Eventually(t, func() error {
		report := Decode[struct {
			Allowed, Refused []int
			Replicas         int
		}](t, near.Do("GET", "/api/gatehouse/activity", "").Is(t, 200).Body)
		refused := 0
		for _, count := range report.Refused {
			refused += count
		}
		if refused != 7 || report.Replicas != 2 || slices.Max(report.Allowed) == 0 {
			return fmt.Errorf("%d replicas have refused %d, and allowed up to %d in a minute",
				report.Replicas, refused, slices.Max(report.Allowed))
		}
		return nil
	})

	rule := replicas[0].Deny(t, "alice", `rules: [{apiGroups: [gatehouse.auth], resources: [users], verbs: [list]}]`)
	alice := replicas[0].TokenFor(t, replicas[0].AddUser(t, "alice"))
	for _, replica := range replicas {
		replica.WithToken(t, alice.Token).Get(UsersPath).Is(t, 403, rule)
	}
	Eventually(t, func() error {
		return near.Do("GET", "/api/gatehouse/rule-matches", "").Expect(200, `"name":"`+rule+`","count":2`, `"replicas":2`)
	})

	near.Do("DELETE", "/api/session", "").Is(t, 200)
	far.Whoami().Is(t, 401, "not signed in")
}

func TestTheConsoleNeverSharesTheGatewaysOrigin(t *testing.T) {
	t.Parallel()
	for config, fault := range map[string]string{
		"console: {listen: '127.0.0.1:8443'}":                      "console.listen: is the gateway's own address",
		"console: {listen: '8444'}":                                "console.listen",
		"console: {externalURL: 'https://c.example'}":              "without console.listen",
		"console: {listen: ':1', sessionTTL: soon}":                "console.sessionTTL",
		"console: {listen: ':1', externalURL: 'http://c.example'}": "https://HOST",
		"{externalURL: 'https://g.example', " +
			"console: {listen: ':1', externalURL: 'https://G.example:443'}}": "an address of the gateway itself",
		"{externalURL: 'https://g.example', console: {listen: ':1', externalURL: 'https://c.example'}, " +
			"clusters: [{kubeconfig: k, hosts: [c.example]}]}": "an address of the gateway itself",
	} {
		Fails(t, Lab(t).Run(t.Context(), lab.Command{
			Name: "gatehouse", Args: []string{"config", "check", WriteFile(t, "gatehouse.yaml", []byte(config))},
		}), fault)
	}
}
