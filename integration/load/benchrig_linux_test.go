package load

import (
	"bytes"
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/client-go/transport"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// upstream is what the proxies of a benchmark stand in front of.
type upstream struct {
	addr, caFile string
	// kubeconfig is for a gateway. token, if any, is what the other proxies' clients must send.
	kubeconfig, token string
	// small is the path of a reply of about 1 KiB, which members of group may read.
	small, group string
	reviews      atomic.Int64
	// mock is nil for the real one.
	mock *Mock
}

// build is how a gateway is run. Its zero value is the checkout's, as an operator would start it.
type build struct{ binary, env string }

// onAllCores is like for like with the baseline, which does not choose its cores.
func onAllCores() build { return build{env: fmt.Sprint("GOMAXPROCS=", runtime.NumCPU())} }

const withAuditLog = "audit: {path: audit.log, maxBackups: 1}"

const (
	largePath  = "/api/v1/namespaces/n/configmaps/large"
	watchPath  = "/api/v1/namespaces/n/configmaps?watch=1"
	largeBytes = 1 << 20
	hugePath   = "/api/v1/configmaps"
	hugeBytes  = 100 * largeBytes
)

// cheapUpstream costs as little as a Go server can, and echoes whatever comes after an upgrade.
func cheapUpstream(b *testing.B) *upstream {
	u := &upstream{small: "/api/v1/namespaces/n/configmaps/small", group: "all"}
	body := bytes.Repeat([]byte("x"), largeBytes)
	m := StartMock(b, func(s *httptest.Server) {
		components := s.Config.Handler
		s.Config.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			w.Header()["Audit-Id"] = r.Header["Audit-Id"] // As an API server does; plain connections need it.
			switch {
			case r.URL.Path == u.small:
				w.Write(body[:1<<10])
			case r.URL.Path == largePath:
				w.Write(body)
			case r.URL.Path == hugePath:
				for range hugeBytes / largeBytes {
					w.Write(body)
				}
			case strings.HasSuffix(r.URL.Path, "/tokenreviews"):
				u.reviews.Add(1)
				io.WriteString(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview","status":{}}`)
			case strings.HasPrefix(r.UserAgent(), "gatehouse/"):
				components.ServeHTTP(w, r)
			case r.Header.Get("Upgrade") != "":
				conn := SwitchProtocols(w, r)
				io.Copy(conn, conn)
				conn.Close()
			default:
				w.Write(body[:1<<10])
				HoldOpen(w, r)
			}
		})
	})
	u.mock, u.addr, u.caFile, u.kubeconfig = m, m.Listener.Addr().String(), WriteFile(b, "ca.crt", m.CA.Pair.Cert), m.Kubeconfig
	return u
}

func realUpstream(b *testing.B) *upstream {
	namespace := NewNamespace(b)
	Seed(b, ConfigMaps(namespace), "{metadata: {name: small}, data: {text: "+strings.Repeat("x", 600)+"}}")
	OK(b, ClusterAdmin(b).Kubectl(b, "-n", namespace, "create", "sa", "reader"))
	Bind(b, namespace, "view", Group(namespace), Group("system:serviceaccounts:"+namespace))
	Allow(b, Group("system:serviceaccounts:"+namespace),
		"{apiGroups: ['', authentication.k8s.io], resources: [users, groups, uids], verbs: [impersonate]}")
	return &upstream{
		addr: SharedCluster(b).Addr, caFile: SharedCluster(b).CAFile, kubeconfig: Enrolled(b),
		small: ConfigMaps(namespace) + "/small", group: namespace,
		token: strings.TrimSpace(OK(b, ClusterAdmin(b).Kubectl(b, "-n", namespace, "create", "token", "reader"))),
	}
}

// subject is one proxy with one kind of credential.
type subject struct {
	name string
	// pids is its processes, the proxy first.
	pids []int
	// connect returns a caller with a connection of its own.
	connect func() *Caller
	// lag is how long it goes on working for requests that it has answered.
	lag time.Duration
}

func plainSubject(b *testing.B, name string, pid int, addr string, ca []byte, u *upstream) subject {
	s := subject{name: name, pids: []int{pid}, connect: func() *Caller {
		config := &tls.Config{RootCAs: x509.NewCertPool(), MinVersion: tls.VersionTLS12}
		config.RootCAs.AppendCertsFromPEM(ca)
		transport := &http.Transport{TLSClientConfig: config.Clone(), ForceAttemptHTTP2: true, DisableCompression: true}
		b.Cleanup(transport.CloseIdleConnections)
		return &Caller{T: b, Addr: addr, TLS: config, Token: u.token, Client: &http.Client{Transport: transport}}
	}}
	Eventually(b, func() error { return s.connect().Get(u.small).Expect(200) })
	return s
}

func (u *upstream) direct(b *testing.B) subject {
	return plainSubject(b, "direct", 0, u.addr, []byte(ReadFile(b, u.caFile)), u)
}

func (u *upstream) baseline(b *testing.B, env ...string) subject {
	addr, pair := Must(Lab(b).FreeAddr())(b), Must(PartnerCA(b).Server())(b)
	Check(b, Lab(b).Build(b.Context(), "baseline", "./integration/cmd/baseline"))
	p := Must(Lab(b).StartCommand(lab.Command{Name: "baseline", Dir: b.TempDir(), Env: env,
		Args: []string{addr, WriteFile(b, "crt", pair.Cert), WriteFile(b, "key", pair.Key), "https://" + u.addr, u.caFile}}))(b)
	b.Cleanup(p.Kill)
	return plainSubject(b, "baseline", p.PID(), addr, PartnerCA(b).Pair.Cert, u)
}

// impersonating is the baseline with a client that sends what the gateway does. What it adds to the
// baseline is mostly the upstream's work, which no gateway can save.
func (u *upstream) impersonating(b *testing.B) subject {
	s := u.baseline(b)
	connect := s.connect
	s.name, s.connect = "baseline with --as", func() *Caller {
		c := connect()
		c.Client.Transport = transport.NewImpersonatingRoundTripper(
			transport.ImpersonationConfig{UserName: "alice", UID: "1", Groups: u.groups()},
			c.Client.Transport)
		return c
	}
	Eventually(b, func() error { return s.connect().Get(u.small).Expect(200) })
	return s
}

func (u *upstream) haproxy(b *testing.B) subject {
	addr, pair := Must(Lab(b).FreeAddr())(b), Must(PartnerCA(b).Server())(b)
	p := Must(Lab(b).Start(b.TempDir(), "haproxy", "-db", "-f", WriteFile(b, "haproxy.cfg", fmt.Appendf(nil, `
global
  maxconn 1000
listen proxy
  mode http
  timeout connect 5s
  timeout client 5m
  timeout server 5m
  http-reuse always
  bind %s ssl crt %s alpn h2,http/1.1
  server upstream %s ssl ca-file %s alpn h2
`, addr, WriteFile(b, "pem", slices.Concat(pair.Cert, pair.Key)), u.addr, u.caFile))))(b)
	b.Cleanup(p.Kill)
	return plainSubject(b, "haproxy", p.PID(), addr, PartnerCA(b).Pair.Cert, u)
}

func (u *upstream) gateway(b *testing.B, name, config string) (*Replica, []subject) {
	return u.gatewayOf(b, build{}, name, config)
}

// gatewayOf has RBAC, budgets, metrics, and deny rules that name its user and must be tried on each request.
// The subjects are those of a token, a certificate and an ID token.
func (u *upstream) gatewayOf(b *testing.B, of build, name, config string) (*Replica, []subject) {
	issuer := StartProvider(b)
	var args []string
	if !strings.HasPrefix(config, "clusters:") {
		args = []string{"--upstream-kubeconfig", u.kubeconfig}
	}
	g := StartByShell(b, fmt.Sprintf("%s exec %q", of.env, cmp.Or(of.binary, Program(b, "gatehouse"))),
		config+"\nprofiling: true\nlimits: {callers: [{requestsPerSecond: 1000000}]}\nauthentication:\n  jwt:"+
			issuer.Entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`), args...)
	alice := addBenchUser(b, g, u)
	var subjects []subject
	for i, a := range []Account{
		g.TokenFor(b, alice), g.CertFor(b, alice),
		{Token: issuer.IDToken(b, Login{Subject: alice, Claims: map[string]any{"groups": u.groups()}})},
	} {
		subjects = append(subjects, subject{
			name: name + []string{"token", "certificate", "id-token"}[i], pids: []int{g.PID()},
			lag: map[string]time.Duration{withAuditLog: 15 * time.Millisecond, WithHistory: 200 * time.Millisecond}[config],
			connect: func() *Caller {
				c := g.As(b, a)
				c.Client.Timeout = 0 // As for the others.
				return c
			},
		})
		Eventually(b, func() error { return subjects[i].connect().Get(u.small).Expect(200) })
	}
	return g, subjects
}

func (u *upstream) groups() []string { return []string{"staff", "engineering", u.group} }

func addBenchUser(b *testing.B, g *Replica, u *upstream) string {
	alice := g.AddUser(b, "alice", u.groups()...)
	for _, resource := range []string{"secrets", "pods/log", "serviceaccounts/token"} {
		g.Deny(b, alice, "rules: [{apiGroups: [''], resources: ["+resource+"], verbs: ['*']}]")
	}
	// This one selects every request of the benchmarks, and yields to it.
	const clock = "15:04"
	now := time.Now().UTC()
	g.Deny(b, alice, fmt.Sprintf(`rules: [{apiGroups: [""], resources: [configmaps], verbs: ["*"]}],
		unless: {networks: [127.0.0.0/8], hours: [{from: %q, to: %q, timeZone: Europe/Berlin}]}`,
		now.Format(clock), now.Add(6*time.Hour).Format(clock)))
	return alice
}

// cpu is all that the subject's processes have used, in the kernel too.
func (s subject) cpu(b *testing.B) (sum time.Duration) {
	for _, pid := range s.pids {
		var used unix.Timespec
		// What clock_getcpuclockid(3) computes.
		Check(b, unix.ClockGettime(int32(^pid<<3|2), &used))
		sum += time.Duration(used.Nano())
	}
	return sum
}

func residentMiB(t testing.TB, pid int) float64 { return statusMiB(t, pid, "VmRSS") }

func statusMiB(t testing.TB, pid int, field string) float64 {
	found := regexp.MustCompile(field + `:\s*(\d+)`).FindStringSubmatch(ReadFile(t, fmt.Sprintf("/proc/%d/status", pid)))
	return Must(strconv.ParseFloat(found[1], 64))(t) / 1024
}

// fetch reads a reply to its end, and returns its code and size.
func fetch(c *Caller, path string, headers ...string) (code int, size int64) {
	res, err := c.Client.Do(c.Request("GET", path, nil, headers...))
	if err != nil {
		c.T.Error(err)
		return 0, 0
	}
	defer res.Body.Close()
	size, _ = io.Copy(io.Discard, res.Body)
	return res.StatusCode, size
}

// repeat has each worker do its job again and again for a time, and returns how often it was done.
func repeat(b *testing.B, length time.Duration, workers int, job func(worker int)) float64 {
	var done atomic.Int64
	var running sync.WaitGroup
	end := time.Now().Add(length)
	for w := range workers {
		running.Go(func() {
			for ; time.Now().Before(end) && !b.Failed(); done.Add(1) {
				job(w)
			}
		})
	}
	running.Wait()
	if b.Failed() {
		b.FailNow()
	}
	return float64(done.Load())
}

func quantile(values []float64, q float64) float64 {
	return slices.Sorted(slices.Values(values))[int(q*float64(len(values)))]
}

// judge prints a figure beside its target. A miss fails nothing, since a busy machine can cause one.
func judge(what string, value float64, unit string, most float64) {
	fmt.Printf("  %-58s %9.2f %-4s target %g or less: %s\n", what, value, unit,
		most, map[bool]string{true: "met", false: "MISSED"}[value <= most])
}

func show(what string, value float64, unit string) {
	fmt.Printf("  %-58s %9.2f %s\n", what, value, unit)
}
