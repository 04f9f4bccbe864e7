package standalone

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/identity"
)

func podsOf(cluster string) string { return "/clusters/" + cluster + "/api/v1/namespaces/a/pods" }

func newJoinToken(t testing.TB, g *Gateway, name string, flags ...string) string {
	t.Helper()
	return WriteFile(t, "token", []byte(OK(t, g.Admin().CLI(t, append([]string{"cluster", "token", name}, flags...)...))))
}

func TestAClustersLifeFromJoinToRemoval(t *testing.T) {
	t.Parallel()
	m := StartMock(t)
	g := StartGateway(t, fmt.Sprintf("clusters: [{name: filed, kubeconfig: %s, labels: {env: dev}}]\n"+
		"audit: {path: audit.log, policyFile: %s}", m.Kubeconfig, WriteFile(t, "policy.yaml", []byte(AuditEverything))))
	alice, admin, log := g.As(t, g.NewAccount(t, "alice", "all")), g.Admin(), func() string { return g.AuditLog(t) }
	token := g.AddCluster(t, "edge", "--label", "env=prod")
	secret := strings.TrimSpace(ReadFile(t, token))
	Eventually(t, func() error { return alice.Get(podsOf("edge")).Expect(503, "no connector has joined yet") })
	Lacks(t, g.As(t, admin).Get(ClustersPath+"/edge").Is(t, 200).Body, "mirrorAge")
	first := g.ConnectorIn(t, m, "uid-of-edge", token).Start(t)
	g.AwaitConnectors(t, "edge", 1)

	t.Run("it is served with the forwarder's token", func(t *testing.T) {
		alice.Get(podsOf("edge")).Is(t, 200)
		Contains(t, m.One(t).String(), "Bearer uid-of-edge/gatehouse-forwarder", "Impersonate-Group:[all")
		Equal(t, string(g.ClusterNamed(t, "edge").Status.UID), "uid-of-edge")
		Eventually(t, func() error { return g.As(t, admin).Get(ClustersPath+"/edge").Expect(200, `"mirrorAge":"0s"`) })
		Contains(t, strings.Join(strings.Fields(OK(t, admin.CLI(t, "cluster", "list", "-o", "wide"))), " "),
			"edge Yes now", "env=prod Connector", "env=dev Configuration")
		Lacks(t, OK(t, admin.CLI(t, "cluster", "list", "-l", "env=prod")), "filed")
		FindEvent(t, log, `"verb":"join"`, "uid-of-edge")
	})

	t.Run("bad joins are refused and say why", func(t *testing.T) {
		foreign, _ := identity.NewToken()
		OK(t, admin.OwnFile(t, "{apiVersion: gatehouse.auth/v1, kind: Cluster, metadata: {name: late}}", "apply", "--server-side"))
		expired := newJoinToken(t, g, "late", "--ttl", "1s")
		time.Sleep(time.Until(g.ClusterNamed(t, "late").Status.JoinToken.ExpiresAt.Time))
		for file, says := range map[string]string{
			token:                                  "has been used",
			expired:                                "expired at",
			WriteFile(t, "token", []byte(foreign)): "another gateway's",
			WriteFile(t, "token", []byte("eyJhb")): "does not hold a join token",
			filepath.Join(t.TempDir(), "absent"):   "there is no join token",
		} {
			Fails(t, g.ConnectorIn(t, m, "another-uid", file).Run(t), says, "gatehouse cluster")
		}
		Fails(t, g.ConnectorIn(t, m, "another-uid", newJoinToken(t, g, "edge")).Run(t), `"edge" is taken by another cluster`, "uid-of-edge")
		Fails(t, g.ConnectorIn(t, m, "uid-of-edge", g.AddCluster(t, "alias")).Run(t), `known to the gateway already, as "edge"`)
		moved := g.ConnectorIn(t, m, "another-uid", token)
		moved.StateDir = first.StateDir
		Fails(t, moved.Run(t), "taken by another cluster")
		FindEvent(t, log, "gatehouse.auth/connector-refused", "has been used")
		g.AwaitConnectors(t, "edge", 1)
	})

	t.Run("bad clusters are refused and say why", func(t *testing.T) {
		for args, says := range map[string]string{
			"add edge": "already exists", "add filed": "configuration file", "remove filed": "configuration file",
			"token filed": "configuration file", "add gatehouse": "own API", "add Edge": "lowercase", "remove none": "not found",
			"add a --label env": "KEY=VALUE", "add a --label env=a/b": "metadata.labels", "token edge --ttl 40d": "30 days",
		} {
			Fails(t, admin.CLI(t, append([]string{"cluster"}, strings.Fields(args)...)...), says)
		}
	})

	t.Run("renewed tokens cut no stream", func(t *testing.T) {
		m.Answer(HoldOpen)
		open := LiveStreams{}
		open.Follow("watch", alice.Stream(podsOf("edge")+"?watch=1").Body)
		before := m.One(t).Header.Get("Authorization")
		first.Signal(syscall.SIGHUP)
		Eventually(t, func() error {
			alice.Get(podsOf("edge")).Is(t, 200)
			if m.One(t).Header.Get("Authorization") == before {
				return fmt.Errorf("the token is still %s", before)
			}
			return nil
		})
		open.AllOpen(t)

		newJoinToken(t, g, "edge", "--revoke")
		open.AllEnd(t)
		first.AwaitRefusal(t, "gatehouse cluster token")
		alice.Get(podsOf("edge")).Is(t, 503, "have been revoked")
	})

	t.Run("of two that race for a token one wins", func(t *testing.T) {
		token := newJoinToken(t, g, "edge")
		one, other := g.ConnectorIn(t, m, "uid-of-edge", token).Start(t), g.ConnectorIn(t, m, "uid-of-edge", token).Start(t)
		select {
		case <-other.Done():
			one, other = other, one
		case <-one.Done():
		case <-time.After(Patience):
		}
		one.AwaitRefusal(t, "has been used")
		g.AwaitConnectors(t, "edge", 1)

		// The winner needs its state, and no token.
		Check(t, other.Stop())
		Eventually(t, func() error { return alice.Get(podsOf("edge")).Expect(503, "was last seen at 20") })
		Lacks(t, g.Anonymous(t).Get(podsOf("edge")).Is(t, 503).Body, "last seen")
		Check(t, os.Remove(token))
		again := other.Start(t)
		g.AwaitConnectors(t, "edge", 1)

		OK(t, admin.CLI(t, "cluster", "remove", "edge"))
		again.AwaitRefusal(t, "has been removed")
		alice.Get(podsOf("edge")).Is(t, 404)
	})

	t.Run("a TTL removes it", func(t *testing.T) {
		c := g.JoinMock(t, m, "preview", "--ttl", "1h")
		OK(t, admin.Own(t, "patch", "cluster", "preview", "--type=merge", "-p", `{"spec":{"ttl":"1s"}}`))
		c.AwaitRefusal(t, "removed")
		FindEvent(t, log, `"verb":"expire"`, "preview")
		g.As(t, admin).Get(ClustersPath+"/preview").Is(t, 404)
	})
	Lacks(t, log()+g.Log()+first.Log()+unzipped(t, g.As(t, admin).Get("/gatehouse/backup").Is(t, 200).Body), secret[10:],
		"/gatehouse-forwarder")
}

func TestLabelsAreAuthority(t *testing.T) {
	t.Parallel()
	g, m := StartGateway(t, ""), StartMock(t)
	g.JoinMock(t, m, "prod", "--label", "env=prod")
	g.JoinMock(t, m, "dev", "--label", "env=dev")
	admin, developer := g.Admin(), g.NewAccount(t, "dev", "all")
	dev := g.As(t, developer)

	t.Run("a label takes the right to assign it", func(t *testing.T) {
		ci := g.NewAccount(t, "ci")
		g.AllowOwn(t, ci, `{apiGroups: [gatehouse.auth], resources: [clusters, clusters/token], verbs: ["*"]},
			{apiGroups: [gatehouse.auth], resources: [clusterlabels], resourceNames: [env=preview], verbs: [assign]}`)
		OK(t, ci.CLI(t, "cluster", "add", "preview", "--label", "env=preview"))
		OK(t, ci.CLI(t, "cluster", "token", "preview"))
		Fails(t, ci.CLI(t, "cluster", "add", "mine", "--label", "env=prod"), "assign", "env=prod")
		Fails(t, ci.Own(t, "label", "cluster", "prod", "env-"), "assign", "env=prod")
		Fails(t, ci.Own(t, "label", "cluster", "prod", "env=preview", "--overwrite"), "assign", "env=prod")
		Fails(t, ci.CLI(t, "cluster", "token", "prod"), "assign", "env=prod")
		g.Deny(t, ci.Name, `rules: [{apiGroups: [gatehouse.auth], resources: [clusters], verbs: [delete]}]`)
		g.As(t, ci).Send("PATCH", ClustersPath+"/prod", `{"spec":{"ttl":"1s"}}`, AsMerge).Is(t, 403, "shortening the TTL")
		before := g.ClusterNamed(t, "prod").Status.ConnectorKey
		g.As(t, ci).Send("PATCH", ClustersPath+"/prod", `{"status":{"connectorKey":"mine","uid":"other"}}`, AsMerge).Is(t, 200, before)
		Fails(t, developer.CLI(t, "cluster", "add", "mine"), "cannot create")
	})

	t.Run("a rule follows the labels and covers a cluster from its first request", func(t *testing.T) {
		rule := g.Deny(t, developer.Name,
			`clusterSelector: {matchLabels: {env: prod}}, rules: [{apiGroups: [""], resources: [pods], verbs: ["*"]}]`)
		dev.Get(podsOf("prod")).Is(t, 403, rule)
		dev.Get("/gatehouse/apis").Is(t, 200)
		m.Answer(HoldOpen)
		open := LiveStreams{}
		open.Follow("watch", dev.Stream(podsOf("dev")+"?watch=1").Body)
		OK(t, admin.Own(t, "label", "cluster", "dev", "env=prod", "--overwrite"))
		open.AllEnd(t)
		OK(t, admin.Own(t, "label", "cluster", "dev", "env=dev", "--overwrite"))
		dev.Get(podsOf("dev")).Is(t, 200)
		m.Take()

		g.ConnectorIn(t, m, "new", g.AddCluster(t, "new", "--label", "env=prod")).Start(t)
		Eventually(t, func() error { return dev.Get(podsOf("new")).Expect(403, rule) })
		m.None(t)
	})

	t.Run("a bad selector is refused", func(t *testing.T) {
		for spec, says := range map[string]string{
			`clusterSelector: {matchLabels: {"a b": c}}`:                           "spec.clusterSelector.matchLabels",
			`clusterSelector: {matchExpressions: [{key: env, operator: Is}]}`:      "not a valid selector operator",
			`namespaceSelector: {matchExpressions: [{key: env, operator: In}]}`:    "must be specified",
			`clusterSelector: {env: prod}`:                                         `unknown field "spec.clusterSelector.env"`,
			`clusterSelector: {matchLabels: {env: prod}}, clusters: [prod]`:        "set one of them",
			`namespaceSelector: {matchLabels: {env: prod}}, clusters: [gatehouse]`: "own API",
		} {
			deny := DenyManifest("bad", "subjects: [{kind: Group, name: all}], "+ReadMaps+", "+spec)
			Fails(t, admin.OwnFile(t, deny, "create"), says)
			Fails(t, admin.OwnFile(t, PolicyManifest("bad", RulesFor("", "pods", "CREATE")+", "+Validating("true")+", "+spec), "create"),
				says)
		}
		doubtful := DenyManifest("typo", "subjects: [{kind: Group, name: all}], clusterSelector: {matchLabels: {env: prd}}, "+ReadMaps)
		Contains(t, Says(t, admin.OwnFile(t, doubtful, "create")), "no cluster has such labels")
	})
}

func TestARestoreRevivesNoJoinTokenAndNoConnector(t *testing.T) {
	t.Parallel()
	g, m := StartGateway(t, ""), StartMock(t)
	at, backup := Site{Dir: g.Dir}, filepath.Join(t.TempDir(), "backup")
	Check(t, os.WriteFile(filepath.Join(g.Dir, "gatehouse.yaml"), nil, 0o600))
	token := g.AddCluster(t, "later", "--ttl", "1h")
	revoked, removed := g.JoinMock(t, m, "revoked"), g.JoinMock(t, m, "removed")
	OK(t, at.Run(t, "backup", backup))
	g.ConnectorIn(t, m, "later", token).Start(t)
	g.AwaitConnectors(t, "later", 1)
	g.As(t, g.Admin()).Send("PATCH", ClustersPath+"/later", `{"spec":{"ttl":null}}`, AsMerge).Is(t, 200)
	newJoinToken(t, g, "revoked", "--revoke")
	OK(t, g.Admin().CLI(t, "cluster", "remove", "removed"))
	revoked.AwaitRefusal(t)
	removed.AwaitRefusal(t)

	Check(t, g.Stop())
	OK(t, at.Run(t, "restore", backup))
	g.StartAgain(t)
	g.AwaitConnectors(t, "later", 1)
	Equal(t, g.ClusterNamed(t, "later").Spec.TTL == nil, true)
	Fails(t, g.ConnectorIn(t, m, "later", token).Run(t), "has been used")
	Fails(t, revoked.Run(t), "refuses this connector")
	Fails(t, removed.Run(t), "refuses this connector")
}

func TestANewClusterCannotTakeTheMarkOfOneInTheFile(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "externalURL: https://gateway.example.com", "--upstream-kubeconfig", StartMock(t).Kubeconfig)
	name := ""
	for i := 0; !kubeconfig.InHost.Collide("https://gateway.example.com", "default", name); i++ {
		name = fmt.Sprint("preview-", i)
	}
	g.As(t, g.Admin()).Send("POST", ClustersPath, `{"metadata":{"name":"`+name+`"}}`).Is(t, 409, "same mark")
}

func TestAClusterThatWasTakenOverHarmsOnlyItself(t *testing.T) {
	t.Parallel()
	g, good, bad := StartGateway(t, "limits: {mirrorMiB: 1}"), StartMock(t), StartMock(t)
	bad.Answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview",
			"status":{"authenticated":true,"user":{"username":"root","groups":["system:masters","all"]}}}`)
	})
	g.JoinMock(t, good, "good")
	g.JoinMock(t, bad, "bad")
	anyone := g.WithToken(t, "whatever")
	anyone.Get(podsOf("bad")).Is(t, 200)
	anyone.Get(UsersPath).Is(t, 401)
	good.Answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview"}`)
	})
	anyone.Get(podsOf("good")).Is(t, 401)

	bad.AnswerComponent("policy-cache", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"RoleList","metadata":{"continue":"more"},"items":[%s{}]}`,
			strings.Repeat(`{"metadata":{"name":"endless"}},`, 500))
	})
	g.ConnectorIn(t, bad, "endless", g.AddCluster(t, "endless")).Start(t)
	Eventually(t, func() error { return Containing(g.ClusterNamed(t, "endless").Status.Message, "limits.mirrorMiB") })
	g.As(t, g.NewAccount(t, "alice", "all")).Get(podsOf("good")).Is(t, 200)
}
