package standalone

import (
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

const (
	usersMemory         = `gatehouse_budget_used_bytes{callers="users"}`
	strangersConnection = `gatehouse_budget_used_descriptors{callers="unauthenticated"}`
)

func TestWhoeverHoldsMostMemoryIsRefusedAndGivesWay(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartReplica(t, nil, "limits: {memoryMiB: 32}", "--upstream-kubeconfig", m.Kubeconfig)
	greedy, modest := g.NewAccount(t, "greedy"), g.NewAccount(t, "modest")
	c, replies := g.As(t, greedy), make(chan Reply, 100)
	c.Get(TokensPath).Is(t, 200) // The connection is no stranger's from now on.
	var uploads []*io.PipeWriter
	for range cap(replies) {
		body, upload := io.Pipe()
		req := c.Request("POST", TokensPath, body, "Content-Type: application/json")
		req.ContentLength, uploads = 200<<10, append(uploads, upload)
		go func() { replies <- ReadReply(c.Client.Do(req)) }()
	}
	refused := Receive(t, "a refusal", replies).Is(t, 429, greedy.Name, "32 MiB", "limits.memoryMiB")
	Equal(t, refused.Header.Get("Retry-After"), "1")

	// This needs more than is left, and less than the other has.
	g.As(t, modest).Send("POST", TokensPath, `{"spec":{},"unknown":`+list("1", 5000)+"}").Is(t, 201)
	Equal(t, Metric(t, g.Ops, `gatehouse_budget_evictions_total{callers="users",resource="memory"}`) > 0, true)
	for _, upload := range uploads {
		upload.Close()
	}
	Eventually(t, func() error { return g.AtMost(usersMemory, 256<<10) })
}

func TestClientsThatDoNotReadAreCountedAndEnded(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartReplica(t, nil, "limits: {memoryMiB: 32}", "--upstream-kubeconfig", m.Kubeconfig)
	ended, block := make(chan struct{}, 40), bytes.Repeat([]byte("x"), 32<<10)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		for r.URL.Query().Has("watch") {
			if _, err := w.Write(block); err != nil {
				ended <- struct{}{}
				return
			}
		}
	})
	c := g.As(t, g.NewAccount(t, "deaf", "all"))
	c.Client.Transport.(*http.Transport).HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerStream: 64 << 10}
	for range cap(ended) {
		c.Open(ConfigMaps("a") + "?watch=1")
	}
	Receive(t, "the end of a watch that has piled up", ended)
	g.As(t, g.NewAccount(t, "other", "all")).Get(ConfigMaps("a")).Is(t, 200)
}

func TestConnectionsThatProveNoIdentityAreBounded(t *testing.T) {
	t.Parallel()
	g := StartReplica(t, nil, "limits: {unauthenticatedConnections: 32, unauthenticatedConnectionsPerAddress: 8, headerTimeout: 5m}")
	a := g.NewAccount(t, "user")
	var users []*Wire
	for range 40 {
		users = append(users, g.As(t, a).Dial())
		users[len(users)-1].Ask("GET "+TokensPath).Is(t, 200)
	}
	idleFrom := func(address byte, count int) {
		for range count {
			dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, address)}}
			conn := Must(dialer.DialContext(t.Context(), "tcp", g.Addr))(t)
			t.Cleanup(func() { conn.Close() })
		}
	}
	idleFrom(2, 20)
	Eventually(t, func() error { return g.Reports(strangersConnection + " 8") })
	for address := range byte(10) {
		idleFrom(3+address, 8)
	}
	g.As(t, a).Get(TokensPath).Is(t, 200)
	Eventually(t, func() error { return g.AtMost(strangersConnection, 32) })
	for _, w := range users {
		w.Ask("GET "+TokensPath).Is(t, 200)
	}
}

func TestOthersWritesNeverKeepAccessFromBeingTakenAway(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"embedded", "external"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			config := "storage: {quotaMiB: 16}"
			if kind == "external" {
				etcd := Must(Lab(t).StartEtcd(t.Context(), fmt.Sprint("--quota-backend-bytes=", 16<<20)))(t)
				t.Cleanup(etcd.Kill)
				config = StorageConfig(etcd, etcd.Addr, "/gatehouse", "")
			}
			g := StartReplica(t, nil, config+"\nauthorization: {adminGroups: [operators]}\n"+
				"limits: {callers: [{groups: [operators], storeWritesMiB: 100}]}")
			writer, operator := g.NewAccount(t, "writer"), g.As(t, g.NewAccount(t, "operator", "operators"))
			c, text := g.As(t, writer), strings.Repeat("x", 7<<10)
			untilRefused(t, func(i int) Reply {
				return c.Send("PATCH", TokensPath+"/"+NameOf(c.Token),
					fmt.Sprintf(`{"metadata":{"annotations":{"a":"%d%s"}}}`, i, text), AsMerge)
			}).Is(t, 429, writer.Name, "1 MiB in ten minutes", "storeWritesMiB")
			c.Send("DELETE", TokensPath+"/"+NameOf(c.Token), "").Is(t, 200)

			// Twice, since an embedded etcd first drops its history.
			for round := range 2 {
				time.Sleep(time.Duration(round) * 2 * time.Second)
				untilRefused(t, func(int) Reply {
					return operator.Send("POST", UsersPath,
						fmt.Sprintf(`{"metadata":{"name":%q,"annotations":{"a":%q}}}`, Unique("filler"), strings.Repeat(text, 30)))
				}).Is(t, 503, "three quarters", "16 MiB", "storage.quotaMiB")
			}
			disableUser(operator, writer.Name).Is(t, 200)
			revokeCertificate(operator, strings.Repeat("f", 64)).Is(t, 201)
			rule := DenyManifest("late", "subjects: [{kind: User, name: u}], rules: [{apiGroups: ['*'], resources: ['*'], verbs: [get]}]")
			operator.Send("POST", OwnPath+"denyrules", rule, AsYAML).Is(t, 201)
			operator.Send("DELETE", UsersPath+"/"+writer.Name, "").Is(t, 200)
			Equal(t, Metric(t, g.Ops, "gatehouse_store_quota_bytes"), 16<<20)
			Equal(t, Metric(t, g.Ops, "gatehouse_store_used_bytes") > 8<<20, true)
		})
	}
}

func untilRefused(t *testing.T, write func(i int) Reply) Reply {
	t.Helper()
	for i := range 200 {
		if got := write(i); got.Code/100 != 2 {
			return got
		}
	}
	t.Fatal("no write was refused")
	return Reply{}
}

func TestStrictAuditingToABlockedFileIs503AndNotReady(t *testing.T) {
	t.Parallel()
	path := filepath.Join(t.TempDir(), "audit.pipe")
	Check(t, syscall.Mkfifo(path, 0o600))
	pipe := Must(os.OpenFile(path, os.O_RDWR, 0))(t)
	defer pipe.Close()
	g := StartReplica(t, nil, fmt.Sprintf("audit: {strict: true, path: %q}", path))
	admin := g.As(t, g.Admin())
	untilRefused(t, func(int) Reply { return admin.Get(UsersPath + "?a=" + strings.Repeat("x", 8<<10)) }).Is(t, 503, "audit")
	Eventually(t, func() error { return g.Reports("gatehouse_ready 0") })
	go io.Copy(io.Discard, pipe)
	Eventually(t, func() error { return admin.Get(UsersPath).Expect(200) })
	Check(t, g.Reports("gatehouse_ready 1"))
}

func TestAUserWithNoRoomLeftGets429AndKeepsTheirConnection(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "limits: {memoryMiB: 32, http2Streams: 1000}")
	m.Answer(HoldOpen)
	c, open := g.As(t, alice), LiveStreams{}
	open.Follow("watch", c.Open(ConfigMaps("a")+"?watch=1").Body)
	untilRefused(t, func(int) Reply {
		res := Must(c.Client.Do(c.Request("GET", ConfigMaps("a")+"?watch=1&a="+strings.Repeat("x", 30<<10), nil)))(t)
		t.Cleanup(func() { res.Body.Close() })
		return Reply{Code: res.StatusCode}
	})
	for range 3 {
		c.Get(ConfigMaps("a")+"?a="+strings.Repeat("x", 30<<10)).Is(t, 429, "limits.memoryMiB")
	}
	open.AllOpen(t)
}

func TestStrangersEventsKeepNobodyFromSigningOnUnderStrictAuditing(t *testing.T) {
	t.Parallel()
	p := StartSignOnProvider(t)
	g := StartReplica(t, nil, p.Config()+"audit: {strict: true, path: audit.log}")
	stranger := g.Caller(t, "", nil, false)
	// Each is smaller than the last, until not even a login's event would fit the strangers' rate.
	flood := func() {
		for size := 8 << 10; size > 0; size /= 2 {
			const dropped = `gatehouse_audit_unauthenticated_events_dropped_total{sink="file"}`
			for before := Metric(t, g.Ops, dropped); Metric(t, g.Ops, dropped) == before; {
				for range 20 {
					stranger.Get("/api?a=" + strings.Repeat("x", size))
				}
			}
		}
	}
	flood()
	secret := loginapi.Login{Secret: p.SignOn(t, g.Gateway, p.AddPerson("operator")).LoginSecret}
	for _, path := range []string{loginapi.RenewPath, loginapi.EndPath} {
		flood()
		g.EventOf(t, PostLogin(stranger, path, secret).Is(t, 200))
	}
}
