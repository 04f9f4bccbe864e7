package harness

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// This file installs the chart, and plays the kubelet for its pods, since the lab has no container runtime.

// Chart is a folder in deploy/helm, and the name of its Deployment.
type Chart string

const (
	GatewayChart   Chart = "gatehouse"
	ConnectorChart Chart = "gatehouse-connector"
)

// Helm runs a command on the chart, with an image and further values.
func (c Chart) Helm(t testing.TB, values string, args ...string) lab.Result {
	t.Helper()
	return Lab(t).With(t.Context(), SharedCluster(t).AdminKubeconfig, "helm",
		append(args, filepath.Join(Lab(t).Root, "deploy/helm", string(c)),
			"-f", WriteFile(t, "image.yaml", []byte("image: {repository: example.com/gatehouse, tag: v1}")),
			"-f", WriteFile(t, "values.yaml", []byte(values)))...)
}

// ChartRelease is one called gatehouse, in a restricted namespace of its own.
type ChartRelease struct {
	t         *testing.T
	Chart     Chart
	Namespace string
	claims    map[string]string
}

func NewChartRelease(t *testing.T) *ChartRelease {
	t.Helper()
	const security = "pod-security.kubernetes.io/"
	namespace := Must(SharedCluster(t).Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: Unique("chart"), Labels: map[string]string{security + "enforce": "restricted", security + "warn": "restricted"},
	}}, metav1.CreateOptions{}))(t)
	return &ChartRelease{t, GatewayChart, namespace.Name, map[string]string{}}
}

func (r *ChartRelease) Kubectl(args ...string) lab.Result {
	return ClusterAdmin(r.t).Kubectl(r.t, append([]string{"-n", r.Namespace}, args...)...)
}

func (r *ChartRelease) Helm(args ...string) lab.Result {
	return Lab(r.t).With(r.t.Context(), SharedCluster(r.t).AdminKubeconfig, "helm", append(args, "gatehouse", "-n", r.Namespace)...)
}

// Secret takes files as KEY=PATH.
func (r *ChartRelease) Secret(name string, files ...string) {
	r.t.Helper()
	OK(r.t, r.Kubectl("create", "secret", "generic", name, "--from-file", strings.Join(files, ",")))
}

// ShareEtcd makes the Secrets for an external store as the manual does, and returns the values that name them.
func (r *ChartRelease) ShareEtcd() string {
	r.t.Helper()
	declaration := WriteFile(r.t, "pki.yaml", []byte("authorities: [{name: ca}]"))
	OK(r.t, Account{}.CLI(r.t, "pki", "apply", "-f", declaration))
	r.Secret("ca", filepath.Join(filepath.Dir(declaration), "pki"))
	r.Secret("etcd", "ca.crt="+SharedEtcd(r.t).CAFile, "tls.crt="+SharedEtcd(r.t).CertFile, "tls.key="+SharedEtcd(r.t).KeyFile)
	return fmt.Sprintf("ca: {existingSecret: ca}\netcd: {endpoints: [%s], existingSecret: etcd}\nconfig: {storage: {prefix: /%s}}\n",
		SharedEtcd(r.t).URL(), r.Namespace)
}

// Install returns the notes.
func (r *ChartRelease) Install(values string) string {
	r.t.Helper()
	result := r.Chart.Helm(r.t, values, "upgrade", "--install", "-n", r.Namespace, "gatehouse")
	Lacks(r.t, result.Stderr, "PodSecurity", "unknown field")
	return OK(r.t, result)
}

func (r *ChartRelease) Deployment() *appsv1.Deployment {
	r.t.Helper()
	return Must(SharedCluster(r.t).Admin.AppsV1().Deployments(r.Namespace).Get(r.t.Context(), string(r.Chart), metav1.GetOptions{}))(r.t)
}

// Admit creates a pod from a template, since pod security only warns of a workload. As a dry
// run it passes all admission, and leaves nothing for another test's scheduler.
func (r *ChartRelease) Admit(template corev1.PodTemplateSpec) (*corev1.Pod, error) {
	template.Name = "gatehouse"
	return SharedCluster(r.t).Admin.CoreV1().Pods(r.Namespace).
		Create(r.t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec},
			metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// ChartPod is an admitted pod with its volumes as folders.
type ChartPod struct {
	t *testing.T
	corev1.Container
	Security *corev1.PodSecurityContext
	// Volumes are by name, and addrs by the name of the port that each stands in for.
	Volumes, addrs map[string]string
	// Root is the container's, once it has been started.
	Root string
}

// Pod moves the configuration's listeners to loopback.
func (r *ChartRelease) Pod(httpsAddr string) *ChartPod {
	r.t.Helper()
	p := r.pod()
	p.addrs["https"] = httpsAddr
	for _, port := range p.Ports {
		p.addrs[port.Name] = cmp.Or(p.addrs[port.Name], Must(Lab(r.t).FreeAddr())(r.t))
		p.rewriteConfig(strings.NewReplacer(fmt.Sprintf(": :%d\n", port.ContainerPort), ": "+p.addrs[port.Name]+"\n"))
	}
	Contains(r.t, ReadFile(r.t, p.configFile()), "\nlisten: "+p.addrs["https"], "\nopsListen: "+p.addrs["ops"])
	return p
}

// ConnectorPod moves the probes' listener to loopback, and the account's folder to where Start links it.
func (r *ChartRelease) ConnectorPod() *ChartPod {
	r.t.Helper()
	p := r.pod()
	p.addrs["ops"] = Must(Lab(r.t).FreeAddr())(r.t)
	p.Args[slices.Index(p.Args, fmt.Sprint("--ops-listen=:", p.Ports[0].ContainerPort))] = "--ops-listen=" + p.addrs["ops"]
	p.Args = append(p.Args, "--service-account-dir=/var/run/secrets/kubernetes.io/serviceaccount")
	return p
}

func (r *ChartRelease) pod() *ChartPod {
	spec := Must(r.Admit(r.Deployment().Spec.Template))(r.t).Spec
	p := &ChartPod{t: r.t, Container: spec.Containers[0], Security: spec.SecurityContext, Volumes: map[string]string{},
		addrs: map[string]string{}}
	for _, volume := range spec.Volumes {
		p.Volumes[volume.Name] = r.provide(volume.VolumeSource, spec.ServiceAccountName)
	}
	host, port, _ := net.SplitHostPort(SharedCluster(r.t).Addr)
	p.Env = append(p.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: host},
		corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: port})
	return p
}

func (r *ChartRelease) provide(volume corev1.VolumeSource, serviceAccount string) string {
	t, core := r.t, SharedCluster(r.t).Admin.CoreV1()
	t.Helper()
	dir, files := Must(Lab(t).NewDir("volume"))(t), map[string][]byte{}
	switch {
	case volume.PersistentVolumeClaim != nil:
		name := volume.PersistentVolumeClaim.ClaimName
		OK(t, r.Kubectl("get", "pvc", name))
		r.claims[name] = cmp.Or(r.claims[name], dir)
		return r.claims[name]
	case volume.Secret != nil:
		secret, err := core.Secrets(r.Namespace).Get(t.Context(), volume.Secret.SecretName, metav1.GetOptions{})
		if optional := volume.Secret.Optional; !apierrors.IsNotFound(err) || optional == nil || !*optional {
			files = Must(secret, err)(t).Data
		}
	case volume.ConfigMap != nil:
		for name, text := range Must(core.ConfigMaps(r.Namespace).Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{}))(t).Data {
			files[name] = []byte(text)
		}
	case volume.Projected != nil: // Admission adds it to a pod that mounts its account's token.
		files["token"], files["ca.crt"] = []byte(strings.TrimSpace(OK(t, r.Kubectl("create", "token", serviceAccount)))),
			SharedCluster(t).CA.Pair.Cert
	case volume.EmptyDir == nil:
		t.Fatalf("cannot provide %v", volume)
	}
	for name, content := range files {
		Check(t, os.WriteFile(filepath.Join(dir, name), content, 0o640))
	}
	return dir
}

func (p *ChartPod) configFile() string { return filepath.Join(p.Volumes["config"], "gatehouse.yaml") }

func (p *ChartPod) rewriteConfig(replacer *strings.Replacer) {
	Check(p.t, os.WriteFile(p.configFile(), []byte(replacer.Replace(ReadFile(p.t, p.configFile()))), 0o640))
}

// Start runs the container's command in a folder that stands in for its root, with a link for
// each mount. Stdout goes to a file of that name there.
func (p *ChartPod) Start() *Gateway {
	t := p.t
	t.Helper()
	p.Root = Must(Lab(t).NewDir("pod"))(t)
	var moves []string
	for _, mount := range p.VolumeMounts {
		Check(t, os.MkdirAll(filepath.Dir(p.Root+mount.MountPath), 0o700))
		Check(t, os.Symlink(p.Volumes[mount.Name], p.Root+mount.MountPath))
		moves = append(moves, ": "+mount.MountPath, ": "+p.Root+mount.MountPath, "="+mount.MountPath, "="+p.Root+mount.MountPath)
	}
	relocate := strings.NewReplacer(moves...)
	if p.Volumes["config"] != "" {
		p.rewriteConfig(relocate)
	}
	args := []string{"-c", `exec env "$@" > stdout`, "sh"}
	for _, variable := range p.Env {
		args = append(args, variable.Name+"="+variable.Value)
	}
	args = append(args, Program(t, "gatehouse"))
	for _, arg := range p.Args {
		args = append(args, relocate.Replace(arg))
	}
	g := &Gateway{Gateway: &lab.Gateway{Process: Must(Lab(t).Start(p.Root, "sh", args...))(t), Addr: p.addrs["https"], Dir: p.Root}}
	t.Cleanup(func() { Check(t, g.StopCleanly()) })
	p.AwaitProbes(g.Process)
	return g
}

func (p *ChartPod) AwaitProbes(process *lab.Process) {
	p.t.Helper()
	client := &http.Client{Timeout: Patience, Transport: &http.Transport{DisableKeepAlives: true}}
	for _, probe := range []*corev1.Probe{p.StartupProbe, p.LivenessProbe, p.ReadinessProbe} {
		if probe == nil {
			continue
		}
		request := Must(http.NewRequestWithContext(p.t.Context(), "GET",
			"http://"+p.addrs[probe.HTTPGet.Port.StrVal]+probe.HTTPGet.Path, nil))(p.t)
		Check(p.t, process.Await(p.t.Context(), func() error { return ReadReply(client.Do(request)).Expect(200) }))
	}
}

// FirstAdmin runs in the started pod what the chart's notes say.
func (p *ChartPod) FirstAdmin(notes string) Account {
	p.t.Helper()
	result := Lab(p.t).Run(p.t.Context(), lab.Command{Name: "gatehouse", Args: FirstAdminArgs(p.t, notes), Dir: p.Root})
	return Account{Kubeconfig: WriteFile(p.t, "admin.kubeconfig", []byte(OK(p.t, result)))}
}

func FirstAdminArgs(t testing.TB, notes string) []string {
	t.Helper()
	const exec = " exec deploy/gatehouse -- gatehouse "
	Contains(t, notes, exec)
	_, command, _ := strings.Cut(notes, exec)
	command, _, _ = strings.Cut(command, ">")
	return strings.Fields(command)
}

// DoesItsMainJob adds a user with a lab's programs, sees kubectl allowed and refused, and returns that user.
func DoesItsMainJob(t *testing.T, l *lab.Lab, admin Account, groups ...string) Account {
	t.Helper()
	name, namespace := Unique("alice"), NewNamespace(t)
	add := []string{"user", "add", name}
	for _, group := range groups {
		add = append(add, "--group", group)
	}
	OK(t, l.With(t.Context(), admin.Kubeconfig, "gatehouse", add...))
	issued := OK(t, l.With(t.Context(), admin.Kubeconfig, "gatehouse", "token", "create", "--user", name, "-o", "kubeconfig"))
	alice := Account{Name: name, Kubeconfig: WriteFile(t, "kubeconfig", []byte(issued))}
	// The API server may take a moment to see the gateway's own bindings.
	Eventually(t, func() error {
		return admin.Kubectl(t, "-n", namespace, "create", "rolebinding", "view", "--clusterrole", "view", "--user", name).Err()
	})
	Eventually(t, func() error { return alice.Kubectl(t, "-n", namespace, "get", "pods").Err() })
	Fails(t, alice.Kubectl(t, "-n", namespace, "get", "secrets"), "Forbidden", name)
	return alice
}
