package cluster

import (
	"encoding/base64"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const (
	placeholder = "redacted-by-gatehouse"
	redactBoth  = `effect: Redact, rules: [{apiGroups: [""], resources: [secrets, configmaps], verbs: [get]}]`
	asTable     = "application/json;as=Table;g=meta.k8s.io;v=v1"
)

func inBase64(text string) string { return base64.StdEncoding.EncodeToString([]byte(text)) }

// plantValues leaves the marker out of the names, labels and keys, which redaction shows.
func plantValues(t *testing.T, p planted, namespace string) {
	collection := collectionOf("v1", namespace, p.resource)
	SharedCluster(t).Admin.RESTClient().Delete().AbsPath(collection, "o").Do(t.Context())
	Seed(t, collection, strings.ReplaceAll(fmt.Sprintf(
		"{apiVersion: v1, kind: %s, metadata: {name: o, labels: {k: shown}, annotations: {copy: MARKER}}, %s}",
		p.kind, p.content), "MARKER", marker))
}

// firstOfWatch returns what a watch has sent up to its object, and to a bookmark if it asks for one.
func firstOfWatch(t *testing.T, from io.Reader, until string) (seen string) {
	for buffer := make([]byte, 64<<10); !strings.Contains(seen, until); {
		n, err := from.Read(buffer)
		seen += string(buffer[:n])
		if err != nil && !strings.Contains(seen, until) {
			t.Fatalf("the watch ended with %v after %q", err, seen)
		}
	}
	return seen
}

func TestARedactedValueComesBackInNoForm(t *testing.T) {
	t.Parallel()
	g, a, namespace := SharedGateway(t), almighty(t), NewNamespace(t)
	g.Deny(t, a.Name, "namespaces: ["+namespace+"], "+redactBoth)
	c := g.As(t, a)
	for _, p := range []planted{
		{"v1", "Secret", "secrets", "stringData: {password: MARKER}", nil},
		{"v1", "ConfigMap", "configmaps", "data: {password: MARKER}, binaryData: {blob: " + inBase64(marker) + "}", nil},
	} {
		plantValues(t, p, namespace)
		collection := collectionOf("v1", namespace, p.resource)
		for _, accept := range []string{
			"*/*", runtime.ContentTypeProtobuf, runtime.ContentTypeYAML, asTable,
			"application/json;as=PartialObjectMetadataKIND;g=meta.k8s.io;v=v1",
			runtime.ContentTypeProtobuf + ";as=PartialObjectMetadataKIND;g=meta.k8s.io;v=v1",
		} {
			one, list := "Accept: "+strings.Replace(accept, "KIND", "", 1), "Accept: "+strings.Replace(accept, "KIND", "List", 1)
			const whole = "includeObject=Object&labelSelector=k%3Dshown"
			seen := []string{
				c.Get(collection+"/o?includeObject=Object", one).Is(t, 200).Body,
				c.Get(collection+"?"+whole, list, "Accept-Encoding: gzip").Is(t, 200).Body,
				c.Get(collection+"?includeObject=Metadata&limit=1", list).Is(t, 200).Body,
				c.Get("/api/v1/"+p.resource+"?fieldSelector=metadata.namespace%3D"+namespace+"&"+whole, list).Is(t, 200).Body,
			}
			if accept == runtime.ContentTypeYAML {
				c.Get(collection+"?watch=1", one).Is(t, 406)
			} else {
				for _, path := range []string{collection + "?watch=1&", strings.Replace(collection, "v1/", "v1/watch/", 1) + "?"} {
					watch := c.Open(path+whole, one)
					seen = append(seen, firstOfWatch(t, watch.Body, "values redacted"))
					watch.Body.Close()
				}
				socket := c.Dial()
				socket.Ask("GET "+collection+"?watch=1&"+whole, Upgrade(one, "Origin: https://"+c.Addr)...).Is(t, 101)
				seen = append(seen, firstOfWatch(t, socket.Reader, "values redacted"))
				socket.Close()
			}
			for _, text := range seen {
				Contains(t, text, "shown", "values redacted")
				Lacks(t, text, marker, inBase64(marker))
			}
		}
		c.Get(collection+"?includeObject=None", "Accept: "+asTable).Is(t, 200, `"cells":["o"`)
		c.Get(collection, "Accept: application/cbor").Is(t, 406)
		for _, probe := range p.probes(t, namespace) {
			if strings.Contains(probe.path, "watch=") {
				continue
			}
			got := c.Send(probe.method, probe.path, probe.body, probe.headers...)
			Check(t, got.Err)
			Lacks(t, fmt.Sprint(probe, got.Header, got.Body), marker, inBase64(marker))
			if (got.Code < 300 || got.Code == 406) && probe.method != "GET" && !strings.Contains(probe.path, "dryRun") {
				plantValues(t, p, namespace)
			}
		}
	}
}

func TestWorkingWithRedactedSecrets(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	w, other := newWorkplace(t, g), NewNamespace(t)
	dev, secret := w.asker, planted{"v1", "Secret", "secrets", "stringData: {password: MARKER}", nil}
	Bind(t, w.namespace, "edit", User(dev.Name))
	plantValues(t, secret, w.namespace)
	plantValues(t, secret, other)
	rule := g.Deny(t, dev.Name, "liftedByGrant: true, "+redactBoth)
	c := g.As(t, dev).AwaitRight(w.namespace)
	run := func(name string, env []string, args ...string) lab.Result {
		return Lab(t).Run(t.Context(), lab.Command{
			Name: name, Args: append([]string{"-n", w.namespace}, args...), Env: append(env, "KUBECONFIG="+dev.Kubeconfig),
		})
	}
	kubectl := func(args ...string) lab.Result { return run("kubectl", nil, args...) }

	described := kubectl("describe", "secret", "o")
	Contains(t, OK(t, described)+described.Stderr, "k=shown", "password:  21 bytes", rule)
	c.Get(collectionOf("v1", other, "secrets")).Is(t, 403)
	Contains(t, g.EventOf(t, c.Get(w.path("secrets")).Is(t, 200)).Annotations["gatehouse.auth/redacted"], rule)
	Contains(t, OK(t, dev.CLI(t, "why", "get", "secrets", "-n", w.namespace))+OK(t,
		g.Admin().CLI(t, "who-can", "get", "secrets", "-n", w.namespace)),
		"note     the deny rule", `ClusterRole/edit`, "redacts values")

	t.Run("no write damages it", func(t *testing.T) {
		exported := OK(t, kubectl("get", "secret", "o", "-o", "yaml"))
		for _, text := range []string{exported, strings.Replace(exported, "gatehouse.auth/values redacted", "kept", 1)} {
			file := WriteFile(t, "secret.yaml", []byte(text))
			for _, verb := range []string{"replace", "apply", "apply --force", "apply --server-side --force-conflicts"} {
				Fails(t, kubectl(append(strings.Fields(verb), "-f", file)...), "read with its values redacted")
			}
		}
		Fails(t, ClusterAdmin(t).Kubectl(t, "replace", "-f", WriteFile(t, "secret.yaml", []byte(exported))), "metadata.annotations")
		Fails(t, run("kubectl", []string{"KUBE_EDITOR=sed -i /annotations:/d;/values.redacted/d"}, "edit", "secret", "o"),
			"remove all annotations")
		OK(t, run("kubectl", []string{"KUBE_EDITOR=sed -i s/shown/edited/"}, "edit", "secret", "o"))
		OK(t, kubectl("apply", "-f", WriteFile(t, "own.yaml",
			[]byte("{apiVersion: v1, kind: Secret, metadata: {name: o}, stringData: {more: x}}"))))
		now := stored(t, w.path("secrets/o"))
		Contains(t, now, `"password":"`+inBase64(marker), `"more":"eA=="`, `"k":"edited"`, `"copy":"`+marker)
		Lacks(t, now, placeholder, inBase64(placeholder), "values redacted")
	})

	t.Run("Helm fails and takes no release for absent", func(t *testing.T) {
		Fails(t, run("helm", nil, "list"), "Helm needs the values")
		OK(t, kubectl("get", "secrets", "-l", "owner=helm"))
		a := almighty(t)
		g.Deny(t, a.Name, `effect: Redact, rules: [{apiGroups: [""], resources: [secrets], resourceNames: [o], verbs: [get]}]`)
		OK(t, Lab(t).With(t.Context(), a.Kubeconfig, "helm", "list", "-n", w.namespace))
	})

	t.Run("typed clients decode it", func(t *testing.T) {
		for _, accepted := range []string{runtime.ContentTypeProtobuf, ""} {
			config := dev.Config(t, "")
			config.AcceptContentTypes = accepted
			secrets := Must(kubernetes.NewForConfig(config))(t).CoreV1().Secrets(w.namespace)
			Equal(t, string(Must(secrets.List(t.Context(), metav1.ListOptions{}))(t).Items[0].Data["password"]), placeholder)
			watch := Must(secrets.Watch(t.Context(), metav1.ListOptions{
				SendInitialEvents: new(true), ResourceVersionMatch: metav1.ResourceVersionMatchNotOlderThan, AllowWatchBookmarks: true,
			}))(t)
			Equal(t, string(Receive(t, "the secret", watch.ResultChan()).Object.(*corev1.Secret).Data["password"]), placeholder)
			Equal(t, Receive(t, "the bookmark", watch.ResultChan()).Object.(*corev1.Secret).Annotations[metav1.InitialEventsAnnotationKey],
				"true")
			watch.Stop()
		}
	})

	t.Run("a grant lifts it and its end closes the watch", func(t *testing.T) {
		name := w.approve(t, w.ask(t, "edit", "--lasting"), "--lasting")
		Eventually(t, func() error { return c.Get(w.path("secrets/o")).Expect(200, inBase64(marker)) })
		open := LiveStreams{}
		open.Follow("watch", c.Stream(w.path("secrets?watch=1")).Body)
		time.Sleep(100 * time.Millisecond)
		open.AllOpen(t)
		OK(t, w.approver.CLI(t, "grant", "revoke", name))
		open.AllEnd(t)
	})

	t.Run("a list keeps the values that no rule covers", func(t *testing.T) {
		a := almighty(t)
		g.Deny(t, a.Name, "namespaces: ["+w.namespace+"], "+redactBoth)
		values := OK(t, a.Kubectl(t, "get", "secrets", "-A", "--field-selector=metadata.name=o",
			"-o", "jsonpath={range .items[*]}{.metadata.namespace}={.data.password} {end}"))
		Contains(t, values, w.namespace+"="+inBase64(placeholder), other+"="+inBase64(marker))
	})

	for spec, field := range map[string]string{
		`apiGroups: [""], resources: [pods], verbs: [get]`:       "spec.rules[0].resources",
		`apiGroups: ["*"], resources: [secrets], verbs: [get]`:   "spec.rules[0].apiGroups",
		`apiGroups: [""], resources: [secrets], verbs: [delete]`: "spec.rules[0].verbs",
	} {
		Fails(t, g.Admin().OwnFile(t, DenyManifest("bad", "subjects: [{kind: User, name: a}], effect: Redact, rules: [{"+spec+"}]"),
			"create"), field)
	}
}
