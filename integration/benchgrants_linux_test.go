package integration

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// BenchmarkGrantsEnd times the end of a grant until the last of seven kinds of stream, and a watch under
// --as, has closed on another replica than the one that is told.
func BenchmarkGrantsEnd(b *testing.B) {
	way, namespace := newRelay(b, theCluster.Addr).open(), newNamespace(b)
	addPod(b, namespace, "echo first; exec sleep 1000")
	store := onEtcd(theEtcd.Addr, "/"+unique("ending"), "")
	// In this mode each check of a stream asks the cluster.
	const cluster = "\nclusters: [{kubeconfig: %s, authorization: {modes: [Upstream]}}]"
	one := startReplica(b, nil, store+fmt.Sprintf(cluster, enrolled))
	other := startReplica(b, []*replica{one}, store+fmt.Sprintf(cluster, way.inFrontOf(enrolled)))
	robot := "system:serviceaccount:" + namespace + ":robot"
	bind(b, namespace, "view", user(robot))
	admin := one.as(b, one.admin())

	worst := func(rounds int, duration string, end func(v1.Grant) time.Time) float64 {
		var took []float64
		for range rounds {
			asker := one.newAccount(b, "asker")
			asked := decode[v1.Grant](b, one.as(b, asker).send("POST", grantsPath,
				fmt.Sprintf(`{"spec":{"namespace":%q,"role":"edit","duration":%q,"reason":"r","lasting":true}}`, namespace, duration)).is(b, 201).body)
			admin.send("POST", grantsPath+"/"+asked.Name+"/decision", fmt.Sprintf(`{"spec":{"action":"approve","uid":%q,"lasting":true}}`, asked.UID)).is(b, 201)
			c := other.as(b, asker).awaitRight(namespace)
			open := openStreams(c, namespace)
			open.follow("watch under --as", c.stream(configMaps(namespace)+"?watch=1", "Impersonate-User: "+robot).Body)
			open.allOpen(b)
			ended := end(one.grantNamed(b, asked.Name))
			open.allEnd(b)
			took = append(took, time.Since(ended).Seconds()*1000)
			way.heal()
		}
		return slices.Max(took)
	}
	revoke := func(g v1.Grant) time.Time {
		began := time.Now()
		decide(admin, g, "revoke").is(b, 201)
		return began
	}
	for b.Loop() {
		judge("revoked, worst of 20", worst(20, "1h", revoke), "ms", 1000)
		judge("expired, worst of 10", worst(10, "3s", func(g v1.Grant) time.Time { return g.Status.ExpiresAt.Time }), "ms", 1000)
		judge("revoked while the cluster is silent, worst of 5", worst(5, "1h", func(g v1.Grant) time.Time {
			way.isolate()
			return revoke(g)
		}), "ms", 1000)
		judge("the same, while a check already waits for it", worst(5, "1h", func(g v1.Grant) time.Time {
			way.isolate()
			admin.send("PATCH", usersPath+"/"+g.Spec.User, `{"spec":{"groups":["other"]}}`, asMerge).is(b, 200)
			time.Sleep(100 * time.Millisecond)
			return revoke(g)
		}), "ms", 1000)
	}
}
