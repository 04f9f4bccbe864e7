package integration

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// This file installs the chart, and plays the kubelet for its pods, since the lab has no container runtime.

// helmChart runs a helm command on the chart, with an image and further values.
func helmChart(t testing.TB, values string, args ...string) lab.Result {
	t.Helper()
	return theLab.With(t.Context(), theCluster.AdminKubeconfig, "helm", append(args, filepath.Join(theLab.Root, "deploy/helm/gatehouse"),
		"-f", writeFile(t, "image.yaml", []byte("image: {repository: example.com/gatehouse, tag: v1}")),
		"-f", writeFile(t, "values.yaml", []byte(values)))...)
}

// chartRelease is one called gatehouse, in a restricted namespace of its own.
type chartRelease struct {
	t         *testing.T
	namespace string
	claims    map[string]string
}

func newChartRelease(t *testing.T) *chartRelease {
	t.Helper()
	const security = "pod-security.kubernetes.io/"
	namespace := must(theCluster.Admin.CoreV1().Namespaces().Create(t.Context(), &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: unique("chart"), Labels: map[string]string{security + "enforce": "restricted", security + "warn": "restricted"},
	}}, metav1.CreateOptions{}))(t)
	return &chartRelease{t, namespace.Name, map[string]string{}}
}

func (r *chartRelease) kubectl(args ...string) lab.Result {
	return clusterAdmin().kubectl(r.t, append([]string{"-n", r.namespace}, args...)...)
}

func (r *chartRelease) helm(args ...string) lab.Result {
	return theLab.With(r.t.Context(), theCluster.AdminKubeconfig, "helm", append(args, "gatehouse", "-n", r.namespace)...)
}

// secret takes files as KEY=PATH.
func (r *chartRelease) secret(name string, files ...string) {
	r.t.Helper()
	ok(r.t, r.kubectl("create", "secret", "generic", name, "--from-file", strings.Join(files, ",")))
}

// shareEtcd makes the Secrets for an external store as the manual does, and returns the values that name them.
func (r *chartRelease) shareEtcd() string {
	r.t.Helper()
	declaration := writeFile(r.t, "pki.yaml", []byte("authorities: [{name: ca}]"))
	ok(r.t, account{}.cli(r.t, "pki", "apply", "-f", declaration))
	r.secret("ca", filepath.Join(filepath.Dir(declaration), "pki"))
	r.secret("etcd", "ca.crt="+theEtcd.CAFile, "tls.crt="+theEtcd.CertFile, "tls.key="+theEtcd.KeyFile)
	return fmt.Sprintf("ca: {existingSecret: ca}\netcd: {endpoints: [%s], existingSecret: etcd}\nconfig: {storage: {prefix: /%s}}\n", theEtcd.URL(), r.namespace)
}

// install returns the notes.
func (r *chartRelease) install(values string) string {
	r.t.Helper()
	result := helmChart(r.t, values, "upgrade", "--install", "-n", r.namespace, "gatehouse")
	lacks(r.t, result.Stderr, "PodSecurity", "unknown field")
	return ok(r.t, result)
}

func (r *chartRelease) deployment() *appsv1.Deployment {
	r.t.Helper()
	return must(theCluster.Admin.AppsV1().Deployments(r.namespace).Get(r.t.Context(), "gatehouse", metav1.GetOptions{}))(r.t)
}

// admit creates a pod from a template, since pod security only warns of a workload. As a dry
// run it passes all admission, and leaves nothing for another test's scheduler.
func (r *chartRelease) admit(template corev1.PodTemplateSpec) (*corev1.Pod, error) {
	template.Name = "gatehouse"
	return theCluster.Admin.CoreV1().Pods(r.namespace).Create(r.t.Context(), &corev1.Pod{ObjectMeta: template.ObjectMeta, Spec: template.Spec},
		metav1.CreateOptions{DryRun: []string{metav1.DryRunAll}})
}

// chartPod is an admitted pod with its volumes as folders.
type chartPod struct {
	t *testing.T
	corev1.Container
	security *corev1.PodSecurityContext
	// volumes are by name, and addrs by the name of the port that each stands in for.
	volumes, addrs map[string]string
	// root is the container's, once it has been started.
	root string
}

// pod moves the configuration's listeners to loopback.
func (r *chartRelease) pod(httpsAddr string) *chartPod {
	t := r.t
	t.Helper()
	spec := must(r.admit(r.deployment().Spec.Template))(t).Spec
	p := &chartPod{t: t, Container: spec.Containers[0], security: spec.SecurityContext, volumes: map[string]string{}, addrs: map[string]string{"https": httpsAddr}}
	for _, volume := range spec.Volumes {
		p.volumes[volume.Name] = r.provide(volume.VolumeSource, spec.ServiceAccountName)
	}
	for _, port := range p.Ports {
		p.addrs[port.Name] = cmp.Or(p.addrs[port.Name], must(theLab.FreeAddr())(t))
		p.rewriteConfig(strings.NewReplacer(fmt.Sprintf(": :%d\n", port.ContainerPort), ": "+p.addrs[port.Name]+"\n"))
	}
	contains(t, readFile(t, p.configFile()), "\nlisten: "+p.addrs["https"], "\nopsListen: "+p.addrs["ops"])
	host, port, _ := net.SplitHostPort(theCluster.Addr)
	p.Env = append(p.Env, corev1.EnvVar{Name: "KUBERNETES_SERVICE_HOST", Value: host}, corev1.EnvVar{Name: "KUBERNETES_SERVICE_PORT", Value: port})
	return p
}

func (r *chartRelease) provide(volume corev1.VolumeSource, serviceAccount string) string {
	t, core := r.t, theCluster.Admin.CoreV1()
	t.Helper()
	dir, files := must(theLab.NewDir("volume"))(t), map[string][]byte{}
	switch {
	case volume.PersistentVolumeClaim != nil:
		name := volume.PersistentVolumeClaim.ClaimName
		ok(t, r.kubectl("get", "pvc", name))
		r.claims[name] = cmp.Or(r.claims[name], dir)
		return r.claims[name]
	case volume.Secret != nil:
		files = must(core.Secrets(r.namespace).Get(t.Context(), volume.Secret.SecretName, metav1.GetOptions{}))(t).Data
	case volume.ConfigMap != nil:
		for name, text := range must(core.ConfigMaps(r.namespace).Get(t.Context(), volume.ConfigMap.Name, metav1.GetOptions{}))(t).Data {
			files[name] = []byte(text)
		}
	case volume.Projected != nil: // Admission adds it to a pod that mounts its account's token.
		files["token"], files["ca.crt"] = []byte(strings.TrimSpace(ok(t, r.kubectl("create", "token", serviceAccount)))), theCluster.CA.Pair.Cert
	case volume.EmptyDir == nil:
		t.Fatalf("cannot provide %v", volume)
	}
	for name, content := range files {
		check(t, os.WriteFile(filepath.Join(dir, name), content, 0o640))
	}
	return dir
}

func (p *chartPod) configFile() string { return filepath.Join(p.volumes["config"], "gatehouse.yaml") }

func (p *chartPod) rewriteConfig(replacer *strings.Replacer) {
	check(p.t, os.WriteFile(p.configFile(), []byte(replacer.Replace(readFile(p.t, p.configFile()))), 0o640))
}

// start runs the container's command in a folder that stands in for its root, with a link for
// each mount. Stdout goes to a file of that name there.
func (p *chartPod) start() *gateway {
	t := p.t
	t.Helper()
	p.root = must(theLab.NewDir("pod"))(t)
	var moves []string
	for _, mount := range p.VolumeMounts {
		check(t, os.MkdirAll(filepath.Dir(p.root+mount.MountPath), 0o700))
		check(t, os.Symlink(p.volumes[mount.Name], p.root+mount.MountPath))
		moves = append(moves, ": "+mount.MountPath, ": "+p.root+mount.MountPath, "="+mount.MountPath, "="+p.root+mount.MountPath)
	}
	relocate := strings.NewReplacer(moves...)
	p.rewriteConfig(relocate)
	args := []string{"-c", `exec env "$@" > stdout`, "sh"}
	for _, variable := range p.Env {
		args = append(args, variable.Name+"="+variable.Value)
	}
	args = append(args, theLab.Programs["gatehouse"])
	for _, arg := range p.Args {
		args = append(args, relocate.Replace(arg))
	}
	g := &gateway{Gateway: &lab.Gateway{Process: must(theLab.Start(p.root, "sh", args...))(t), Addr: p.addrs["https"], Dir: p.root}}
	t.Cleanup(func() { check(t, g.stop()) })
	p.awaitProbes(g.Process)
	return g
}

func (p *chartPod) awaitProbes(process *lab.Process) {
	p.t.Helper()
	client := &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	for _, probe := range []*corev1.Probe{p.StartupProbe, p.LivenessProbe, p.ReadinessProbe} {
		request := must(http.NewRequestWithContext(p.t.Context(), "GET", "http://"+p.addrs[probe.HTTPGet.Port.StrVal]+probe.HTTPGet.Path, nil))(p.t)
		check(p.t, process.Await(p.t.Context(), func() error { return read(client.Do(request)).expect(200) }))
	}
}

// firstAdmin runs in the started pod what the chart's notes say.
func (p *chartPod) firstAdmin(notes string) account {
	p.t.Helper()
	result := theLab.Run(p.t.Context(), lab.Command{Name: "gatehouse", Args: firstAdminArgs(p.t, notes), Dir: p.root})
	return account{kubeconfig: writeFile(p.t, "admin.kubeconfig", []byte(ok(p.t, result)))}
}

func firstAdminArgs(t testing.TB, notes string) []string {
	t.Helper()
	const exec = " exec deploy/gatehouse -- gatehouse "
	contains(t, notes, exec)
	_, command, _ := strings.Cut(notes, exec)
	command, _, _ = strings.Cut(command, ">")
	return strings.Fields(command)
}

// doesItsMainJob adds a user with a lab's programs, sees kubectl allowed and refused, and returns that user.
func doesItsMainJob(t *testing.T, l *lab.Lab, admin account, groups ...string) account {
	t.Helper()
	name, namespace := unique("alice"), newNamespace(t)
	add := []string{"user", "add", name}
	for _, group := range groups {
		add = append(add, "--group", group)
	}
	ok(t, l.With(t.Context(), admin.kubeconfig, "gatehouse", add...))
	issued := ok(t, l.With(t.Context(), admin.kubeconfig, "gatehouse", "token", "create", "--user", name, "-o", "kubeconfig"))
	alice := account{name: name, kubeconfig: writeFile(t, "kubeconfig", []byte(issued))}
	// The API server may take a moment to see the gateway's own bindings.
	eventually(t, func() error {
		return admin.kubectl(t, "-n", namespace, "create", "rolebinding", "view", "--clusterrole", "view", "--user", name).Err()
	})
	eventually(t, func() error { return alice.kubectl(t, "-n", namespace, "get", "pods").Err() })
	fails(t, alice.kubectl(t, "-n", namespace, "get", "secrets"), "Forbidden", name)
	return alice
}
