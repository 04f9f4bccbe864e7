package cluster

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/cache"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

const allMaps = "/api/v1/configmaps"

// tenancy is a user who may edit in all of some namespaces but the last.
type tenancy struct {
	g          *Gateway
	tenant     Account
	namespaces []string
}

func newTenancy(t *testing.T, g *Gateway) tenancy {
	team := Unique("team")
	// The cluster's order, in which a longer name can come first.
	s := tenancy{g, g.NewAccount(t, "tenant"), []string{team + "-a", team, team + "x", team + "y"}}
	for i, name := range s.namespaces {
		Seed(t, NamespacesPath, "{metadata: {name: "+name+"}}")
		for n := range 4 * (i % 3) {
			Seed(t, ConfigMaps(name), fmt.Sprintf("{metadata: {name: m%d}}", n))
		}
		Seed(t, ConfigMaps(name), "{metadata: {name: first}, data: {k: "+marker+"}}")
		if i < len(s.namespaces)-1 {
			Bind(t, name, "edit", User(s.tenant.Name))
			g.As(t, s.tenant).AwaitRight(name)
		}
	}
	return s
}

func namesOf(maps []corev1.ConfigMap) (names []string) {
	for _, m := range maps {
		names = append(names, m.Namespace+"/"+m.Name+"@"+m.ResourceVersion)
	}
	return names
}

// direct is what an administrator's list has of some namespaces.
func direct(t *testing.T, namespaces []string) []string {
	all := Must(SharedCluster(t).Admin.CoreV1().ConfigMaps("").List(t.Context(), metav1.ListOptions{}))(t).Items
	return namesOf(slices.DeleteFunc(all, func(m corev1.ConfigMap) bool { return !slices.Contains(namespaces, m.Namespace) }))
}

func TestATenantListsAndWatchesAcrossTheirNamespaces(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "clusters: [{kubeconfig: "+Enrolled(t)+", projects: {allNamespaces: true}}]\naudit: {path: audit.log}\n"+
		"limits: {callers: [{groups: [modest], streams: 2}]}")
	s := newTenancy(t, g)
	c, own := g.As(t, s.tenant), s.namespaces[:3]

	t.Run("pages show one version in the cluster's order", func(t *testing.T) {
		for _, limit := range []int64{0, 1, 7, 500} {
			want, options := direct(t, own), metav1.ListOptions{Limit: limit}
			var got []string
			for more := true; more; more = options.Continue != "" {
				page := Must(s.tenant.Clientset(t).CoreV1().ConfigMaps("").List(t.Context(), options))(t)
				got, options.Continue = append(got, namesOf(page.Items)...), page.Continue
				Equal(t, limit == 0 || int64(len(page.Items)) <= limit, true)
				if len(got) <= 7 {
					Seed(t, ConfigMaps(own[2]), "{metadata: {generateName: between-}}")
				}
			}
			Equal(t, got, want)
		}
	})

	t.Run("clients work", func(t *testing.T) {
		listed := s.tenant.Kubectl(t, "get", "configmaps", "-A", "--chunk-size=3")
		Contains(t, OK(t, listed)+listed.Stderr, "NAMESPACE", own[0], own[2], "only from the namespaces")
		Lacks(t, listed.Stdout, s.namespaces[3])
		Equal(t, OK(t, s.tenant.Kubectl(t, "auth", "can-i", "watch", "pods", "-A")), "yes\n")
		chart := filepath.Dir(WriteFile(t, "Chart.yaml", []byte("{apiVersion: v2, name: chart, version: 1.0.0}")))
		OK(t, Lab(t).With(t.Context(), s.tenant.Kubeconfig, "helm", "install", "mine", chart, "-n", own[2]))
		OK(t, Lab(t).With(t.Context(), SharedCluster(t).AdminKubeconfig, "helm", "install", "foreign", chart, "-n", s.namespaces[3]))
		Equal(t, OK(t, Lab(t).With(t.Context(), s.tenant.Kubeconfig, "helm", "list", "-A", "--short")), "mine\n")
		watcher := Must(Lab(t).Start(t.TempDir(), "kubectl", "--kubeconfig", s.tenant.Kubeconfig, "get", "configmaps", "-A", "-w"))(t)
		defer watcher.Kill()
		Eventually(t, func() error { return Containing(watcher.Log(), "first") })
		Seed(t, ConfigMaps(own[1]), "{metadata: {name: later}}")
		Eventually(t, func() error { return Containing(watcher.Log(), "later") })
	})

	t.Run("in every form", func(t *testing.T) {
		const initial = "?watch=1&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true"
		for _, accept := range []string{"*/*", runtime.ContentTypeProtobuf, asTable,
			"application/json;as=PartialObjectMetadataKIND;g=meta.k8s.io;v=v1"} {
			one := "Accept: " + strings.Replace(accept, "KIND", "", 1)
			c.Get(allMaps, "Accept: "+strings.Replace(accept, "KIND", "List", 1)).Is(t, 200, own[0], own[2])
			watch := c.Open("/api/v1/watch/configmaps", one)
			firstOfWatch(t, watch.Body, own[2])
			watch.Body.Close()
			socket := c.Dial()
			socket.Ask("GET "+allMaps+initial, Upgrade(one)...).Is(t, 101)
			firstOfWatch(t, socket.Reader, "BOOKMARK")
			socket.Close()
		}
		c.Get(allMaps, "Accept: application/yaml").Is(t, 200, "kind: ConfigMapList")
		empty := c.Get("/api/v1/pods"+initial+"&timeoutSeconds=1").Is(t, 200, `"kind":"Pod"`).Body
		Equal(t, strings.Count(empty, metav1.InitialEventsAnnotationKey), 1)
		event := g.EventOf(t, c.Get(allMaps).Is(t, 200))
		Equal(t, event.Annotations["gatehouse.auth/narrowed"], "true")
		Equal(t, strings.Count(g.AuditLog(t), string(event.AuditID)), 1)
	})

	t.Run("rights are exact", func(t *testing.T) {
		c.Get("/api/v1/nodes").Is(t, 403)
		c.Get("/apis/rbac.authorization.k8s.io/v1/roles").Is(t, 403)
		Lacks(t, g.As(t, g.Scoped(t, s.tenant.Name, "role:view:"+own[0])).Get(allMaps).Is(t, 200, own[0]).Body, own[2])
		Lacks(t, g.As(t, g.Admin()).Get(allMaps, "Impersonate-User: "+s.tenant.Name).Is(t, 200, own[2]).Body, s.namespaces[3])
		g.As(t, g.NewAccount(t, "nobody")).Get(allMaps, "Impersonate-User: "+s.tenant.Name).Is(t, 403, "impersonate")
		robot := "system:serviceaccount:" + own[0] + ":default"
		Bind(t, own[0], "view", User(robot))
		Eventually(t, func() error {
			return g.As(t, g.Admin()).Get(ConfigMaps(own[0]), "Impersonate-User: "+robot).Expect(200)
		})
		g.As(t, g.Admin()).Get(allMaps, "Impersonate-User: "+robot).Is(t, 403)

		colleague := g.NewAccount(t, "colleague", "modest")
		for _, namespace := range own {
			Bind(t, namespace, "view", User(colleague.Name))
			g.As(t, colleague).AwaitRight(namespace)
		}
		token := Decode[corev1.ConfigMapList](t, c.Get(allMaps+"?limit=1").Body).Continue
		g.As(t, colleague).Get(allMaps+"?continue="+token).Is(t, 410)
		g.As(t, g.Admin()).Get(allMaps+"?continue="+token).Is(t, 410)
		g.As(t, colleague).Get(allMaps+"?watch=1").Is(t, 429, "2 open streams")
		g.Deny(t, colleague.Name, "namespaces: ["+own[0]+"], "+ReadMaps)
		Lacks(t, c.Get("/api/v1/watch/configmaps/m1?timeoutSeconds=1").Is(t, 200, `"m1"`).Body, "first")
		tried := g.Deny(t, colleague.Name, "mode: Warn, "+ReadMaps)
		Contains(t, fmt.Sprint(g.As(t, colleague).Get(allMaps).Header["Warning"]), tried)
		g.Deny(t, colleague.Name, redactBoth)
		Lacks(t, g.As(t, colleague).Get(allMaps).Is(t, 200, own[2], placeholder).Body, own[0], marker)
	})

	t.Run("a watch resumes only where that is safe", func(t *testing.T) {
		g.Deny(t, s.tenant.Name, "namespaces: ["+own[1]+`], rules: [{apiGroups: [""], resources: [configmaps], verbs: [watch]}]`)
		list := Decode[corev1.ConfigMapList](t, c.Get(allMaps).Is(t, 200, `"namespace":"`+own[1]+`"`).Body)
		c.Get(allMaps+"?watch=1&resourceVersion="+list.Items[0].ResourceVersion).Is(t, 410)
		Seed(t, ConfigMaps(own[0]), "{metadata: {name: missed}}")
		watch := c.Open(allMaps + "?watch=1&resourceVersion=" + list.ResourceVersion)
		defer watch.Body.Close()
		firstOfWatch(t, watch.Body, "missed")
		Bind(t, s.namespaces[3], "view", User(s.tenant.Name))
		firstOfWatch(t, watch.Body, `"code":410`)
		c.Get(allMaps+"?watch=1&resourceVersion="+list.ResourceVersion).Is(t, 410)
	})

	t.Run("informers converge", func(t *testing.T) { informersConverge(t, newTenancy(t, g)) })
}

// withoutStreamingLists has a reflector list first, as with WatchListClient off.
type withoutStreamingLists struct{ *cache.ListWatch }

func (withoutStreamingLists) IsWatchListSemanticsUnSupported() bool { return true }

func informersConverge(t *testing.T, s tenancy) {
	way, config := NewRelay(t, s.g.Addr).Open(), s.tenant.Config(t, "")
	config.Host = strings.Replace(config.Host, s.g.Addr, way.Addr, 1)
	source := cache.NewListWatchFromClient(Must(kubernetes.NewForConfig(config))(t).CoreV1().RESTClient(), "configmaps", "",
		fields.Everything())
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	var stores []cache.Store
	for _, source := range []cache.ListerWatcher{source, withoutStreamingLists{source}} {
		informer := cache.NewSharedInformer(source, &corev1.ConfigMap{}, 0)
		go informer.RunWithContext(ctx)
		stores = append(stores, informer.GetStore())
	}
	converge := func(namespaces []string) {
		t.Helper()
		want := slices.Sorted(slices.Values(direct(t, namespaces)))
		Eventually(t, func() (err error) {
			for i, store := range stores {
				var held []corev1.ConfigMap
				for _, object := range store.List() {
					held = append(held, *object.(*corev1.ConfigMap))
				}
				if got := slices.Sorted(slices.Values(namesOf(held))); !slices.Equal(got, want) {
					err = errors.Join(err, fmt.Errorf("informer %d has %q, want %q", i, got, want))
				}
			}
			return err
		})
	}
	random, admin := rand.New(rand.NewPCG(1, 0)), SharedCluster(t).Admin
	write := func() {
		for range 30 {
			maps := admin.CoreV1().ConfigMaps(s.namespaces[random.IntN(len(s.namespaces))])
			m := &corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("m", random.IntN(6))},
				Data: map[string]string{"k": Unique("v")}}
			if random.IntN(3) == 0 {
				maps.Delete(ctx, m.Name, metav1.DeleteOptions{})
			} else if _, err := maps.Update(ctx, m, metav1.UpdateOptions{}); err != nil {
				Must(maps.Create(ctx, m, metav1.CreateOptions{}))(t)
			}
		}
	}
	converge(s.namespaces[:3])
	write()
	way.Freeze()
	write()
	way.Heal()
	write()
	converge(s.namespaces[:3])
	time.Sleep(time.Second) // client-go takes a shorter watch for a failure, and waits longer after each.
	Bind(t, s.namespaces[3], "view", User(s.tenant.Name))
	Check(t, admin.RbacV1().RoleBindings(s.namespaces[0]).DeleteCollection(ctx, metav1.DeleteOptions{}, metav1.ListOptions{}))
	write()
	converge(s.namespaces[1:])
}
