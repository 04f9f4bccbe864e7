package load

import (
	"flag"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

var (
	soak      = flag.Duration("soak", 0, "how long TestFaults goes on, with every fault on every part")
	faultSeed = flag.Uint64("faults.seed", 1, "which part gets which fault, and in what order")
)

type blow struct {
	part  *part
	fault string
}

// round gives each part each fault. A short one gives each kind of part each fault, and each part some.
func (r *rig) round(random *rand.Rand, short bool) (blows []blow) {
	for _, kind := range []string{"etcd", "API server", "gateway", "connector"} {
		parts := slices.DeleteFunc(slices.Clone(r.parts), func(p *part) bool { return p.kind != kind })
		shift := random.IntN(len(parts))
		for n, fault := range []string{"kill", "freeze", "cut off"} {
			for i, p := range parts {
				if !short || i == (n+shift)%len(parts) {
					blows = append(blows, blow{p, fault})
				}
			}
		}
	}
	random.Shuffle(len(blows), func(i, j int) { blows[i], blows[j] = blows[j], blows[i] })
	return blows
}

// It is not parallel, since it needs the machine.
func TestFaultsLoseNoWriteOutliveNoRevocationAndFailNoReadAfterFailover(t *testing.T) {
	r, namespace := startRig(t), NewNamespace(t)
	a := r.gateways[0].NewAccount(t, "steady")
	Bind(t, namespace, "edit", User(a.Name))
	l, random, began := startLoad(t, r.gateways, a, namespace), rand.New(rand.NewPCG(*faultSeed, 0)), time.Now()

	for _, b := range r.round(random, *soak == 0) {
		r.endure(l, b, a.Name)
	}
	early := r.usage("after the first round")
	for time.Since(began) < *soak {
		for _, b := range r.round(random, false) {
			// From here on the gateways live, so that a leak shows.
			if time.Since(began) < *soak && (b.part.gateway == nil || b.fault != "kill") {
				r.endure(l, b, a.Name)
			}
		}
		r.usage("after " + time.Since(began).Round(time.Second).String())
	}
	l.stop()
	l.judgeReads()
	t.Logf("%d writes acknowledged; %d reads, of which %d failed on a broken gateway or before a failover",
		len(l.written), l.reads, len(l.failed))
	if len(l.written) == 0 {
		t.Fatal("the load wrote nothing")
	}
	for g, replica := range r.gateways {
		stored := map[string]bool{}
		for _, path := range []string{UsersPath, ConfigMaps(namespace)} {
			for _, item := range Decode[metav1.PartialObjectMetadataList](t, l.admins[g].Get(path).Is(t, 200).Body).Items {
				stored[path+"/"+item.Name] = true
			}
		}
		Equal(t, slices.DeleteFunc(slices.Clone(l.written), func(path string) bool { return stored[path] }), []string{})
		for _, revoked := range l.revoked {
			if late := revoked.allowed[g].Sub(revoked.acknowledged); late > staleBound {
				t.Errorf("gateway %d allowed a request that began %s after its token's revocation", g, late)
			}
			l.use(g, revoked.token).Is(t, 401)
		}
		Eventually(t, func() error { return replica.AtMost("go_goroutines", early[g]+100) })
	}
}

// endure takes the rig through one fault and back to health.
func (r *rig) endure(l *load, b blow, name string) {
	t, survivors := r.t, []int{0, 1}
	survivors = slices.DeleteFunc(survivors, func(g int) bool { return r.gateways[g] == b.part.gateway })
	var token string
	Eventually(t, func() error {
		created := CreateToken(l.admins[0], name)
		if created.Code == 201 {
			token = Decode[v1.AccessToken](t, created.Body).Status.Token
		}
		return created.Expect(201)
	})
	watches := make([]LiveStreams, len(r.gateways))
	for g, replica := range r.gateways {
		watches[g] = LiveStreams{}
		watches[g].Follow("watch", replica.WithToken(t, token).AwaitRight(l.namespace).
			Stream(ConfigMaps(l.namespace)+"?watch=1&labelSelector=none").Body)
	}
	if b.part.kind == "etcd" {
		Eventually(t, func() error { return r.lead(b.part) })
	}

	r.awaitConnectors(2)

	struck := time.Now()
	mend := b.part.inflict(b.fault)
	var revoked *revocation
	revoking := make(chan struct{})
	go func() {
		defer close(revoking)
		revoked = l.revoke(survivors[0], token)
	}()
	if b.part.kind == "connector" {
		r.awaitConnectors(1)
	}
	r.awaitHealth(b.part)
	failedOver := time.Now()
	<-revoking
	if revoked == nil {
		t.FailNow()
	}
	for _, g := range survivors {
		l.awaitRefusal(revoked, g, revoked.acknowledged)
		watches[g].AllEnd(t)
		l.failOver(g, failedOver)
	}
	broken := 1 - survivors[0]
	if b.part.gateway != nil && b.fault == "cut off" {
		l.awaitRefusal(revoked, broken, revoked.acknowledged.Add(staleBound))
		watches[broken].AllEnd(t)
	} else if b.part.gateway != nil && b.fault == "freeze" {
		// It wakes with the token in its cache, and requests for it waiting.
		time.Sleep(time.Until(revoked.acknowledged.Add(staleBound + time.Second)))
	}
	mend()
	r.awaitHealth()
	for g := range r.gateways {
		Eventually(t, func() error { return l.use(g, token).Expect(401) })
		watches[g].AllEnd(t)
		Eventually(t, func() error { return l.users[g].Get(ConfigMaps(l.namespace) + "?limit=1").Expect(200) })
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	since := func(moment, start time.Time) time.Duration {
		return max(0, moment.Sub(start)).Round(10 * time.Millisecond)
	}
	t.Logf("%s, %s: failover after %s, healed after %s; the revoked token was last allowed after %s and %s", b.part.name, b.fault,
		since(failedOver, struck), since(time.Now(), struck), since(revoked.allowed[0], revoked.acknowledged),
		since(revoked.allowed[1], revoked.acknowledged))
}

// usage reports each gateway's memory and goroutines, and returns the latter.
func (r *rig) usage(when string) (goroutines []float64) {
	for i, g := range r.gateways {
		samples := Must(g.Samples())(r.t)
		goroutines = append(goroutines, samples["go_goroutines"])
		r.t.Logf("%s, gateway %d: %.0f MiB resident, %.0f MiB of heap in use, %.0f goroutines", when, i,
			samples["process_resident_memory_bytes"]/(1<<20), samples["go_memstats_heap_inuse_bytes"]/(1<<20), samples["go_goroutines"])
	}
	return goroutines
}
