package cluster

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

// manifestsOf decodes the objects of a rendered chart whose kind begins so.
func manifestsOf[T any](t testing.TB, rendered, kind string) (objects []T) {
	t.Helper()
	for document := range strings.SplitSeq(rendered, "\n---\n") {
		if strings.Contains(document, "\nkind: "+kind) {
			var object T
			Check(t, json.Unmarshal(Must(yaml.YAMLToJSONStrict([]byte(document)))(t), &object))
			objects = append(objects, object)
		}
	}
	return objects
}

// accessObject is a role or a binding.
type accessObject struct {
	metav1.ObjectMeta `json:"metadata"`
	Rules             []rbacv1.PolicyRule `json:"rules"`
	RoleRef           rbacv1.RoleRef      `json:"roleRef"`
}

// boundRules maps each component and place to the rules that are bound there.
func boundRules(objects []accessObject) map[string][]rbacv1.PolicyRule {
	bound := map[string][]rbacv1.PolicyRule{}
	for _, binding := range objects {
		for _, role := range objects {
			if role.Rules != nil && role.Name == binding.RoleRef.Name {
				bound[role.Name[strings.LastIndex(role.Name, ":")+1:]+" in "+cmp.Or(binding.Namespace, "the cluster")] = role.Rules
			}
		}
	}
	return bound
}

// Enrolling takes its roles from the components' declarations in the code.
func TestTheChartGrantsWhatEnrollingWould(t *testing.T) {
	t.Parallel()
	const narrow = `rules: [{apiGroups: [""], resources: [users], verbs: [get, impersonate]}]`
	other := "{name: other, kubeconfig: " + Enrolled(t) + "}"
	for name, c := range map[string]struct{ cluster, others, config string }{
		"by default": {},
		"with the least": {
			cluster: fmt.Sprintf("grants: {enabled: false}, projects: {enabled: false}, tokenReview: {enabled: false}, "+
				"authorization: {modes: [RBAC]}, components: [{name: forwarder, %s}], "+
				"handoff: requestHeader, frontProxy: {certFile: %s, keyFile: %s}", narrow,
				SharedCluster(t).FrontProxyCert, SharedCluster(t).FrontProxyKey),
			config: "admission: {hooks: []}",
		},
		"with declarations": {
			cluster: fmt.Sprintf("components: [%s, {name: admission, %s}, {name: catalog, kubeconfig: %s}]",
				fmt.Sprintf(deployer, "default, kube-public"), narrow, SharedCluster(t).AdminKubeconfig),
			others: other, config: "defaultCluster: default, admission: {hooks: [NamespaceLifecycle]}",
		},
		"beside the default cluster": {
			cluster: "projects: {enabled: true}, authorization: {modes: [RBAC, Upstream]}", others: other, config: "defaultCluster: other",
		},
	} {
		t.Run(name, func(t *testing.T) {
			e := newEnrollment(t, fmt.Sprintf("{clusters: [{name: default, %s}, %s], %s}", c.cluster, c.others, c.config))
			OK(t, e.run("--cluster", "default"))
			made := OK(t, ClusterAdmin(t).Kubectl(t, "get", "clusterroles,clusterrolebindings,rolebindings",
				"-A", "-l", "gatehouse.auth/enrollment="+e.namespace, "-o", "json"))
			want := boundRules(Decode[struct{ Items []accessObject }](t, made).Items)
			Contains(t, fmt.Sprint(want), "policy-cache in the cluster")

			rendered := OK(t, GatewayChart.Helm(t, fmt.Sprintf("{clusters: [{name: default, inCluster: true, %s}, %s], config: {%s}}",
				c.cluster, c.others, c.config), "template"))
			Equal(t, boundRules(append(manifestsOf[accessObject](t, rendered, "ClusterRole"),
				manifestsOf[accessObject](t, rendered, "Role")...)), want)
		})
	}
}

func TestTheChartRollsPodsOnlyForWhatTakesARestart(t *testing.T) {
	t.Parallel()
	podOf := func(values string) corev1.PodTemplateSpec {
		return manifestsOf[appsv1.Deployment](t, OK(t, GatewayChart.Helm(t, values, "template")), "Deployment")[0].Spec.Template
	}
	const one = "clusters: [{name: a, kubeconfigSecret: {name: all, key: a}}]\n"
	before := podOf(one)
	Equal(t, podOf(`
clusters: [{name: a, kubeconfigSecret: {name: all, key: a}}, {name: b, kubeconfigSecret: {name: all, key: b}}]
config: {defaultCluster: b, services: [{name: s, url: "https://s.example.com"}], login: {maxAge: 1h}, grants: {maxDuration: 1h}}`), before)
	for _, change := range []string{"adminGroups: [a]", "config: {authentication: {anonymous: {enabled: false}}}"} {
		if after := podOf(one + change); fmt.Sprint(after.Annotations) == fmt.Sprint(before.Annotations) {
			t.Errorf("%s would restart no pod", change)
		}
	}
	Equal(t, *before.Spec.TerminationGracePeriodSeconds, 40)
	Equal(t, *podOf("shutdown: {timeoutSeconds: 300}").Spec.TerminationGracePeriodSeconds, 315)
}

func TestTheChartServesTheConsoleOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	Lacks(t, OK(t, GatewayChart.Helm(t, "", "template")), "8444")
	rendered := OK(t, GatewayChart.Helm(t, "console: {externalURL: 'https://console.example.com', port: 444}", "template"))
	port := manifestsOf[corev1.Service](t, rendered, "Service\n")[0].Spec.Ports[1]
	target := manifestsOf[appsv1.Deployment](t, rendered, "Deployment")[0].Spec.Template.Spec.Containers[0].Ports[2]
	Equal(t, fmt.Sprint(port.Port, " ", port.TargetPort.StrVal), "444 "+target.Name)
	config := manifestsOf[corev1.ConfigMap](t, rendered, "ConfigMap")[0].Data["gatehouse.yaml"]
	Contains(t, config, fmt.Sprint("listen: :", target.ContainerPort), "externalURL: https://console.example.com")
	OK(t, Account{}.CLI(t, "config", "check", WriteFile(t, "gatehouse.yaml", []byte(config))))
}

func TestTheChartKeepsAHistoryOnlyWhenAsked(t *testing.T) {
	t.Parallel()
	Lacks(t, OK(t, GatewayChart.Helm(t, "", "template")), "history")
	rendered := OK(t, GatewayChart.Helm(t, "{history: {enabled: true, postgres: {existingSecret: db}}, config: {history: {retention: 1d}}}",
		"template"))
	Contains(t, manifestsOf[corev1.ConfigMap](t, rendered, "ConfigMap")[0].Data["gatehouse.yaml"],
		"history:\n  enabled: true\n  postgres:\n    urlFile: /etc/gatehouse/postgres/url\n  retention: 1d\n")
	Contains(t, rendered, `secretName: "db"`, `mountPath: "/etc/gatehouse/postgres"`)
}

func TestTheChartKeepsValuesAsText(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ name, text string }{{"007", "no"}, {"true", "a: b # {{ fail \"run\" }}\n---\n\"é' $HOME\n"}} {
		rendered := OK(t, GatewayChart.Helm(t, fmt.Sprintf(`
fullnameOverride: "null"
adminGroups: [%[2]q]
podAnnotations: {text: %[2]q}
extraEnv: [{name: TEXT, value: %[2]q}]
priorityClassName: %[1]q
serviceAccount: {name: %[1]q}
persistence: {existingClaim: %[1]q}
ca: {existingSecret: %[1]q}
clusters: [{name: %[1]q, inCluster: true, components: [{name: %[1]q, namespaces: [%[1]q], rules: [{verbs: [get]}]}]}]
config: {authentication: {tokenParam: %[2]q}, limits: {headerBytes: 2097152}}
`, c.name, c.text), "template", "-n", c.name, c.name))

		workload := manifestsOf[appsv1.Deployment](t, rendered, "Deployment")[0]
		pod, binding := workload.Spec.Template, manifestsOf[rbacv1.RoleBinding](t, rendered, "RoleBinding")[0]
		var config struct {
			Authorization  struct{ AdminGroups []string }
			Authentication struct{ TokenParam string }
			Limits         struct{ HeaderBytes int }
			Clusters       []struct{ Name string }
		}
		Check(t, json.Unmarshal(Must(yaml.YAMLToJSON([]byte(manifestsOf[corev1.ConfigMap](t, rendered,
			"ConfigMap")[0].Data["gatehouse.yaml"])))(t), &config))
		for _, got := range []string{
			config.Authorization.AdminGroups[0], config.Authentication.TokenParam,
			pod.Annotations["text"], pod.Spec.Containers[0].Env[0].Value,
		} {
			Equal(t, got, c.text)
		}
		for _, got := range []string{
			workload.Namespace, pod.Labels["app.kubernetes.io/instance"], pod.Spec.PriorityClassName,
			pod.Spec.ServiceAccountName, config.Clusters[0].Name,
			pod.Spec.Volumes[0].PersistentVolumeClaim.ClaimName, pod.Spec.Volumes[3].Secret.SecretName,
			binding.Namespace, binding.Subjects[0].Name,
		} {
			Equal(t, got, c.name)
		}
		Equal(t, workload.Name, "null")
		Equal(t, config.Limits.HeaderBytes, 2097152)
	}
}

func TestTheChartRefusesImpossibleValues(t *testing.T) {
	t.Parallel()
	const etcd = "etcd: {endpoints: [https://etcd.example.com:2379]}"
	// One run reports all faults of the schema, or else all of the others.
	for values, faults := range map[string][]string{
		"{replicas: 2, image: {tag: ''}}": {
			"replicas: more than one needs etcd.endpoints", "ca.existingSecret: is needed", "image: set",
		},
		"{persistence: {existingClaim: c}, history: {enabled: true}, " + etcd + "}": {
			"history.postgres.existingSecret: is needed",
			"ca.existingSecret: is needed", "etcd: endpoints and existingSecret go together", "persistence.existingClaim: has no use",
		},
		"{tls: {existingSecret: s}, serviceAccount: {create: false}, podLabels: {app.kubernetes.io/name: x}}": {
			"externalURL: is needed", "serviceAccount.name: is needed", "podLabels: app.kubernetes.io/name",
		},
		"{tls: {caKey: k}, clusters: [{name: a}, {name: a, inCluster: true, kubeconfigSecret: {name: s}}]}": {
			"tls.caKey: needs", "clusters[0]: needs exactly one", "clusters[1]: needs exactly one", "clusters[1].name: another",
		},
		"config: {defaultCluster: absent, listen: ':1', storage: {etcd: {}}, authorization: {adminGroups: [a]}}": {
			`"absent" is not among the clusters`, "config.listen: the chart sets it",
			"config.storage.etcd: the chart sets it; use etcd", "use adminGroups",
		},
		"{replicaCount: 2, adminGroups: [007], image: {tag: 1.10}, etcd: {endpoints: ['http://etcd.example.com:2379']}}": {
			"schema", "replicaCount", "adminGroups", "tag", "endpoints",
		},
	} {
		Fails(t, GatewayChart.Helm(t, values, "template"), faults...)
	}
	Fails(t, GatewayChart.Helm(t, "", "template", "1st"), "fullnameOverride: is needed")
	OK(t, GatewayChart.Helm(t, "", "lint", "--strict"))
}
