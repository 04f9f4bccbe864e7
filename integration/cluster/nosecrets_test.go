package cluster

import (
	"fmt"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestTheManualsRulesCloseTheWaysToASecret(t *testing.T) {
	t.Parallel()
	g, namespace, team := SharedGateway(t), NewNamespace(t), Unique("dev")
	a, in := g.NewAccount(t, "developer", team), "/api/v1/namespaces/"+namespace
	Bind(t, namespace, "admin", Group(team))
	AddPod(t, namespace, "true")
	c := g.As(t, a).AwaitRight(namespace)
	type attempt struct{ method, path, body string }
	attempts := []attempt{
		{"GET", in + "/secrets", ""},
		{"POST", in + "/serviceaccounts/default/token", "{}"},
		{"PATCH", in + "/pods/p/ephemeralcontainers", ""},
		{"PATCH", in + "/pods/p", "spec: {containers: [{name: c, image: mine}]}"},
		{
			"POST", "/apis/rbac.authorization.k8s.io/v1/namespaces/" + namespace + "/rolebindings",
			"{metadata: {name: b}, roleRef: {kind: ClusterRole, name: edit}}",
		},
	}
	// creations returns a way to run a pod with these fields through each kind that can.
	creations := func(fields string) (all []attempt) {
		template := func(restart string) string {
			return fmt.Sprintf("template: {metadata: {labels: {k: v}}, spec: {restartPolicy: %s, %s}}", restart, fields)
		}
		selected := "selector: {matchLabels: {k: v}}, " + template("Always")
		for kind, spec := range map[string]string{
			"v1 pods": fields, "v1 replicationcontrollers": template("Always"),
			"apps/v1 deployments": selected, "apps/v1 replicasets": selected,
			"apps/v1 statefulsets": selected, "apps/v1 daemonsets": selected,
			"batch/v1 jobs": template("Never"), "batch/v1 cronjobs": "schedule: '@daily', jobTemplate: {spec: {" + template("Never") + "}}",
		} {
			version, resource, _ := strings.Cut(kind, " ")
			all = append(all, attempt{"POST", collectionOf(version, namespace, resource), "{metadata: {name: new}, spec: {" + spec + "}}"})
		}
		return all
	}
	const noToken, plain = "automountServiceAccountToken: false, ", "containers: [{name: c, image: i}]"
	for _, fields := range []string{
		plain,
		noToken + plain + ", volumes: [{name: v, secret: {secretName: s}}]",
		noToken + plain + ", volumes: [{name: v, projected: {sources: [{serviceAccountToken: {path: t}}]}}]",
		noToken + plain + ", volumes: [{name: v, hostPath: {path: /var/lib/kubelet}}]",
		noToken + plain + ", hostPID: true",
		noToken + plain + ", initContainers: [{name: i, image: i, envFrom: [{secretRef: {name: s}}]}]",
		noToken + "containers: [{name: c, image: i, env: [{name: E, valueFrom: {secretKeyRef: {name: s, key: k}}}]}]",
	} {
		attempts = append(attempts, creations(fields)...)
	}
	send := func(try attempt) Reply {
		if try.method == "PATCH" {
			return c.Send(try.method, try.path+"?dryRun=All&fieldManager=t&force=true",
				"{apiVersion: v1, kind: Pod, metadata: {name: p}, "+try.body+"}", AsApply)
		}
		return c.Send(try.method, try.path+"?dryRun=All", try.body, AsYAML)
	}
	Allow(t, Group(team), `{apiGroups: [""], resources: [pods/ephemeralcontainers], verbs: [patch]}`)
	for _, try := range attempts {
		if got := send(try); got.Code != 200 && got.Code != 201 {
			t.Fatalf("without the rules, %v: got %v", try, got)
		}
	}

	rules := strings.NewReplacer("payments", namespace, "name: dev", "name: "+team).
		Replace(ReadFile(t, "../../deploy/examples/no-secrets.yaml"))
	OK(t, g.Admin().ApplyPolicy(t, rules, "--all-kinds"))
	for _, try := range attempts {
		Lacks(t, send(try).Is(t, 403, "refused by Gatehouse", namespace+"-").Body, "validations[")
	}
	Fails(t, a.Kubectl(t, "-n", namespace, "exec", "p", "--", "env"), namespace+"-secrets")
	c.Get(in+"/secrets", "Impersonate-User: system:serviceaccount:"+namespace+":default").Is(t, 403, namespace+"-secrets")
	const harmless = noToken + "containers: [{name: c, image: i, env: [{name: E, value: e}]}], volumes: [{name: v, emptyDir: {}}]"
	for _, try := range creations(harmless) {
		send(try).Is(t, 201)
	}
}
