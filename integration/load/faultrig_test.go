package load

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// staleBound is the rig's storage.maxStaleness: the longest that a revoked token may work.
const staleBound = 10 * time.Second

// joined is the shared cluster's name through the connectors.
const joined = "edge"

// rig is two gateways, three etcd members, two API servers and two connectors, with a relay on every link.
type rig struct {
	t        *testing.T
	parts    []*part
	gateways []*Replica
	members  []*lab.Etcd
}

// part is one process of the rig.
type part struct {
	kind, name string
	process    func() *lab.Process
	restart    func()
	// isolate cuts it off from the others, until the rig's relays heal.
	isolate func()
	relays  []*Relay
	// health is the sample in which a gateway tells whether it is up.
	health func(gateway int) string
	// gateway is set if it is one.
	gateway *Replica
}

func startRig(t *testing.T) *rig {
	r := &rig{t: t}
	endpoints := r.startAPIServers()
	toMembers := r.startMembers()
	var stores []string
	for i, links := range toMembers {
		e := r.members[0]
		stores = append(stores, fmt.Sprintf(
			"storage: {maxStaleness: %s, etcd: {endpoints: [https://%s, https://%s, https://%s], caFile: %s, certFile: %s, keyFile: %s}}\n",
			staleBound, links[0].Addr, links[1].Addr, links[2].Addr, e.CAFile, e.CertFile, e.KeyFile))
		g := StartReplica(t, r.gateways, stores[i], "--log-level", "info")
		r.gateways = append(r.gateways, g)
		r.parts = append(r.parts, &part{
			kind: "gateway", name: fmt.Sprint("gateway ", i), gateway: g, relays: links, process: func() *lab.Process { return g.Process },
			restart: func() { g.StartAgain(t) },
			isolate: func() {
				for _, link := range links {
					link.Isolate()
				}
			},
		})
	}
	// A cluster that the gateways know already cannot join, so the file names it afterwards.
	r.startConnectors()
	for i, g := range r.gateways {
		g.Reload(t, fmt.Sprintf("OPS\n%sclusters: [{kubeconfig: %s, endpoints: [%s]}]", stores[i], Enrolled(t), endpoints))
	}
	// Before the gateways are told to stop, which a frozen one would not hear.
	t.Cleanup(func() {
		for _, p := range r.parts {
			p.process().Signal(syscall.SIGCONT)
		}
	})
	r.awaitHealth()
	return r
}

func (r *rig) startAPIServers() (endpoints string) {
	var urls []string
	for i := range 2 {
		addr := Must(Lab(r.t).FreeAddr())(r.t)
		server, link := Must(Lab(r.t).StartSibling(SharedCluster(r.t), addr))(r.t), NewRelay(r.t, addr).Open()
		r.t.Cleanup(func() { server.Kill() })
		urls = append(urls, "https://"+link.Addr)
		r.parts = append(r.parts, &part{
			kind: "API server", name: fmt.Sprint("API server ", i), relays: []*Relay{link}, isolate: link.Isolate,
			process: func() *lab.Process { return server }, restart: func() { server = Must(Lab(r.t).StartAgain(server))(r.t) },
			health: func(int) string { return `gatehouse_upstream_up{cluster="default",endpoint="` + link.Addr + `"}` },
		})
	}
	return strings.Join(urls, ", ")
}

// startConnectors gives each gateway one, so that a gateway needs the other when its own is broken.
func (r *rig) startConnectors() {
	first := r.gateways[0]
	both := first.ConnectorFor(r.t, first.AddCluster(r.t, joined))
	for i, g := range r.gateways {
		link := NewRelay(r.t, g.Addr).Open()
		c := both.Via(link.Addr).Start(r.t)
		first.AwaitConnectors(r.t, joined, int32(i+1))
		r.parts = append(r.parts, &part{
			kind: "connector", name: fmt.Sprint("connector ", i), relays: []*Relay{link}, isolate: link.Isolate,
			process: func() *lab.Process { return c.Process }, restart: func() { c = c.Start(r.t) },
		})
	}
}

// awaitConnectors waits until each gateway has the way to so many.
func (r *rig) awaitConnectors(count int) {
	for _, g := range r.gateways {
		Eventually(r.t, func() error {
			return g.Reports(fmt.Sprintf(`gatehouse_cluster_connectors{cluster=%q} %d`, joined, count))
		})
	}
}

// startMembers returns each gateway's relays to the members.
func (r *rig) startMembers() (toMembers [2][]*Relay) {
	var places []lab.Member
	var peers []*Relay
	for range 3 {
		client, peer := Must(Lab(r.t).FreeAddr())(r.t), NewRelay(r.t, Must(Lab(r.t).FreeAddr())(r.t)).Open()
		places, peers = append(places, lab.Member{Client: client, Peer: peer.To, AdvertisedPeer: peer.Addr}), append(peers, peer)
		for g := range toMembers {
			toMembers[g] = append(toMembers[g], NewRelay(r.t, client).Open())
		}
	}
	r.members = Must(Lab(r.t).StartMembers(places))(r.t)
	for i, m := range r.members {
		r.t.Cleanup(func() { m.Kill() })
		r.parts = append(r.parts, &part{
			kind: "etcd", name: fmt.Sprint("etcd member ", i), relays: peers,
			process: func() *lab.Process { return m.Process }, restart: func() { m.Process = Must(Lab(r.t).StartAgain(m.Process))(r.t) },
			// From its peers alone: the gateways still reach a member that knows nothing new.
			isolate: func() {
				peers[i].Isolate()
				for _, other := range peers {
					other.Shunned.Store(new("X-Peerurls: http://" + peers[i].Addr))
				}
			},
			health: func(g int) string { return `gatehouse_etcd_member_up{endpoint="` + toMembers[g][i].Addr + `"}` },
		})
	}
	Eventually(r.t, func() error { return r.lead(nil) })
	return toMembers
}

// lead makes a part etcd's leader, whose loss is the harder case. With nil, any leader will do.
func (r *rig) lead(p *part) error {
	ctx, cancel := context.WithTimeout(r.t.Context(), 5*time.Second)
	defer cancel()
	var leader *lab.Etcd
	var target uint64
	for _, m := range r.members {
		client := Must(m.Client())(r.t)
		status, err := client.Status(ctx, m.URL())
		client.Close()
		if err != nil {
			return err
		}
		if status.Leader == status.Header.MemberId {
			leader = m
		}
		if p != nil && m.Process == p.process() {
			target = status.Header.MemberId
		}
	}
	if leader == nil {
		return fmt.Errorf("etcd has no leader")
	} else if target == 0 {
		return nil
	}
	client := Must(leader.Client())(r.t)
	defer client.Close()
	_, err := client.MoveLeader(ctx, target)
	return err
}

// awaitHealth waits until each gateway that is left finds exactly the broken parts down.
func (r *rig) awaitHealth(broken ...*part) {
	r.t.Helper()
	for i, g := range r.gateways {
		if len(broken) > 0 && broken[0].gateway == g {
			continue
		}
		want := []string{"gatehouse_ready 1", `gatehouse_cluster_ready{cluster="default"} 1`}
		for _, p := range r.parts {
			if p.health != nil {
				want = append(want, p.health(i)+map[bool]string{true: " 0", false: " 1"}[len(broken) > 0 && broken[0] == p])
			}
		}
		// An API server's start takes its time on a busy machine.
		Check(r.t, lab.Eventually(r.t.Context(), 3*Patience, func() error {
			return errors.Join(g.Reports(want...), g.AtMost(`gatehouse_cache_age_seconds{cache="store",cluster="gatehouse"}`, 2),
				g.Reports(`gatehouse_cache_age_seconds{cache="rbac",cluster="default"} 0`,
					`gatehouse_cache_age_seconds{cache="rbac",cluster="gatehouse"} 0`))
		}))
	}
}

// inflict begins a fault, and returns what ends it.
func (p *part) inflict(fault string) (mend func()) {
	switch fault {
	case "kill":
		p.process().Kill()
		return p.restart
	case "freeze":
		p.process().Signal(syscall.SIGSTOP)
		return func() { p.process().Signal(syscall.SIGCONT) }
	}
	p.isolate()
	return func() {
		for _, link := range p.relays {
			link.Heal()
		}
	}
}
