package load

import (
	"context"
	"crypto/sha256"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// stressRig is one gateway in front of the real API server, with a memory limit of 512 MiB, an etcd of 32 MiB, and strict
// auditing to a slow webhook.
type stressRig struct {
	*Replica
	t *testing.T
	// operator is an administrator whom every limit binds, unlike system:admin.
	admin, operator *Caller
	// Members of the group that has the namespace's name may edit in it. An admission policy judges their config maps.
	namespace string
	ordinary  Account
	// auditDelay is how long the webhook takes.
	auditDelay atomic.Int64
}

func startStressRig(t *testing.T, descriptors int, externalEtcd bool) *stressRig {
	r := &stressRig{t: t, namespace: NewNamespace(t)}
	collector := StartMock(t, func(s *httptest.Server) {
		s.Config.Handler = http.HandlerFunc(func(_ http.ResponseWriter, req *http.Request) {
			io.Copy(io.Discard, req.Body)
			time.Sleep(time.Duration(r.auditDelay.Load()))
		})
	})
	store := "storage: {quotaMiB: 32}"
	if externalEtcd {
		etcd := Must(Lab(t).StartEtcd(t.Context(), fmt.Sprint("--quota-backend-bytes=", 32<<20)))(t)
		t.Cleanup(etcd.Kill)
		store = StorageConfig(etcd, etcd.Addr, "/gatehouse", "")
	}
	r.Replica = StartLimited(t, descriptors, "512MiB", store+fmt.Sprintf(`
profiling: true
authorization: {adminGroups: [operators]}
audit: {strict: true, webhook: {kubeconfig: %s}}`, collector.Kubeconfig), "--upstream-kubeconfig", Enrolled(t))
	r.admin = r.As(t, r.Admin())
	r.operator, r.ordinary = r.As(t, r.addUser("operator", "operators")), r.addUser("ordinary", r.namespace)
	Bind(t, r.namespace, "edit", Group(r.namespace))
	Seed(t, ConfigMaps(r.namespace), "{metadata: {name: small}, data: {text: small}}")
	r.AdmissionPolicy(t, "%s, %s", RulesFor("", "configmaps", "CREATE, UPDATE"),
		Validating("!has(object.data) || object.data.all(k, k != 'password')"))
	r.As(t, r.ordinary).AwaitRight(r.namespace)
	return r
}

// addUser is quicker than the commands, for loads that need hundreds.
func (r *stressRig) addUser(prefix string, group string) Account {
	name := Unique(prefix)
	r.admin.Send("POST", UsersPath, fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"groups":[%q]}}`, name, group)).Is(r.t, 201)
	return Account{Name: name, Token: CreateToken(r.admin, name).Token(r.t)}
}

// timings is how long the attempts at something took, and which failed.
type timings struct {
	mu           sync.Mutex
	milliseconds []float64
	failures     []error
}

func (m *timings) add(began time.Time, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.milliseconds = append(m.milliseconds, time.Since(began).Seconds()*1000)
	if err != nil {
		m.failures = append(m.failures, err)
	}
}

// every starts a job at a steady rate, however long the earlier ones take, until the context ends.
func every(ctx context.Context, interval time.Duration, job func(n int)) {
	var running sync.WaitGroup
	defer running.Wait()
	for n, began := 0, time.Now(); ctx.Err() == nil; n++ {
		running.Go(func() { job(n) })
		time.Sleep(time.Until(began.Add(time.Duration(n+1) * interval)))
	}
}

// work is the ordinary user, who comes from the same address as the loads. Of each 50 requests, two are writes that the policy
// judges, two go to the own API, and one opens a new connection, as kubectl does.
func (r *stressRig) work(ctx context.Context, interval time.Duration, into *timings) {
	c, small := r.As(r.t, r.ordinary), ConfigMaps(r.namespace)+"/small"
	defer c.Client.CloseIdleConnections()
	every(ctx, interval, func(n int) {
		began := time.Now()
		switch n % 50 {
		case 10, 35:
			into.add(began, c.Send("POST", ConfigMaps(r.namespace), `{"metadata":{"generateName":"c-"}}`).Expect(201))
		case 5, 30:
			into.add(began, c.Get(TokensPath).Expect(200))
		case 20:
			fresh := r.As(r.t, r.ordinary)
			into.add(began, fresh.Get(small).Expect(200))
			fresh.Client.CloseIdleConnections()
		default:
			into.add(began, c.Get(small).Expect(200))
		}
	})
}

// victim has an open watch, which the operator will end in some way.
type victim struct {
	caller *Caller
	watch  io.Reader
	revoke func() error
}

// newVictims take turns at the four ways to take access away.
func (r *stressRig) newVictims(count int) (victims []victim) {
	for i := range count {
		a := r.addUser("victim", r.namespace)
		c := r.As(r.t, a)
		method, path, body, code := "DELETE", TokensPath+"/"+NameOf(a.Token), "", 200
		switch i % 4 {
		case 0:
			pair := Must(r.Authority(r.t).Client(a.Name, r.namespace))(r.t)
			block, _ := pem.Decode(pair.Cert)
			c, method, path, code = r.WithCert(r.t, pair), "POST", OwnPath+"certificaterevocations", 201
			body = fmt.Sprintf(`{"metadata":{"name":"%x"}}`, sha256.Sum256(block.Bytes))
		case 1:
			method, path, body = "PUT", UsersPath+"/"+a.Name, fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"disabled":true}}`, a.Name)
		case 2:
			method, path, code = "POST", OwnPath+"denyrules", 201
			body = fmt.Sprintf(`{"metadata":{"name":%[1]q},"spec":{"subjects":[{"kind":"User","name":%[1]q}],`+
				`"rules":[{"apiGroups":[""],"resources":["*"],"verbs":["*"]}]}}`, a.Name)
		}
		c.Client.Timeout = 0
		victims = append(victims, victim{c, c.Open("/api/v1/namespaces/" + r.namespace + "/pods?watch=1").Body, func() error {
			return r.operator.Send(method, path, body).Expect(code)
		}})
	}
	return victims
}

// lose times a revocation, from when the operator sends it until the watch has ended.
func (v victim) lose(into *timings) {
	defer v.caller.Client.CloseIdleConnections()
	ended := make(chan time.Time, 1)
	go func() {
		io.Copy(io.Discard, v.watch)
		ended <- time.Now()
	}()
	time.Sleep(50 * time.Millisecond) // A watch that had ended before shows in this time.
	began, answered := time.Now(), make(chan error, 1)
	go func() { answered <- v.revoke() }()
	var err error
	select {
	case at := <-ended:
		if at.Before(began) {
			err = errors.New("an ordinary watch had ended before its revocation")
		}
	case <-time.After(Patience):
		err = errors.New("a watch outlived its revocation")
	}
	into.add(began, err)
	if err := <-answered; err != nil {
		into.add(began, err)
	}
}

// footprint is what the gateway's process holds.
type footprint struct{ residentMiB, goroutines, budgetKiB float64 }

func (r *stressRig) footprint() footprint {
	samples := Must(r.Samples())(r.t)
	counted := samples[`gatehouse_budget_used_bytes{callers="users"}`] + samples[`gatehouse_budget_used_bytes{callers="unauthenticated"}`]
	return footprint{residentMiB(r.t, r.PID()), samples["go_goroutines"], counted / 1024}
}

// takePeakMiB returns the most that has been resident since it was last called, as the kernel has seen it.
func (r *stressRig) takePeakMiB() float64 {
	defer func() { Check(r.t, os.WriteFile(fmt.Sprintf("/proc/%d/clear_refs", r.PID()), []byte("5"), 0)) }()
	return statusMiB(r.t, r.PID(), "VmHWM")
}
