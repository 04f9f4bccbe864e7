package cluster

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

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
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
	e := &enrollment{t, Must(Lab(t).NewDir("gateway"))(t), Unique("enrolled")}
	if config != "" {
		Check(t, os.WriteFile(e.config(), []byte(config), 0o640))
	}
	return e
}

func (e *enrollment) config() string { return filepath.Join(e.dir, "gatehouse.yaml") }

func (e *enrollment) kubeconfig() string {
	return filepath.Join(e.dir, "default.components.kubeconfig")
}

func (e *enrollment) run(args ...string) lab.Result {
	return ClusterAdmin(e.t).CLI(e.t, append([]string{"cluster", "enroll", "--config", e.config(), "-n", e.namespace}, args...)...)
}

func (e *enrollment) start() *Gateway { return StartGatewayIn(e.t, e.dir, "", "--config", e.config()) }

func (e *enrollment) objects() string {
	return OK(e.t, ClusterAdmin(e.t).Kubectl(e.t, "get", "sa,roles,rolebindings,clusterroles,clusterrolebindings",
		"-A", "-l", "gatehouse.auth/enrollment="+e.namespace,
		"-o", `jsonpath={range .items[*]}{.kind} {.metadata.namespace}/{.metadata.name} {.metadata.resourceVersion}{"\n"}{end}`))
}

// narrow takes a rule from a component's role.
func (e *enrollment) narrow(component string, rule int) {
	OK(e.t, ClusterAdmin(e.t).Kubectl(e.t, "patch", "clusterrole", "gatehouse:"+e.namespace+":"+component,
		"--type", "json", "-p", fmt.Sprintf(`[{"op":"remove","path":"/rules/%d"}]`, rule)))
}

const deployer = `{name: deployer, namespaces: [%s], rules: [{apiGroups: [apps], resources: [deployments], verbs: [list, create]}]}`

func TestEachComponentIsRefusedOutsideItsRules(t *testing.T) {
	t.Parallel()
	apps := NewNamespace(t)
	e := newEnrollment(t, "clusters: [{components: ["+fmt.Sprintf(deployer, apps)+"]}]")
	OK(t, e.run())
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
		{
			"POST", "/apis/authorization.k8s.io/v1/subjectaccessreviews",
			`{"spec":{"user":"u","nonResourceAttributes":{"path":"/"}}}`, "", []string{"access-reviewer"},
		},
		{"GET", "/apis/apps/v1/namespaces/" + apps + "/deployments", "", "", []string{"deployer"}},
		{"GET", "/apis/apps/v1/namespaces/default/deployments", "", "", nil},
		{"GET", "/api/v1/nodes/absent/proxy/", "", "", []string{"admission"}}, // RBAC cannot keep subresources out of "*".
		{"GET", "/api/v1/secrets", "", "", nil},
		{"POST", ConfigMaps("default") + "?dryRun=All", `{"metadata":{"name":"m"}}`, "", nil},
		{"POST", "/apis/rbac.authorization.k8s.io/v1/clusterroles?dryRun=All", `{"metadata":{"name":"r"}}`, "", []string{"fleet-roles"}},
		{"DELETE", "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/absent", "", "", []string{"grants"}},
		{"DELETE", "/api/v1/namespaces/absent", "", "", nil},
		{"POST", tokens("default"), "{}", "", nil},
		{"POST", "/api/v1/namespaces/gatehouse/serviceaccounts/gatehouse-forwarder/token", "{}", "", nil},
	}
	names := []string{
		"access-reviewer", "admission", "catalog", "deployer", "fleet-roles", "forwarder", "grants",
		"namespace-lifecycle", "policy-cache", "project-cache", "token-reviewer",
	}
	for _, name := range names {
		requests = append(requests, requests[0])
		last := &requests[len(requests)-1]
		last.method, last.path, last.body, last.as, last.allowed = "POST", tokens("gatehouse-"+name), "{}", "", []string{name}
	}
	Equal(t, strings.ReplaceAll(fmt.Sprint(slices.Sorted(maps.Keys(Must(clientcmd.LoadFromFile(e.kubeconfig()))(t).Contexts))),
		"gatehouse:", ""), fmt.Sprint(names))
	for _, name := range names {
		client := Must(kubernetes.NewForConfig(Must(lab.RESTConfig(e.kubeconfig(), "gatehouse:"+name))(t)))(t).RESTClient()
		for _, r := range requests {
			Eventually(t, func() error {
				request := client.Verb(r.method).RequestURI(r.path).SetHeader("Content-Type", "application/json").Body([]byte(r.body))
				if r.as != "" {
					request.SetHeader("Impersonate-User", r.as)
				}
				err := request.Do(t.Context()).Error()
				if may := slices.Contains(r.allowed, name); may && err != nil && !apierrors.IsNotFound(err) ||
					!may && !apierrors.IsForbidden(err) {
					return fmt.Errorf("%s: %s %s: got %w; it may: %t", name, r.method, r.path, err, may)
				}
				return nil
			})
		}
	}
}

func TestTheClusterSeesEachPartUnderItsOwnAccount(t *testing.T) {
	t.Parallel()
	Lacks(t, SharedGateway(t).Log(), "need attention")
	a, namespace := almighty(t), NewNamespace(t)
	SharedGateway(t).AdmissionPolicy(t, "namespaces: [%s], %s, %s", namespace, RulesFor("", "configmaps", "DELETE"), Validating("true"))
	SharedGateway(t).As(t, a).Send("DELETE", ConfigMaps(namespace)+"/m", "").Is(t, 404)
	SharedGateway(t).WithToken(t, serviceAccountToken(t, namespace, "s")).Get("/api").Is(t, 200)
	SharedGateway(t).As(t, a).Get(ConfigMaps(namespace)).Is(t, 200)
	log := func() string { return ReadFile(t, SharedCluster(t).AuditLog) }
	for name, did := range map[string]string{
		"policy-cache": "/rolebindings", "project-cache": "/namespaces", "namespace-lifecycle": "/namespaces", "catalog": "/apis",
		"token-reviewer": "/tokenreviews", "admission": ConfigMaps(namespace) + "/m",
	} {
		FindEvent(t, log, `"username":"system:serviceaccount:gatehouse:gatehouse-`+name+`"`, `"userAgent":"gatehouse/`+name+`"`, did)
	}
	FindEvent(t, log, `"username":"system:serviceaccount:gatehouse:gatehouse-forwarder"`, `"impersonatedUser":{"username":"`+a.Name+`"`)
}

func TestEnrollingCanBeTriedRepeatedAndUndone(t *testing.T) {
	t.Parallel()
	apps := NewNamespace(t)
	written := "\ufeff# Ours.\r\nrequestTimeout: 30s # Short.\r\nclusters:\r\n- components:\r\n  - " + fmt.Sprintf(deployer, apps) + "\r\n"
	e := newEnrollment(t, written)
	planned := OK(t, e.run("--dry-run"))
	Contains(t, planned, "create Namespace "+e.namespace, "create ServiceAccount "+e.namespace+"/gatehouse-forwarder",
		"impersonate on users, groups, serviceaccounts", "write "+e.config())
	Equal(t, e.objects(), "")
	Equal(t, ReadFile(t, e.config()), written)
	Equal(t, len(Must(os.ReadDir(e.dir))(t)), 1)

	Equal(t, OK(t, e.run()), planned)
	Contains(t, ReadFile(t, e.config()), "# Ours.\r\nrequestTimeout: 30s # Short.\r\n", "  kubeconfig: default.components.kubeconfig\r\n")
	Equal(t, Must(os.Stat(e.config()))(t).Mode().Perm(), 0o640)
	Equal(t, Must(os.Stat(e.kubeconfig()))(t).Mode().Perm(), 0o600)
	Lacks(t, ReadFile(t, e.kubeconfig()), "client-key", "client-certificate")
	state := func() string { return e.objects() + ReadFile(t, e.config()) + ReadFile(t, e.kubeconfig()) }
	before := state()
	again := e.run()
	Equal(t, OK(t, again), "")
	Contains(t, again.Stderr, "accepts the tokens", "last 30d.", "down for 24d", "Nothing to change.")
	Equal(t, state(), before)

	// It mends what has drifted, and takes away what is no longer declared.
	e.narrow("forwarder", 1)
	Check(t, os.WriteFile(e.config(), []byte("{\n\t\"clusters\": [{\"name\": \"default\", \"tokenReview\": {\"enabled\": false}}]\n}"),
		0o600))
	Contains(t, OK(t, e.run()), "update ClusterRole gatehouse:"+e.namespace+":forwarder",
		"delete RoleBinding "+apps+"/", "delete ServiceAccount "+e.namespace+"/gatehouse-token-reviewer")
	Lacks(t, state(), "deployer", "token-reviewer")
	Contains(t, ReadFile(t, e.config()), `"kubeconfig": "default.components.kubeconfig"`)
	g := e.start()
	g.As(t, g.Admin()).Get(ConfigMaps(apps)).Is(t, 200)

	before = state()
	Contains(t, OK(t, e.run("--undo", "--dry-run")), "delete ClusterRoleBinding", "delete "+e.kubeconfig())
	Equal(t, state(), before)
	undone := e.run("--undo")
	Contains(t, OK(t, undone)+undone.Stderr, "still has the cluster")
	Equal(t, e.objects(), "")
	Equal(t, os.IsNotExist(func() error { _, err := os.Stat(e.kubeconfig()); return err }()), true)
	Contains(t, e.run("--undo").Stderr, "Nothing to change")

	// A running gateway takes up the next enrollment.
	OK(t, e.run())
	Eventually(t, func() error { return Containing(g.Log(), "msg=reloaded") })
	Eventually(t, func() error { return g.As(t, g.Admin()).Get(ConfigMaps(apps)).Expect(200) })
}

func TestEnrollingHarmsNothingThatItDidNotMake(t *testing.T) {
	t.Parallel()
	admins := ReadFile(t, SharedCluster(t).AdminKubeconfig)
	e := newEnrollment(t, "clusters: [{kubeconfig: "+SharedCluster(t).AdminKubeconfig+"}]")
	refused := func(result lab.Result, parts ...string) {
		t.Helper()
		Fails(t, result, parts...)
		Equal(t, e.objects(), "")
	}
	refused(e.run("--server", "https://elsewhere.example.com"), "is at "+SharedCluster(t).URL(), "--context")
	refused(e.run("--kubeconfig", SharedGateway(t).AdminKubeconfig()), "a gateway's")
	refused(e.run("--kubeconfig", Enrolled(t)), "administrators")
	refused(e.run("--ttl", "1m"), "at least 10m")
	refused(e.run("--cluster", "Not a name"), "clusters[1].name")
	Check(t, os.WriteFile(e.kubeconfig(), []byte(admins), 0o600))
	refused(e.run(), "move it away")
	Check(t, os.Remove(e.kubeconfig()))
	Seed(t, NamespacesPath, "{metadata: {name: "+e.namespace+"}}")
	Seed(t, NamespacesPath+"/"+e.namespace+"/serviceaccounts", "{metadata: {name: gatehouse-admission}}")
	refused(e.run(), "gatehouse-admission that no enrollment made")
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", e.namespace, "delete", "sa", "gatehouse-admission"))

	// A second cluster leaves the first the default one, and a name like "no" stays a name.
	OK(t, e.run("--cluster", "no"))
	Contains(t, ReadFile(t, e.config()), "defaultCluster: default", SharedCluster(t).AdminKubeconfig, `name: "no"`)
	Fails(t, e.run(), "--cluster")
	Fails(t, e.run("--cluster", "no", "-n", "another"), "undo that first")
	OK(t, Account{}.CLI(t, "config", "check", e.config()))
	OK(t, e.run("--cluster", "no", "--undo"))
	Lacks(t, ReadFile(t, e.config()), `"no"`)
	Equal(t, ReadFile(t, SharedCluster(t).AdminKubeconfig), admins)

	// Undoing puts back the credential that was there.
	OK(t, e.run())
	Lacks(t, ReadFile(t, e.config()), SharedCluster(t).AdminKubeconfig)
	OK(t, e.run("--undo"))
	Contains(t, ReadFile(t, e.config()), SharedCluster(t).AdminKubeconfig)
	pod := newEnrollment(t, "clusters:\n- name: default\n  inCluster: true\n")
	OK(t, pod.run())
	OK(t, pod.run("--undo"))
	Equal(t, ReadFile(t, pod.config()), "clusters:\n- name: default\n  inCluster: true\n")
	Fails(t, newEnrollment(t, "clusters: [{components: [{name: catalog, rules: [{nonResourceURLs: [/x], verbs: [get]}]}]}]").run(),
		"needs exactly its rules")

	fresh := newEnrollment(t, "")
	OK(t, fresh.run())
	Equal(t, ReadFile(t, fresh.config()), "apiVersion: gatehouse.auth/v1\nkind: GatewayConfiguration\n"+
		"history:\n  enabled: true\nclusters:\n- name: default\n  kubeconfig: default.components.kubeconfig\n")
}

func TestAnEnrollmentIsChangedOnlyFromWhereItWasMade(t *testing.T) {
	t.Parallel()
	declared := "clusters: [{kubeconfig: default.components.kubeconfig, components: [" + fmt.Sprintf(deployer, "default") + "]}]"
	e := newEnrollment(t, declared)
	link := NewRelay(t, SharedCluster(t).Addr).Open()
	OK(t, e.run("--server", "https://"+link.Addr))
	before, g := e.objects(), e.start()
	stranger := newEnrollment(t, "")
	stranger.namespace = e.namespace
	Fails(t, stranger.run(), "would delete", "--adopt")
	Fails(t, stranger.run("--undo"), "--adopt")
	Fails(t, e.run("--undo", "--cluster", "misspelt"), "--adopt")
	Fails(t, e.run("--cluster", "second"), "--adopt")
	Equal(t, e.objects(), before)

	written := ReadFile(t, e.kubeconfig())
	uid := string(Decode[metav1.PartialObjectMetadata](t, stored(t, NamespacesPath+"/kube-system")).UID)
	Check(t, atomicfile.Write(e.kubeconfig(), []byte(strings.Replace(written, uid, "another", 1)), 0o600))
	Fails(t, e.run(), "is for another cluster")

	// A link stays one, the address is remembered, and the gateway does without what was taken out.
	target := WriteFile(t, "target", []byte(written))
	Check(t, errors.Join(os.Remove(e.kubeconfig()), os.Symlink(target, e.kubeconfig())))
	// In another file, or the gateway would reload, and stop asking for the component.
	fewer := filepath.Join(filepath.Dir(e.config()), "fewer.yaml")
	Check(t, os.WriteFile(fewer, []byte("clusters: [{kubeconfig: default.components.kubeconfig}]"), 0o600))
	OK(t, ClusterAdmin(t).Kubectl(t, "-n", e.namespace, "delete", "sa", "gatehouse-forwarder"))
	Contains(t, OK(t, e.run("--config", fewer)), "issue a token for "+e.namespace+"/gatehouse-forwarder")
	Contains(t, ReadFile(t, target), link.Addr)
	Lacks(t, ReadFile(t, target), "deployer")
	Eventually(t, func() error {
		return Containing(Diagnosis(t, Account{}, "--config", fewer),
			"failed the running gateway, cluster default, component deployer", "restart")
	})
	// The doctor may have seen the deleted account before the gateway has read the new file.
	admin := g.As(t, g.Admin())
	Eventually(t, func() error { return admin.Get(ConfigMaps("default")).Expect(200) })

	OK(t, stranger.run("--undo", "--adopt"))
	Equal(t, e.objects(), "")
}

// age signs the enrolled tokens again so that they end soon, as an API server would not.
func (e *enrollment) age(left time.Duration) {
	t, end := e.t, time.Now().Add(left).Truncate(time.Second)
	signer := Must(jose.NewSigner(jose.SigningKey{
		Algorithm: jose.ES256, Key: Must(keyutil.PrivateKeyFromFile(SharedCluster(t).SigningKey))(t),
	}, nil))(t)
	config := Must(clientcmd.LoadFromFile(e.kubeconfig()))(t)
	for _, u := range config.AuthInfos {
		var claims map[string]any
		Check(t, Must(jwt.ParseSigned(u.Token, []jose.SignatureAlgorithm{jose.ES256}))(t).UnsafeClaimsWithoutVerification(&claims))
		// An API server allows a minute's grace.
		claims["exp"], claims["iat"], claims["nbf"] = end.Unix()-60, end.Unix()-3660, end.Unix()-3660
		u.Token = Must(jwt.Signed(signer).Claims(claims).Serialize())(t)
	}
	Check(t, atomicfile.Write(e.kubeconfig(), Must(clientcmd.Write(*config))(t), 0o600))
}

func TestRenewedTokensOutliveTheFileAndReachEveryReplica(t *testing.T) {
	t.Parallel()
	prefix := "/" + Unique("renewal")
	e := newEnrollment(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	OK(t, e.run())
	first := e.start()
	e.age(20 * time.Second)
	etcd := EtcdClient(t)
	sealed := func() (all []string) {
		for key, value := range Dump(t, etcd, prefix) {
			if strings.HasPrefix(key, "sealed/") {
				all = append(all, value)
			}
		}
		return all
	}
	Eventually(t, func() error { return Containing(first.Log(), "msg=reloaded") })
	Eventually(t, func() error {
		if report := first.Admin().CLI(t, "doctor").Stdout; strings.Contains(report, "overdue") || len(sealed()) < 8 {
			return fmt.Errorf("not all are renewed:\n%s", report)
		}
		return nil
	})
	Lacks(t, strings.Join(sealed(), ""), "eyJ")
	file := Must(kubernetes.NewForConfig(Must(lab.RESTConfig(e.kubeconfig(), ""))(t)))(t)
	Eventually(t, func() error {
		if err := file.RESTClient().Get().AbsPath("/api").Do(t.Context()).Error(); !apierrors.IsUnauthorized(err) {
			return fmt.Errorf("the file's token still works: %w", err)
		}
		return nil
	})
	first.As(t, first.Admin()).Get(ConfigMaps("default")).Is(t, 200)
	Check(t, first.Stop())

	// A new pod has the configuration, the expired kubeconfig and the CA, and no more.
	dir := Must(Lab(t).NewDir("gateway"))(t)
	Check(t, os.MkdirAll(filepath.Join(dir, "data/pki"), 0o700))
	for _, name := range []string{"pki/ca.crt", "pki/ca.key"} {
		Check(t, os.WriteFile(filepath.Join(dir, "data", name), []byte(ReadFile(t, first.Data(name))), 0o600))
	}
	second := StartGatewayIn(t, dir, "", "--config", e.config(), "--data-dir", "data")
	second.As(t, second.Admin()).Get(ConfigMaps("default")).Is(t, 200)
	Lacks(t, second.Log(), "need attention", "not renewed")
	OK(t, Account{}.CLI(t, "doctor", "--config", e.config()))

	// One without that CA cannot unseal them, and is where a long outage ends: enroll again.
	Check(t, second.Stop())
	third := StartGatewayIn(t, Must(Lab(t).NewDir("gateway"))(t), "", "--config", e.config(), "--data-dir", "data")
	third.As(t, third.Admin()).Get(ConfigMaps("default")).Is(t, 503)
	Eventually(t, func() error {
		return Containing(third.Log(), "sealed with another key", "its token expired", "gatehouse cluster enroll")
	})
	Contains(t, OK(t, e.run()), "issue a token")
	Eventually(t, func() error { return third.As(t, third.Admin()).Get(ConfigMaps("default")).Expect(200) })
}

// With only the shipped rights, identities that carry extras work; without one of them the start says which.
func TestTheShippedRightsSufficeAndAMissingOneIsNamed(t *testing.T) {
	t.Parallel()
	issuer := StartProvider(t)
	e := newEnrollment(t, "authentication:\n  jwt:"+issuer.Entry(`claimMappings: {username: {claim: sub, prefix: ""}, uid: {claim: sub}}`))
	OK(t, e.run())
	shared := Unique("shared")
	OK(t, ClusterAdmin(t).Kubectl(t, "apply", "-f", WriteFile(t, "rbac.yaml",
		[]byte(strings.ReplaceAll(ReadFile(t, filepath.Join(Lab(t).Root, "deploy/cluster-rbac.yaml")), ": gatehouse", ": "+shared)))))
	token := strings.TrimSpace(OK(t, ClusterAdmin(t).Kubectl(t, "-n", shared, "create", "token", shared)))
	config := ReadFile(t, e.config())
	for kubeconfig, role := range map[string]string{
		e.kubeconfig(): "gatehouse:" + e.namespace + ":forwarder",
		WriteFile(t, "shared", Must(lab.Kubeconfig(SharedCluster(t).URL(),
			SharedCluster(t).CA.Pair.Cert, &clientcmdapi.AuthInfo{Token: token}))(t)): shared,
	} {
		g := StartGateway(t, strings.Replace(config, "default.components.kubeconfig", kubeconfig, 1))
		Lacks(t, g.Log(), "it may not")
		Equal(t, strings.Contains(g.Log(), "share one credential"), role == shared)
		withID := g.WithToken(t, issuer.IDToken(t, Login{Subject: "oidc-user", Claims: map[string]any{"jti": "42"}}))
		Equal(t, withID.Whoami("").Username, "oidc-user")
		Equal(t, g.As(t, g.CertFor(t, g.AddUser(t, "cert-user", "dev"))).Whoami("").Username, "cert-user")

		roles := SharedCluster(t).Admin.RbacV1().ClusterRoles()
		narrowed := Must(roles.Get(t.Context(), role, metav1.GetOptions{}))(t)
		narrowed.Rules = slices.DeleteFunc(narrowed.Rules, func(r rbacv1.PolicyRule) bool {
			return r.APIGroups[0] == "authentication.k8s.io" && r.Verbs[0] == "impersonate"
		})
		Must(roles.Update(t.Context(), narrowed, metav1.UpdateOptions{}))(t)
		Eventually(t, func() error { return withID.Get("/api").Expect(403) })
		Check(t, g.Stop())
		g.StartAgain(t)
		Contains(t, g.Log(), "component forwarder", "it may not impersonate *.authentication.k8s.io", "gatehouse cluster enroll")
	}
}

func TestAPodsAccountAndACredentialPluginWork(t *testing.T) {
	t.Parallel()
	namespace := NewNamespace(t)
	var tokens []string
	for _, name := range []string{"first", "second"} {
		tokens = append(tokens, serviceAccountToken(t, namespace, name))
		Allow(t, User("system:serviceaccount:"+namespace+":"+name), `{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}`)
	}
	usesAccount := func(g *Gateway, name string) {
		t.Helper()
		Eventually(t, func() error {
			r := g.As(t, g.Admin()).Get(ConfigMaps(namespace)).Is(t, 200)
			return Containing(clusterEventOf(t, r).User.Username, namespace+":"+name)
		})
	}
	dir := t.TempDir()
	tokenFile := filepath.Join(dir, "token")
	put := func(token string) {
		Check(t, os.WriteFile(tokenFile+".new", []byte(token), 0o600))
		Check(t, os.Rename(tokenFile+".new", tokenFile))
	}

	// As EKS's and GKE's do, it prints a token with an end, and is run again after that.
	put(tokens[0])
	plugin := &clientcmdapi.AuthInfo{Exec: &clientcmdapi.ExecConfig{
		APIVersion: "client.authentication.k8s.io/v1beta1", Command: "sh", InteractiveMode: clientcmdapi.IfAvailableExecInteractiveMode,
		Args: []string{"-c", `printf '{"apiVersion":"client.authentication.k8s.io/v1beta1","kind":"ExecCredential",` +
			`"status":{"token":"%s","expirationTimestamp":"2000-01-01T00:00:00Z"}}' "$(cat ` + tokenFile + `)"`},
	}}
	g := StartGateway(t, "audit: {path: audit.log}", "--upstream-kubeconfig", WriteFile(t, "plugin",
		Must(lab.Kubeconfig(SharedCluster(t).URL(), SharedCluster(t).CA.Pair.Cert, plugin))(t)))
	usesAccount(g, "first")
	put(tokens[1])
	usesAccount(g, "second")
	AddPod(t, namespace, "true")
	Equal(t, OK(t, g.Admin().Kubectl(t, "-n", namespace, "exec", "p", "--", "echo", "hello")), "hello\n")

	Check(t, os.WriteFile(filepath.Join(dir, "ca.crt"), SharedCluster(t).CA.Pair.Cert, 0o600))
	config := WriteFile(t, "pod.yaml", []byte("audit: {path: audit.log}\nclusters: [{inCluster: true, serviceAccountDir: "+dir+"}]"))
	Fails(t, Account{}.CLI(t, "config", "check", config), "clusters[0].inCluster", "KUBERNETES_SERVICE_HOST")
	host, port, _ := strings.Cut(SharedCluster(t).Addr, ":")
	addr := Must(Lab(t).FreeAddr())(t)
	process := Must(Lab(t).Start(filepath.Dir(config), "sh",
		"-c", `KUBERNETES_SERVICE_HOST=$1 KUBERNETES_SERVICE_PORT=$2 exec "$3" serve --config "$4" --listen "$5"`,
		"sh", host, port, Program(t, "gatehouse"), config, addr))(t)
	pod := &Gateway{Gateway: &lab.Gateway{Process: process, Addr: addr, Dir: filepath.Dir(config)}}
	t.Cleanup(func() { Check(t, pod.StopCleanly()) })
	Eventually(t, func() error { return Containing(pod.Log(), "Gatehouse is ready", "share one credential") })
	usesAccount(pod, "second")
	put(tokens[0])
	usesAccount(pod, "first")
}
