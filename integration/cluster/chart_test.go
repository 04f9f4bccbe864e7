package cluster

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestTheChartRunsOneReplicaOnAVolume(t *testing.T) {
	t.Parallel()
	r, addr := NewChartRelease(t), Must(Lab(t).FreeAddr())(t)
	// The account's folder is spelled out only so that it moves with the other mounts.
	values := `
clusters: [{name: default, inCluster: true, serviceAccountDir: /var/run/secrets/kubernetes.io/serviceaccount}]
adminGroups: ["007"]
auditorGroups: ["no"]
shutdown: {delaySeconds: 0}
`
	notes := r.Install(values)
	Fails(t, r.Kubectl("get", "pdb", "gatehouse"), "NotFound")
	Equal(t, r.Deployment().Spec.Strategy.Type, "Recreate")

	// The namespace does refuse: this would pass at any lower level.
	lax := r.Deployment().Spec.Template
	lax.Spec.Containers[0].SecurityContext.Capabilities = nil
	_, err := r.Admit(lax)
	Contains(t, fmt.Sprint(err), `violates PodSecurity "restricted`)

	pod := r.Pod(addr)
	g := pod.Start()
	admin := pod.FirstAdmin(notes)
	auditor := DoesItsMainJob(t, Lab(t), admin, "no")
	Eventually(t, func() error { return admin.CLI(t, "doctor").Err() })
	Eventually(t, func() error { return auditor.CLI(t, "user", "list").Err() })
	Fails(t, auditor.CLI(t, "user", "add", "bob"), "forbidden")
	operator := g.NewAccount(t, "operator", "007")
	Eventually(t, func() error { return operator.CLI(t, "user", "add", "bob").Err() })
	Check(t, g.Stop())
	events := ReadFile(t, filepath.Join(pod.Root, "stdout"))
	Contains(t, events, auditor.Name)
	for line := range strings.Lines(events) {
		Equal(t, Decode[metav1.TypeMeta](t, line).APIVersion, "audit.k8s.io/v1")
	}

	// The volume outlives the release, and with it the CA, the users and their tokens.
	OK(t, r.Helm("uninstall"))
	Equal(t, OK(t, r.Kubectl("get", "pvc", "gatehouse", "-o", "jsonpath={.metadata.deletionTimestamp}")), "")
	r.Install(values)
	r.Pod(addr).Start()
	Contains(t, OK(t, auditor.CLI(t, "user", "list")), "bob")
}

func TestTheChartRunsReplicasOnAnExternalEtcd(t *testing.T) {
	t.Parallel()
	r, addr := NewChartRelease(t), Must(Lab(t).FreeAddr())(t)
	issuer := Must(lab.NewAuthority())(t)
	serving := Must(issuer.Server())(t)
	r.Secret("tls", "tls.crt="+WriteFile(t, "crt", serving.Cert), "tls.key="+WriteFile(t, "key", serving.Key),
		"issuer="+WriteFile(t, "ca", issuer.Pair.Cert))
	r.Secret("cluster.example.com", "kubeconfig="+Enrolled(t))
	values := r.ShareEtcd() + fmt.Sprintf(`
replicas: 2
externalURL: https://%s
tls: {existingSecret: tls, caKey: issuer}
clusters: [{name: production, kubeconfigSecret: {name: cluster.example.com}}]
service: {type: NodePort, externalTrafficPolicy: Local}
shutdown: {delaySeconds: 1}
`, addr)
	notes := r.Install(values)
	// With a cluster to look at, and without.
	Equal(t, strings.Fields(OK(t, r.Helm("get", "manifest"))),
		strings.Fields(OK(t, GatewayChart.Helm(t, values, "template", "-n", r.Namespace, "gatehouse"))))
	Lacks(t, OK(t, r.Helm("get", "manifest")), "PersistentVolumeClaim", "ClusterRole")

	template := r.Deployment().Spec.Template
	selects := map[string]map[string]string{
		"service": Must(SharedCluster(t).Admin.CoreV1().Services(r.Namespace).
			Get(t.Context(), "gatehouse", metav1.GetOptions{}))(t).Spec.Selector,
		"budget": Must(SharedCluster(t).Admin.PolicyV1().PodDisruptionBudgets(r.Namespace).
			Get(t.Context(), "gatehouse", metav1.GetOptions{}))(t).Spec.Selector.MatchLabels,
		"hosts": template.Spec.TopologySpreadConstraints[0].LabelSelector.MatchLabels,
		"zones": template.Spec.TopologySpreadConstraints[1].LabelSelector.MatchLabels,
	}
	Equal(t, selects, map[string]map[string]string{
		"service": template.Labels, "budget": template.Labels, "hosts": template.Labels, "zones": template.Labels,
	})
	// With an enrolled kubeconfig the pod gets no token.
	for _, volume := range Must(r.Admit(template))(t).Spec.Volumes {
		Equal(t, volume.Projected, (*corev1.ProjectedVolumeSource)(nil))
	}

	first, second := r.Pod(addr), r.Pod("")
	first.Start()
	other := second.Start()
	// One replica's administrator counts on the other, and so does a token.
	admin := second.FirstAdmin(notes)
	Equal(t, admin.Config(t, "").CAData, issuer.Pair.Cert)
	alice := DoesItsMainJob(t, Lab(t), admin)
	Contains(t, OK(t, alice.Kubectl(t, "--server", other.URL(), "auth", "whoami")), alice.Name)
}

func TestTheChartBacksUpAndRestoresItsVolume(t *testing.T) {
	t.Parallel()
	r, addr := NewChartRelease(t), Must(Lab(t).FreeAddr())(t)
	// Nothing answers at that URL.
	values := "externalURL: https://" + Must(Lab(t).FreeAddr())(t) + "\n"
	r.Install(values)
	p := r.Pod(addr)
	g := p.Start()
	AddUser(g.As(t, g.Admin()), "saved").Is(t, 201)
	inPod := func(stdin string, args ...string) lab.Result {
		args[len(args)-1] = strings.Replace(args[len(args)-1], "=", "="+p.Root, 1)
		return Lab(t).Run(t.Context(), lab.Command{Name: "gatehouse", Args: args, Dir: p.Root, Stdin: strings.NewReader(stdin)})
	}
	backup := OK(t, inPod("", "backup", "-", "--config=/etc/gatehouse/config/gatehouse.yaml"))
	AddUser(g.As(t, g.Admin()), "later").Is(t, 201)
	Check(t, g.Stop())

	values += "maintenance: {args: [restore, '-']}\n"
	Fails(t, GatewayChart.Helm(t, values, "template"), "needs replicas: 0")
	rendered := OK(t, GatewayChart.Helm(t, values+"replicas: 0", "template", "gatehouse",
		"-n", r.Namespace, "--show-only", "templates/maintenance.yaml"))
	pod := Decode[corev1.Pod](t, OK(t, r.Kubectl("create", "--dry-run=server",
		"-o", "json", "-f", WriteFile(t, "pod.yaml", []byte(rendered)))))
	gateway, container := Must(r.Admit(r.Deployment().Spec.Template))(t).Spec, pod.Spec.Containers[0]
	Equal(t, pod.Spec.Volumes, gateway.Volumes)
	Equal(t, container.VolumeMounts, gateway.Containers[0].VolumeMounts)
	Equal(t, []bool{container.Stdin, container.StdinOnce, container.LivenessProbe == nil, len(pod.Labels) == 0},
		[]bool{true, true, true, true})
	OK(t, inPod(backup, container.Args...))
	g = r.Pod(addr).Start()
	Lacks(t, g.As(t, g.Admin()).Get(UsersPath).Is(t, 200, "saved").Body, "later")
}
