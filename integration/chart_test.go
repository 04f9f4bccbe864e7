package integration

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheChartRunsOneReplicaOnAVolume(t *testing.T) {
	t.Parallel()
	r, addr := newChartRelease(t), must(theLab.FreeAddr())(t)
	// The account's folder is spelled out only so that it moves with the other mounts.
	values := `
clusters: [{name: default, inCluster: true, serviceAccountDir: /var/run/secrets/kubernetes.io/serviceaccount}]
adminGroups: ["007"]
auditorGroups: ["no"]
shutdown: {delaySeconds: 0}
`
	notes := r.install(values)
	fails(t, r.kubectl("get", "pdb", "gatehouse"), "NotFound")
	equal(t, r.deployment().Spec.Strategy.Type, "Recreate")

	// The namespace does refuse: this would pass at any lower level.
	lax := r.deployment().Spec.Template
	lax.Spec.Containers[0].SecurityContext.Capabilities = nil
	_, err := r.admit(lax)
	contains(t, fmt.Sprint(err), `violates PodSecurity "restricted`)

	pod := r.pod(addr)
	g := pod.start()
	admin := pod.firstAdmin(notes)
	auditor := doesItsMainJob(t, theLab, admin, "no")
	eventually(t, func() error { return admin.cli(t, "doctor").Err() })
	eventually(t, func() error { return auditor.cli(t, "user", "list").Err() })
	fails(t, auditor.cli(t, "user", "add", "bob"), "forbidden")
	operator := g.newAccount(t, "operator", "007")
	eventually(t, func() error { return operator.cli(t, "user", "add", "bob").Err() })
	check(t, g.Stop())
	events := readFile(t, filepath.Join(pod.root, "stdout"))
	contains(t, events, auditor.name)
	for line := range strings.Lines(events) {
		equal(t, decode[metav1.TypeMeta](t, line).APIVersion, "audit.k8s.io/v1")
	}

	// The volume outlives the release, and with it the CA, the users and their tokens.
	ok(t, r.helm("uninstall"))
	equal(t, ok(t, r.kubectl("get", "pvc", "gatehouse", "-o", "jsonpath={.metadata.deletionTimestamp}")), "")
	r.install(values)
	r.pod(addr).start()
	contains(t, ok(t, auditor.cli(t, "user", "list")), "bob")
}

func TestTheChartRunsReplicasOnAnExternalEtcd(t *testing.T) {
	t.Parallel()
	r, addr := newChartRelease(t), must(theLab.FreeAddr())(t)
	issuer := must(lab.NewAuthority())(t)
	serving := must(issuer.Server())(t)
	r.secret("tls", "tls.crt="+writeFile(t, "crt", serving.Cert), "tls.key="+writeFile(t, "key", serving.Key), "issuer="+writeFile(t, "ca", issuer.Pair.Cert))
	r.secret("cluster.example.com", "kubeconfig="+enrolled)
	values := r.shareEtcd() + fmt.Sprintf(`
replicas: 2
externalURL: https://%s
tls: {existingSecret: tls, caKey: issuer}
clusters: [{name: production, kubeconfigSecret: {name: cluster.example.com}}]
service: {type: NodePort, externalTrafficPolicy: Local}
shutdown: {delaySeconds: 1}
`, addr)
	notes := r.install(values)
	// With a cluster to look at, and without.
	equal(t, strings.Fields(ok(t, r.helm("get", "manifest"))), strings.Fields(ok(t, helmChart(t, values, "template", "-n", r.namespace, "gatehouse"))))
	lacks(t, ok(t, r.helm("get", "manifest")), "PersistentVolumeClaim", "ClusterRole")

	template := r.deployment().Spec.Template
	selects := map[string]map[string]string{
		"service": must(theCluster.Admin.CoreV1().Services(r.namespace).Get(t.Context(), "gatehouse", metav1.GetOptions{}))(t).Spec.Selector,
		"budget":  must(theCluster.Admin.PolicyV1().PodDisruptionBudgets(r.namespace).Get(t.Context(), "gatehouse", metav1.GetOptions{}))(t).Spec.Selector.MatchLabels,
		"hosts":   template.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels,
		"zones":   template.Spec.TopologySpreadConstraints[1].LabelSelector.MatchLabels,
	}
	equal(t, selects, map[string]map[string]string{"service": template.Labels, "budget": template.Labels, "hosts": template.Labels, "zones": template.Labels})
	// With an enrolled kubeconfig the pod gets no token.
	for _, volume := range must(r.admit(template))(t).Spec.Volumes {
		equal(t, volume.Projected, (*corev1.ProjectedVolumeSource)(nil))
	}

	first, second := r.pod(addr), r.pod("")
	first.start()
	other := second.start()
	// One replica's administrator counts on the other, and so does a token.
	admin := second.firstAdmin(notes)
	equal(t, admin.config(t, "").CAData, issuer.Pair.Cert)
	alice := doesItsMainJob(t, theLab, admin)
	contains(t, ok(t, alice.kubectl(t, "--server", other.URL(), "auth", "whoami")), alice.name)
}

func TestTheChartBacksUpAndRestoresItsVolume(t *testing.T) {
	t.Parallel()
	r, addr := newChartRelease(t), must(theLab.FreeAddr())(t)
	// Nothing answers at that URL.
	values := "externalURL: https://" + must(theLab.FreeAddr())(t) + "\n"
	r.install(values)
	p := r.pod(addr)
	g := p.start()
	addUser(g.as(t, g.admin()), "saved").is(t, 201)
	inPod := func(stdin string, args ...string) lab.Result {
		args[len(args)-1] = strings.Replace(args[len(args)-1], "=", "="+p.root, 1)
		return theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Args: args, Dir: p.root, Stdin: strings.NewReader(stdin)})
	}
	backup := ok(t, inPod("", "backup", "-", "--config=/etc/gatehouse/config/gatehouse.yaml"))
	addUser(g.as(t, g.admin()), "later").is(t, 201)
	check(t, g.Stop())

	values += "maintenance: {args: [restore, '-']}\n"
	fails(t, helmChart(t, values, "template"), "needs replicas: 0")
	rendered := ok(t, helmChart(t, values+"replicas: 0", "template", "gatehouse", "-n", r.namespace, "--show-only", "templates/maintenance.yaml"))
	pod := decode[corev1.Pod](t, ok(t, r.kubectl("create", "--dry-run=server", "-o", "json", "-f", writeFile(t, "pod.yaml", []byte(rendered)))))
	gateway, container := must(r.admit(r.deployment().Spec.Template))(t).Spec, pod.Spec.Containers[0]
	equal(t, pod.Spec.Volumes, gateway.Volumes)
	equal(t, container.VolumeMounts, gateway.Containers[0].VolumeMounts)
	equal(t, []bool{container.Stdin, container.StdinOnce, container.LivenessProbe == nil, len(pod.Labels) == 0}, []bool{true, true, true, true})
	ok(t, inPod(backup, container.Args...))
	g = r.pod(addr).start()
	lacks(t, g.as(t, g.admin()).get(usersPath).is(t, 200, "saved").body, "later")
}
