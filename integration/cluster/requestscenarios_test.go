package cluster

import (
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/tools/cache"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func requestScenarios() []scenario {
	const protobuf = "application/vnd.kubernetes.protobuf"
	return []scenario{
		{"kubectl writes and reads", func(r trial) string {
			file := WriteFile(r, "map.yaml", []byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {k: één}}"))
			return r.script("create -f "+file+" --dry-run=server", "apply --server-side -f "+file,
				"create -f "+file, "diff --server-side -f "+file,
				"label configmap a x=y", `patch configmap a --type=json -p [{"op":"add","path":"/data/n","value":"2"}]`,
				"create configmap b", "get configmaps --chunk-size=1 --show-labels", "get configmap a -o jsonpath={.data}",
				"wait --for=jsonpath={.data.n}=2 configmap/a", "delete configmaps --all", "get configmap a")
		}, []string{"serverside-applied", "AlreadyExists", `{"k":"één","n":"2"}`, "condition met", "NotFound"}},

		{"kubectl discovers", func(r trial) string {
			cache := " --cache-dir " + r.TempDir()
			seen := r.script("version", "api-resources"+cache, "explain deployment.spec.replicas"+cache, "auth can-i delete nodes")
			// Other tests add custom resources meanwhile, in groups with a serial number. Those can also widen the columns.
			seen = regexp.MustCompile(`(?m)^.*-\d+\.example\.com/.*\n`).ReplaceAllString(seen, "")
			return regexp.MustCompile(` +`).ReplaceAllString(seen, " ")
		}, []string{"Server Version", "echo.example.com/v1", "FIELD: replicas", "yes"}},

		{"JSON, YAML, protobuf and Table pass untouched", func(r trial) (seen string) {
			for _, accept := range []string{
				"application/json", "application/yaml", protobuf,
				"application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1", "text/unknown",
			} {
				seen += r.http("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/cluster-admin", "", "Accept: "+accept).Digest()
			}
			return seen + r.http("HEAD", "/version", "").Digest() +
				r.http("GET", "/apis/rbac.authorization.k8s.io/v1/clusterroles/cluster-admin",
					"", "Accept: application/json;as=Table;g=meta.k8s.io;v=v1").Digest()
		}, []string{"Content-Type:[" + protobuf + "]", "Content-Type:[application/yaml]", "406"}},

		{"gzip passes untouched", func(r trial) string {
			big := strings.Repeat("compressible ", 70_000)
			r.http("POST", ConfigMaps("NS"), fmt.Sprintf(`{"metadata":{"name":"big"},"data":{"k":%q}}`, big)).Is(r, 201)
			zipped, plain := r.http("GET", ConfigMaps("NS")+"/big", "", "Accept-Encoding: gzip"), r.http("GET", ConfigMaps("NS")+"/big", "")
			r.http("DELETE", ConfigMaps("NS")+"/big", "").Is(r, 200)
			unzipped := Must(io.ReadAll(Must(gzip.NewReader(strings.NewReader(zipped.Body)))(r)))(r)
			return fmt.Sprint(zipped.Header["Content-Encoding"], plain.Header["Content-Encoding"],
				string(unzipped) == plain.Body, len(zipped.Body) < len(big)/10)
		}, []string{"[gzip] [] true true"}},

		{"conditional requests and redirects", func(r trial) string {
			first := r.http("GET", "/openapi/v3/apis/batch/v1", "")
			return first.Digest() + r.http("GET", "/openapi/v3/apis/batch/v1", "", "If-None-Match: "+first.Header.Get("Etag")).Digest() +
				r.http("GET", "/openapi/v3/apis/batch/v1", "", "Range: bytes=5-9").
					Digest() + r.http("GET", "/openapi/v3/apis/batch/v1?hash=stale", "").Digest()
		}, []string{"200 ", "304 ", "206 "}},

		{"a deprecated resource", func(r trial) string {
			return r.script("get endpoints -o name")
		}, []string{"Warning: v1 Endpoints is deprecated"}},

		{"warnings and errors", func(r trial) string {
			return r.script("create -f "+WriteFile(r, "bad.yaml",
				[]byte("{apiVersion: v1, kind: ConfigMap, metadata: {name: w}, odd: 1}"))+" --validate=warn --dry-run=server") +
				r.http("POST", ConfigMaps("NS"), strings.Repeat(" ", 3<<20+1)).Body + r.http("GET", ConfigMaps("NS")+"?limit=x", "").Body
		}, []string{`Warning: unknown field "odd"`, "RequestEntityTooLarge", "BadRequest"}},

		{"an aggregated API", func(r trial) string {
			return r.script("get echoes one -o yaml --cache-dir "+r.TempDir()) +
				r.http("GET", "/apis/echo.example.com/v1/echoes/one", "", "X-Custom: kept").Body
		}, []string{"Warning: from the aggregated server", "- parity-", `"custom":["kept"]`}},

		{"kubectl --as", func(r trial) string {
			const show = "auth whoami -o jsonpath={.status.userInfo['username','uid','groups']}{.status.userInfo.extra.example\\.com/team} "
			return r.script(show+"--as bob", show+"--as bob --as-group a --as-group system:masters",
				show+"--as system:serviceaccount:n:robot", show+"--as system:serviceaccount:n:robot --as-group system:authenticated",
				"get secrets --as bob", "get secrets --as system:anonymous") +
				fmt.Sprint(Decode[authenticationv1.SelfSubjectReview](r, r.http("POST",
					"/apis/authentication.k8s.io/v1/selfsubjectreviews", "{}",
					"Impersonate-User: bob",
					"Impersonate-Extra-Example.com%2F%54eam_1: x y").Body).Status.UserInfo.Extra["example.com/Team_1"])
		}, []string{
			`bob ["a","system:masters","system:authenticated"]`, `"system:serviceaccounts:n"`,
			`robot ["system:authenticated"]`, `User "bob" cannot list`, "[x y]",
		}},

		{"kubectl --as-uid", func(r trial) string {
			return r.script("auth whoami -o jsonpath={.status.userInfo['username','uid']} --as bob --as-uid 7")
		}, []string{"bob 7"}},

		{"a service account's token", func(r trial) string {
			token := strings.TrimSpace(OK(r, ClusterAdmin(r).Kubectl(r, "-n", r.namespace, "create",
				"token", "default", "--bound-object-kind=Pod", "--bound-object-name=p")))
			me := whoami(r, r.with(r, &clientcmdapi.AuthInfo{Token: token}))
			return fmt.Sprint(me.Username, me.Groups, me.Extra["authentication.kubernetes.io/pod-name"])
		}, []string{"system:serviceaccount:NS:default", "[p]"}},

		{"a client-go informer", informerScenario, []string{"[add before add during update during delete during]"}},
		{"helm", helmScenario, []string{"STATUS: deployed", "second", "Rollback was a success", "uninstalled"}},
		{
			"kube-controller-manager", controllerScenario,
			[]string{"2 pods", "system:serviceaccount:kube-system:replicaset-controller", "0 pods"},
		},
	}
}

// client-go's informers begin with a streaming list.
func informerScenario(r trial) string {
	ctx, cancel := context.WithCancel(r.Context())
	defer cancel()
	client := r.Clientset(r)
	secrets, seen, events := client.CoreV1().Secrets(r.namespace), []string{}, make(chan string, 10)
	note := func(verb string) func(any) {
		return func(object any) {
			named, _ := object.(metav1.Object)
			events <- verb + " " + named.GetName()
		}
	}
	step := func(_ *corev1.Secret, err error) {
		Check(r, err)
		seen = append(seen, Receive(r, "the informer's event", events))
	}
	secret := &corev1.Secret{ObjectMeta: metav1.ObjectMeta{Name: "before"}}
	Must(secrets.Create(ctx, secret, metav1.CreateOptions{}))(r)
	factory := informers.NewSharedInformerFactoryWithOptions(client, 0, informers.WithNamespace(r.namespace))
	Must(factory.Core().V1().Secrets().Informer().AddEventHandler(cache.ResourceEventHandlerFuncs{
		AddFunc: note("add"), DeleteFunc: note("delete"), UpdateFunc: func(_, object any) { note("update")(object) },
	}))(r)
	factory.Start(ctx.Done())
	step(nil, nil)
	secret.Name = "during"
	step(secrets.Create(ctx, secret, metav1.CreateOptions{}))
	secret.StringData = map[string]string{"k": "v"}
	step(secrets.Update(ctx, secret, metav1.UpdateOptions{}))
	step(nil, secrets.Delete(ctx, secret.Name, metav1.DeleteOptions{}))
	return fmt.Sprint(seen)
}

func helmScenario(r trial) string { return helmScenarioWith(r) }

func helmScenarioWith(r trial, env ...string) (seen string) {
	chart := filepath.Dir(WriteFile(r, "Chart.yaml", []byte("{apiVersion: v2, name: chart, version: 1.0.0}")))
	Check(r, os.Mkdir(filepath.Join(chart, "templates"), 0o700))
	Check(r, os.WriteFile(filepath.Join(chart, "templates", "map.yaml"),
		[]byte("apiVersion: v1\nkind: ConfigMap\nmetadata: {name: released}\ndata: {k: {{ .Values.k }} }\n"), 0o600))
	// The time, and what helm may log when it cancels its own watch. A watch that a server cuts has another cause.
	incidental := regexp.MustCompile(`(?m)^(LAST DEPLOYED|I\d+ .*unable to decode an event from the watch stream: context canceled).*\n`)
	for _, line := range []string{
		"install r CHART --set k=first --wait", "upgrade r CHART --set k=second --wait", "rollback r 1", "uninstall r --wait",
	} {
		seen += incidental.ReplaceAllString(r.run("helm", nil, env, strings.Fields(strings.Replace(line, "CHART", chart, 1))...), "")
		seen += r.script("get configmap released -o jsonpath={.data.k}")
	}
	return seen
}

// The manager comes with its certificate, and each controller with its own token.
func controllerScenario(r trial) string {
	credential := Must(SharedCluster(r).CA.Client("system:kube-controller-manager"))(r).User()
	if r.joined != nil {
		// The gateway takes no certificates of a joined cluster's CA.
		OK(r, ClusterAdmin(r).Kubectl(r, "create", "clusterrolebinding", r.namespace,
			"--clusterrole=system:kube-controller-manager", "--serviceaccount="+r.namespace+":default"))
		token := OK(r, ClusterAdmin(r).Kubectl(r, "-n", r.namespace, "create", "token", "default"))
		credential = &clientcmdapi.AuthInfo{Token: strings.TrimSpace(token)}
	}
	manager := Must(Lab(r).StartControllers(SharedCluster(r), r.with(r, credential).Kubeconfig,
		"--use-service-account-credentials", "--controllers=deployment,replicaset,garbagecollector"))(r)
	defer manager.Kill()
	pods := func(want int) string {
		Check(r, manager.Await(r.Context(), func() error {
			list := Must(SharedCluster(r).Admin.CoreV1().Pods(r.namespace).
				List(r.Context(), metav1.ListOptions{LabelSelector: "app=web"}))(r)
			if len(list.Items) != want {
				return fmt.Errorf("%d pods, want %d", len(list.Items), want)
			}
			return nil
		}))
		return fmt.Sprintln(want, "pods")
	}
	seen := r.script("create deployment web --image=none --replicas=2") + pods(2)
	log := func() string { return ReadFile(r, SharedCluster(r).AuditLog) }
	if r.context != "" {
		log = func() string { return r.gateway(r).AuditLog(r) }
	}
	creator := FindEvent(r, log, "/namespaces/"+r.namespace+`/pods"`, `"verb":"create"`, "replicaset-controller")
	return seen + creator.User.Username + r.script("delete deployment web") + pods(0)
}
