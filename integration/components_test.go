package integration

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"
	"k8s.io/client-go/util/keyutil"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
)

// enrollment is a test's own, in a namespace and a folder of its own.
type enrollment struct {
	t              *testing.T
	dir, namespace string
}

func newEnrollment(t *testing.T, config string) *enrollment {
	t.Helper()
	e := &enrollment{t, must(theLab.NewDir("gateway"))(t), unique("enrolled")}
	if config != "" {
		check(t, os.WriteFile(e.config(), []byte(config), 0o640))
	}
	return e
}

func (e *enrollment) config() string { return filepath.Join(e.dir, "gatehouse.yaml") }
func (e *enrollment) kubeconfig() string {
	return filepath.Join(e.dir, "default.components.kubeconfig")
}

func (e *enrollment) run(args ...string) lab.Result {
	return clusterAdmin().cli(e.t, append([]string{"cluster", "enroll", "--config", e.config(), "-n", e.namespace}, args...)...)
}

func (e *enrollment) start() *gateway { return startGatewayIn(e.t, e.dir, "", "--config", e.config()) }

func (e *enrollment) objects() string {
	return ok(e.t, clusterAdmin().kubectl(e.t, "get", "sa,roles,rolebindings,clusterroles,clusterrolebindings", "-A", "-l", "gatehouse.auth/enrollment="+e.namespace,
		"-o", `jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name} {.metadata.resourceVersion}{"\n"}{end}`))
}

// narrow takes a rule from a component's role.
func (e *enrollment) narrow(component string, rule int) {
	ok(e.t, clusterAdmin().kubectl(e.t, "patch", "clusterrole", "gatehouse:"+e.namespace+":"+component, "--type", "json", "-p", fmt.Sprintf(`[{"op":"remove","path":"/rules/%d"}]`, rule)))
}

const deployer = `{name: deployer, namespaces: [%s], rules: [{apiGroups: [apps], resources: [deployments], verbs: [list, create]}]}`

func TestEachComponentIsRefusedOutsideItsRules(t *testing.T) {
	t.Parallel()
	apps := newNamespace(t)
	e := newEnrollment(t, "clusters: [{components: ["+fmt.Sprintf(deployer, apps)+"]}]")
	ok(t, e.run())
	tokens := func(account string) string {
		return "/api/v1/namespaces/" + e.namespace + "/serviceaccounts/" + account + "/token"
	}
	// Each request, and the components that may make it.
	requests := []struct {
		method, path, body, as string
		allowed                []string
	}{
		{"GET", "/api", "", "someone", []string{"forwarder"}},
		{"GET", "/apis/rbac.authorization.k8s.io/v1/rolebindings?limit=1", "", "", []string{"policy-cache"}},
		{"GET", "/api/v1/namespaces?limit=1", "", "", []string{"project-cache", "namespace-lifecycle"}},
		{"GET", "/api/v1/namespaces/default", "", "", []string{"admission", "grants", "namespace-lifecycle"}},
		{"GET", "/api/v1/namespaces/default/secrets/any", "", "", []string{"admission"}},
		{"POST", "/apis/authentication.k8s.io/v1/tokenreviews", `{"spec":{"token":"t"}}`, "", []string{"token-reviewer"}},
		{"POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews", `{"spec":{"user":"u","nonResourceAttributes":{"path":"/"}}}`, "", []string{"access-reviewer"}},
		{"GET", "/apis/apps/v1/namespaces/" + apps + "/deployments", "", "", []string{"deployer"}},
		{"GET", "/apis/apps/v1/namespaces/default/deployments", "", "", nil},
		{"GET", "/api/v1/nodes/absent/proxy/", "", "", []string{"admission"}}, // RBAC cannot keep subresources out of "*".
		{"GET", "/api/v1/secrets", "", "", nil},
		{"POST", configMaps("default") + "?dryRun=All", `{"metadata":{"name":"m"}}`, "", nil},
		{"POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles?dryRun=All", `{"metadata":{"name":"r"}}`, "", nil},
		{"DELETE", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/absent", "", "", []string{"grants"}},
		{"DELETE", "/api/v1/namespaces/absent", "", "", nil},
		{"POST", tokens("default"), "{}", "", nil},
		{"POST", "/api/v1/namespaces/gatehouse/serviceaccounts/gatehouse-forwarder/token", "{}", "", nil},
	}
	names := []string{"access-reviewer", "admission", "catalog", "deployer", "forwarder", "grants", "namespace-lifecycle", "policy-cache", "project-cache", "token-reviewer"}
	for _, name := range names {
		requests = append(requests, requests[0])
		last := &requests[len(requests)-1]
		last.method, last.path, last.body, last.as, last.allowed = "POST", tokens("gatehouse-"+name), "{}", "", []string{name}
	}
	equal(t, strings.ReplaceAll(fmt.Sprint(slices.Sorted(maps.Keys(must(clientcmd.LoadFromFile(e.kubeconfig()))(t).Contexts))), "gatehouse:", ""), fmt.Sprint(names))
	for _, name := range names {
		client := must(kubernetes.NewForConfig(must(lab.RESTConfig(e.kubeconfig(), "gatehouse:"+name))(t)))(t).RESTClient()
		for _, r := range requests {
			eventually(t, func() error {
				request := client.Verb(r.method).RequestURI(r.path).SetHeader("Content-Type", "application/json").Body([]byte(r.body))
				if r.as != "" {
					request.SetHeader("Impersonate-User", r.as)
				}
				err := request.Do(t.Context()).Error()
				if may := slices.Contains(r.allowed, name); may && err != nil && !apierrors.IsNotFound(err) || !may && !apierrors.IsForbidden(err) {
					return fmt.Errorf("%s: %s %s: got %w; it may: %t", name, r.method, r.path, err, may)
				}
				return nil
			})
		}
	}
}

func TestTheClusterSeesEachPartUnderItsOwnAccount(t *testing.T) {
	t.Parallel()
	lacks(t, theGateway.Log(), "need attention")
	a, namespace := almighty(t), newNamespace(t)
	theGateway.admissionPolicy(t, "namespaces: [%s], %s, %s", namespace, rulesFor("", "configmaps", "DELETE"), validating("true"))
	theGateway.as(t, a).send("DELETE", configMaps(namespace)+"/m", "").is(t, 404)
	theGateway.withToken(t, serviceAccountToken(t, namespace, "s")).get("/api").is(t, 200)
	theGateway.as(t, a).get(configMaps(namespace)).is(t, 200)
	log := func() string { return readFile(t, theCluster.AuditLog) }
	for name, did := range map[string]string{
		"policy-cache": "/rolebindings", "project-cache": "/namespaces", "namespace-lifecycle": "/namespaces", "catalog": "/apis",
		"token-reviewer": "/tokenreviews", "admission": configMaps(namespace) + "/m",
	} {
		findEvent(t, log, `"username":"system:serviceaccount:gatehouse:gatehouse-`+name+`"`, `"userAgent":"gatehouse/`+name+`"`, did)
	}
	findEvent(t, log, `"username":"system:serviceaccount:gatehouse:gatehouse-forwarder"`, `"impersonatedUser":{"username":"`+a.name+`"`)
}

func TestEnrollingCanBeTriedRepeatedAndUndone(t *testing.T) {
	t.Parallel()
	apps := newNamespace(t)
	written := "\ufeff# Ours.\r\nrequestTimeout: 30s # Short.\r\nclusters:\r\n- components:\r\n  - " + fmt.Sprintf(deployer, apps) + "\r\n"
	e := newEnrollment(t, written)
	planned := ok(t, e.run("--dry-run"))
	contains(t, planned, "create Namespace "+e.namespace, "create ServiceAccount "+e.namespace+"/gatehouse-forwarder", "impersonate on users, groups, serviceaccounts", "write "+e.config())
	equal(t, e.objects(), "")
	equal(t, readFile(t, e.config()), written)
	equal(t, len(must(os.ReadDir(e.dir))(t)), 1)

	equal(t, ok(t, e.run()), planned)
	contains(t, readFile(t, e.config()), "# Ours.\r\nrequestTimeout: 30s # Short.\r\n", "  kubeconfig: default.components.kubeconfig\r\n")
	equal(t, must(os.Stat(e.config()))(t).Mode().Perm(), 0o640)
	equal(t, must(os.Stat(e.kubeconfig()))(t).Mode().Perm(), 0o600)
	lacks(t, readFile(t, e.kubeconfig()), "client-key", "client-certificate")
	state := func() string { return e.objects() + readFile(t, e.config()) + readFile(t, e.kubeconfig()) }
	before := state()
	again := e.run()
	equal(t, ok(t, again)+again.Stderr, "Nothing to change.\n")
	equal(t, state(), before)

	// It mends what has drifted, and takes away what is no longer declared.
	e.narrow("forwarder", 1)
	check(t, os.WriteFile(e.config(), []byte("{\n\t\"clusters\": [{\"name\": \"default\", \"tokenReview\": {\"enabled\": false}}]\n}"), 0o600))
	contains(t, ok(t, e.run()), "update ClusterRole gatehouse:"+e.namespace+":forwarder", "delete RoleBinding "+apps+"/", "delete ServiceAccount "+e.namespace+"/gatehouse-token-reviewer")
	lacks(t, state(), "deployer", "token-reviewer")
	contains(t, readFile(t, e.config()), `"kubeconfig": "default.components.kubeconfig"`)
	g := e.start()
	g.as(t, g.admin()).get(configMaps(apps)).is(t, 200)

	before = state()
	contains(t, ok(t, e.run("--undo", "--dry-run")), "delete ClusterRoleBinding", "delete "+e.kubeconfig())
	equal(t, state(), before)
	undone := e.run("--undo")
	contains(t, ok(t, undone)+undone.Stderr, "still has the cluster")
	equal(t, e.objects(), "")
	equal(t, os.IsNotExist(func() error { _, err := os.Stat(e.kubeconfig()); return err }()), true)
	contains(t, e.run("--undo").Stderr, "Nothing to change")

	// A running gateway takes up the next enrollment.
	ok(t, e.run())
	eventually(t, func() error { return containing(g.Log(), "msg=reloaded") })
	eventually(t, func() error { return g.as(t, g.admin()).get(configMaps(apps)).expect(200) })
}

func TestEnrollingHarmsNothingThatItDidNotMake(t *testing.T) {
	t.Parallel()
	admins := readFile(t, theCluster.AdminKubeconfig)
	e := newEnrollment(t, "clusters: [{kubeconfig: "+theCluster.AdminKubeconfig+"}]")
	refused := func(result lab.Result, parts ...string) {
		t.Helper()
		fails(t, result, parts...)
		equal(t, e.objects(), "")
	}
	refused(e.run("--server", "https://elsewhere.example.com"), "is at "+theCluster.URL(), "--context")
	refused(e.run("--kubeconfig", theGateway.AdminKubeconfig()), "a gateway's")
	refused(e.run("--kubeconfig", enrolled), "administrators")
	refused(e.run("--ttl", "1m"), "at least 10m")
	refused(e.run("--cluster", "Not a name"), "clusters[1].name")
	check(t, os.WriteFile(e.kubeconfig(), []byte(admins), 0o600))
	refused(e.run(), "move it away")
	check(t, os.Remove(e.kubeconfig()))
	seed(t, namespacesPath, "{metadata: {name: "+e.namespace+"}}")
	seed(t, namespacesPath+"/"+e.namespace+"/serviceaccounts", "{metadata: {name: gatehouse-admission}}")
	refused(e.run(), "gatehouse-admission that no enrollment made")
	ok(t, clusterAdmin().kubectl(t, "-n", e.namespace, "delete", "sa", "gatehouse-admission"))

	// A second cluster leaves the first the default one, and a name like "no" stays a name.
	ok(t, e.run("--cluster", "no"))
	contains(t, readFile(t, e.config()), "defaultCluster: default", theCluster.AdminKubeconfig, `name: "no"`)
	fails(t, e.run(), "--cluster")
	fails(t, e.run("--cluster", "no", "-n", "another"), "undo that first")
	ok(t, account{}.cli(t, "config", "check", e.config()))
	ok(t, e.run("--cluster", "no", "--undo"))
	lacks(t, readFile(t, e.config()), `"no"`)
	equal(t, readFile(t, theCluster.AdminKubeconfig), admins)

	// Undoing puts back the credential that was there.
	ok(t, e.run())
	lacks(t, readFile(t, e.config()), theCluster.AdminKubeconfig)
	ok(t, e.run("--undo"))
	contains(t, readFile(t, e.config()), theCluster.AdminKubeconfig)
	pod := newEnrollment(t, "clusters:\n- name: default\n  inCluster: true\n")
	ok(t, pod.run())
	ok(t, pod.run("--undo"))
	equal(t, readFile(t, pod.config()), "clusters:\n- name: default\n  inCluster: true\n")
	fails(t, newEnrollment(t, "clusters: [{components: [{name: catalog, rules: [{nonResourceURLs: [/x], verbs: [get]}]}]}]").run(), "needs exactly its rules")

	fresh := newEnrollment(t, "")
	ok(t, fresh.run())
	equal(t, readFile(t, fresh.config()), "apiVersion: gatehouse.auth/v1\nkind: GatewayConfiguration\nclusters:\n- name: default\n  kubeconfig: default.components.kubeconfig\n")
}

func TestAnEnrollmentIsChangedOnlyFromWhereItWasMade(t *testing.T) {
	t.Parallel()
	declared := "clusters: [{kubeconfig: default.components.kubeconfig, components: [" + fmt.Sprintf(deployer, "default") + "]}]"
	e := newEnrollment(t, declared)
	link := newRelay(t, theCluster.Addr).open()
	ok(t, e.run("--server", "https://"+link.addr))
	before, g := e.objects(), e.start()
	stranger := newEnrollment(t, "")
	stranger.namespace = e.namespace
	fails(t, stranger.run(), "would delete", "--adopt")
	fails(t, stranger.run("--undo"), "--adopt")
	fails(t, e.run("--undo", "--cluster", "misspelt"), "--adopt")
	fails(t, e.run("--cluster", "second"), "--adopt")
	equal(t, e.objects(), before)

	written := readFile(t, e.kubeconfig())
	uid := string(decode[metav1.PartialObjectMetadata](t, stored(t, namespacesPath+"/kube-system")).UID)
	check(t, atomicfile.Write(e.kubeconfig(), []byte(strings.Replace(written, uid, "another", 1)), 0o600))
	fails(t, e.run(), "is for another cluster")

	// A link stays one, the address is remembered, and the gateway does without what was taken out.
	target := writeFile(t, "target", []byte(written))
	check(t, errors.Join(os.Remove(e.kubeconfig()), os.Symlink(target, e.kubeconfig())))
	// In another file, or the gateway would reload, and stop asking for the component.
	fewer := filepath.Join(filepath.Dir(e.config()), "fewer.yaml")
	check(t, os.WriteFile(fewer, []byte("clusters: [{kubeconfig: default.components.kubeconfig}]"), 0o600))
	ok(t, clusterAdmin().kubectl(t, "-n", e.namespace, "delete", "sa", "gatehouse-forwarder"))
	contains(t, ok(t, e.run("--config", fewer)), "issue a token for "+e.namespace+"/gatehouse-forwarder")
	contains(t, readFile(t, target), link.addr)
	lacks(t, readFile(t, target), "deployer")
	eventually(t, func() error {
		return containing(diagnosis(t, account{}, "--config", fewer), "failed the running gateway, cluster default, component deployer", "restart")
	})
	// The doctor may have seen the deleted account before the gateway has read the new file.
	admin := g.as(t, g.admin())
	eventually(t, func() error { return admin.get(configMaps("default")).expect(200) })

	ok(t, stranger.run("--undo", "--adopt"))
	equal(t, e.objects(), "")
}

// age signs the enrolled tokens again so that they end soon, as an API server would not.
func (e *enrollment) age(left time.Duration) {
	t, end := e.t, time.Now().Add(left).Truncate(time.Second)
	signer := must(jose.NewSigner(jose.SigningKey{Algorithm: jose.ES256, Key: must(keyutil.PrivateKeyFromFile(theCluster.SigningKey))(t)}, nil))(t)
	config := must(clientcmd.LoadFromFile(e.kubeconfig()))(t)
	for _, u := range config.AuthInfos {
		var claims map[string]any
		check(t, must(jwt.ParseSigned(u.Token, []jose.SignatureAlgorithm{jose.ES256}))(t).UnsafeClaimsWithoutVerification(&claims))
		// An API server allows a minute's grace.
		claims["exp"], claims["iat"], claims["nbf"] = end.Unix()-60, end.Unix()-3660, end.Unix()-3660
		u.Token = must(jwt.Signed(signer).Claims(claims).Serialize())(t)
	}
	check(t, atomicfile.Write(e.kubeconfig(), must(clientcmd.Write(*config))(t), 0o600))
}

func TestRenewedTokensOutliveTheFileAndReachEveryReplica(t *testing.T) {
	t.Parallel()
	prefix := "/" + unique("renewal")
	e := newEnrollment(t, onEtcd(theEtcd.Addr, prefix, ""))
	ok(t, e.run())
	first := e.start()
	e.age(20 * time.Second)
	etcd := etcdClient(t)
	sealed := func() (all []string) {
		for key, value := range dump(t, etcd, prefix) {
			if strings.HasPrefix(key, "sealed/") {
				all = append(all, value)
			}
		}
		return all
	}
	eventually(t, func() error { return containing(first.Log(), "msg=reloaded") })
	eventually(t, func() error {
		if report := first.admin().cli(t, "doctor").Stdout; strings.Contains(report, "overdue") || len(sealed()) < 8 {
			return fmt.Errorf("not all are renewed:\n%s", report)
		}
		return nil
	})
	lacks(t, strings.Join(sealed(), ""), "eyJ")
	file := must(kubernetes.NewForConfig(must(lab.RESTConfig(e.kubeconfig(), ""))(t)))(t)
	eventually(t, func() error {
		if err := file.RESTClient().Get().AbsPath("/api").Do(t.Context()).Error(); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("the file's token still works: %w", err)
		}
		return nil
	})
	first.as(t, first.admin()).get(configMaps("default")).is(t, 200)
	check(t, first.Stop())

	// A new pod has the configuration, the expired kubeconfig and the CA, and no more.
	dir := must(theLab.NewDir("gateway"))(t)
	check(t, os.MkdirAll(filepath.Join(dir, "data/pki"), 0o700))
	for _, name := range []string{"pki/ca.crt", "pki/ca.key"} {
		check(t, os.WriteFile(filepath.Join(dir, "data", name), []byte(readFile(t, first.Data(name))), 0o600))
	}
	second := startGatewayIn(t, dir, "", "--config", e.config(), "--data-dir", "data")
	second.as(t, second.admin()).get(configMaps("default")).is(t, 200)
	lacks(t, second.Log(), "need attention", "not renewed")
	ok(t, account{}.cli(t, "doctor", "--config", e.config()))

	// One without that CA cannot unseal them, and is where a long outage ends: enroll again.
	check(t, second.Stop())
	third := startGatewayIn(t, must(theLab.NewDir("gateway"))(t), "", "--config", e.config(), "--data-dir", "data")
	third.as(t, third.admin()).get(configMaps("default")).is(t, 503)
	eventually(t, func() error {
		return containing(third.Log(), "sealed with another key", "its token expired", "gatehouse cluster enroll")
	})
	contains(t, ok(t, e.run()), "issue a token")
	eventually(t, func() error { return third.as(t, third.admin()).get(configMaps("default")).expect(200) })
}

// With only the shipped rights, identities that carry extras work; without one of them the start says which.
func TestTheShippedRightsSufficeAndAMissingOneIsNamed(t *testing.T) {
	t.Parallel()
	issuer := startProvider(t)
	e := newEnrollment(t, "authentication:\n  jwt:"+issuer.entry(`claimMappings: {username: {claim: sub, prefix: ""}, uid: {claim: sub}}`))
	ok(t, e.run())
	shared := unique("shared")
	ok(t, clusterAdmin().kubectl(t, "apply", "-f", writeFile(t, "rbac.yaml",
		[]byte(strings.ReplaceAll(readFile(t, filepath.Join(theLab.Root, "deploy/cluster-rbac.yaml")), ": gatehouse", ": "+shared)))))
	token := strings.TrimSpace(ok(t, clusterAdmin().kubectl(t, "-n", shared, "create", "token", shared)))
	config := readFile(t, e.config())
	for kubeconfig, role := range map[string]string{
		e.kubeconfig(): "gatehouse:" + e.namespace + ":forwarder",
		writeFile(t, "shared", must(lab.Kubeconfig(theCluster.URL(), theCluster.CA.Pair.Cert, &clientcmdapi.AuthInfo{Token: token}))(t)): shared,
	} {
		g := startGateway(t, strings.Replace(config, "default.components.kubeconfig", kubeconfig, 1))
		lacks(t, g.Log(), "it may not")
		equal(t, strings.Contains(g.Log(), "share one credential"), role == shared)
		withID := g.withToken(t, issuer.idToken(t, login{subject: "oidc-user", claims: map[string]any{"jti": "42"}}))
		equal(t, withID.whoami("").Username, "oidc-user")
		equal(t, g.as(t, g.certFor(t, g.addUser(t, "cert-user", "dev"))).whoami("").Username, "cert-user")

		roles := theCluster.Admin.RbacV1().ClusterRoles()
		narrowed := must(roles.Get(t.Context(), role, metav1.GetOptions{}))(t)
		narrowed.Rules = slices.DeleteFunc(narrowed.Rules, func(r rbacv1.PolicyRule) bool {
			return r.APIGroups[0] == "authentication.k8s.io" && r.Verbs[0] == "impersonate"
		})
		must(roles.Update(t.Context(), narrowed, metav1.UpdateOptions{}))(t)
		eventually(t, func() error { return withID.get("/api").expect(403) })
		check(t, g.Stop())
		g.startAgain(t)
		contains(t, g.Log(), "component forwarder", "it may not impersonate *.authentication.k8s.io", "gatehouse cluster enroll")
	}
}

func TestAPodsAccountAndACredentialPluginWork(t *testing.T) {
	t.Parallel()
	namespace := newNamespace(t)
	var tokens []string
	for _, name := range []string{"first", "second"} {
		tokens = append(tokens, serviceAccountToken(t, namespace, name))
		allow(t, user("system:serviceaccount:"+namespace+":"+name), `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	}
	usesAccount := func(g *gateway, name string) {
		t.Helper()
		eventually(t, func() error {
			r := g.as(t, g.admin()).get(configMaps(namespace)).is(t, 200)
			return containing(clusterEventOf(t, r).User.Username, namespace+":"+name)
		})
	}
	dir := t.TempDir()
	tokenFile := filepath.Join(dir, "token")
	put := func(token string) {
		check(t, os.WriteFile(tokenFile+".new", []byte(token), 0o600))
		check(t, os.Rename(tokenFile+".new", tokenFile))
	}

	// As EKS's and GKE's do, it prints a token with an end, and is run again after that.
	put(tokens[0])
	plugin := &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1beta1", Command: "sh", InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
		Args: []string{"-c", `printf '{"apiVersion":"client.authentication.k8s.io/v1beta1","kind":"ExecCredential",` +
			`"status":{"token":"%s","expirationTimestamp":"2000-01-01T00:00:00Z"}}' "$(cat ` + tokenFile + `)"`},
	}}
	g := startGateway(t, "audit: {path: audit.log}", "--upstream-kubeconfig", writeFile(t, "plugin", must(lab.Kubeconfig(theCluster.URL(), theCluster.CA.Pair.Cert, plugin))(t)))
	usesAccount(g, "first")
	put(tokens[1])
	usesAccount(g, "second")
	addPod(t, namespace, "true")
	equal(t, ok(t, g.admin().kubectl(t, "-n", namespace, "exec", "p", "--", "echo", "hello")), "hello\n")

	check(t, os.WriteFile(filepath.Join(dir, "ca.crt"), theCluster.CA.Pair.Cert, 0o600))
	config := writeFile(t, "pod.yaml", []byte("audit: {path: audit.log}\nclusters: [{inCluster: true, serviceAccountDir: "+dir+"}]"))
	fails(t, account{}.cli(t, "config", "check", config), "clusters[0].inCluster", "KUBERNETES_SERVICE_HOST")
	host, port, _ := strings.Cut(theCluster.Addr, ":")
	addr := must(theLab.FreeAddr())(t)
	process := must(theLab.Start(filepath.Dir(config), "sh", "-c", `KUBERNETES_SERVICE_HOST=$1 KUBERNETES_SERVICE_PORT=$2 exec "$3" serve --config "$4" --listen "$5"`,
		"sh", host, port, theLab.Programs["gatehouse"], config, addr))(t)
	pod := &gateway{Gateway: &lab.Gateway{Process: process, Addr: addr, Dir: filepath.Dir(config)}}
	t.Cleanup(func() { check(t, pod.stop()) })
	eventually(t, func() error { return containing(pod.Log(), "Gatehouse is ready", "share one credential") })
	usesAccount(pod, "second")
	put(tokens[0])
	usesAccount(pod, "first")
}
