package load

import (
	"fmt"
	"slices"
	"testing"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// BenchmarkGrantsEnd times the end of a grant until the last of seven kinds of stream, and a watch under
// --as, has closed on another replica than the one that is told.
func BenchmarkGrantsEnd(b *testing.B) {
	way, namespace := NewRelay(b, SharedCluster(b).Addr).Open(), NewNamespace(b)
	AddPod(b, namespace, "echo first; exec sleep 1000")
	store := OnEtcd(b, SharedEtcd(b).Addr, "/"+Unique("ending"), "")
	// In this mode each check of a stream asks the cluster.
	const cluster = "\nclusters: [{kubeconfig: %s, authorization: {modes: [Upstream]}}]"
	one := StartReplica(b, nil, store+fmt.Sprintf(cluster, Enrolled(b)))
	other := StartReplica(b, []*Replica{one}, store+fmt.Sprintf(cluster, way.InFrontOf(Enrolled(b))))
	robot := "system:serviceaccount:" + namespace + ":robot"
	Bind(b, namespace, "view", User(robot))
	admin := one.As(b, one.Admin())

	worst := func(rounds int, duration string, end func(v1.Grant) time.Time) float64 {
		var took []float64
		for range rounds {
			asker := one.NewAccount(b, "asker")
			asked := Decode[v1.Grant](b, one.As(b, asker).Send("POST", GrantsPath,
				fmt.Sprintf(`{"spec":{"namespace":%q,"role":"edit","duration":%q,"reason":"r","lasting":true}}`,
					namespace, duration)).Is(b, 201).Body)
			admin.Send("POST", GrantsPath+"/"+asked.Name+"/decision",
				fmt.Sprintf(`{"spec":{"action":"approve","uid":%q,"lasting":true}}`, asked.UID)).Is(b, 201)
			c := other.As(b, asker).AwaitRight(namespace)
			open := OpenStreams(c, namespace)
			open.Follow("watch under --as", c.Stream(ConfigMaps(namespace)+"?watch=1", "Impersonate-User: "+robot).Body)
			open.AllOpen(b)
			ended := end(one.GrantNamed(b, asked.Name))
			open.AllEnd(b)
			took = append(took, time.Since(ended).Seconds()*1000)
			way.Heal()
		}
		return slices.Max(took)
	}
	revoke := func(g v1.Grant) time.Time {
		began := time.Now()
		DecideGrant(admin, g, "revoke").Is(b, 201)
		return began
	}
	for b.Loop() {
		judge("revoked, worst of 20", worst(20, "1h", revoke), "ms", 1000)
		judge("expired, worst of 10", worst(10, "3s", func(g v1.Grant) time.Time { return g.Status.ExpiresAt.Time }), "ms", 1000)
		judge("revoked while the cluster is silent, worst of 5", worst(5, "1h", func(g v1.Grant) time.Time {
			way.Isolate()
			return revoke(g)
		}), "ms", 1000)
		judge("the same, while a check already waits for it", worst(5, "1h", func(g v1.Grant) time.Time {
			way.Isolate()
			admin.Send("PATCH", UsersPath+"/"+g.Spec.User, `{"spec":{"groups":["other"]}}`, AsMerge).Is(b, 200)
			time.Sleep(100 * time.Millisecond)
			return revoke(g)
		}), "ms", 1000)
	}
}
