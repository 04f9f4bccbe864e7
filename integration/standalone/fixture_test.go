package standalone

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const fixtureDir = "../testdata/format-1"

func TestStoredDataOfFormat1OpensWhole(t *testing.T) {
	t.Parallel()
	keys, etcd, prefix := FixtureKeys(t, fixtureDir), EtcdClient(t), "/"+Unique("fixture")
	config := OnEtcd(t, SharedEtcd(t).Addr, prefix, "")

	// The backup gives the same keys, and the CA.
	at := newSite(t, config)
	OK(t, at.Run(t, "restore", Must(filepath.Abs(filepath.Join(fixtureDir, "backup.jsonl")))(t)))
	restored := Dump(t, etcd, prefix)
	Contains(t, restored["lineage"], Decode[struct{ ID string }](t, keys["lineage"]).ID)
	restored["lineage"] = keys["lineage"]
	Equal(t, restored, keys)
	for key := range keys {
		leased := Must(etcd.Get(t.Context(), prefix+"/"+key))(t).Kvs[0].Lease != 0
		Equal(t, leased, strings.HasPrefix(key, "sealed/") || strings.HasPrefix(key, "spent/"))
	}

	// The gateway gets them as they were stored, with no restore between.
	prefix = "/" + Unique("fixture")
	for key, value := range keys {
		Must(etcd.Put(t.Context(), prefix+"/"+key, value))(t)
	}
	g := StartGatewayIn(t, at.Dir, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	admin, folders := g.As(t, g.Admin()), map[string]bool{}
	for key := range keys {
		folder, name, _ := strings.Cut(key, "/")
		folders[folder] = true
		switch folder {
		case "roles", "rolebindings":
			admin.Get("/gatehouse/apis/rbac.authorization.k8s.io/v1/namespaces/shop/"+folder+"/"+strings.TrimPrefix(name, "shop/")).
				Is(t, 200)
		case "clusterroles", "clusterrolebindings":
			admin.Get("/gatehouse/apis/rbac.authorization.k8s.io/v1/"+key).Is(t, 200)
		case "users", "accesstokens", "sshkeys", "certificates", "certificaterevocations", "denyrules", "admissionpolicies":
			admin.Get(OwnPath+key).Is(t, 200)
		}
	}
	Equal(t, strings.Join(slices.Sorted(maps.Keys(folders)), " "),
		"accesstokens accesstokens-by-user admissionpolicies certificaterevocations certificates "+
			"clusterrolebindings clusterroles denyrules format lineage revoked-accesstokens "+
			"rolebindings roles sealed spent sshkeys sshkeys-by-hash users")

	has := Decode[struct {
		Token, ScopedToken, RevokedToken, DisabledToken string
		Certificate, RevokedCertificate                 lab.Pair
		SSHKey                                          []byte
	}](t, ReadFile(t, filepath.Join(fixtureDir, "credentials-for-tests-only.json")))
	alice := g.WithToken(t, has.Token)
	alice.Get(UsersPath).Is(t, 200, "mallory")
	alice.Get("/gatehouse/apis/rbac.authorization.k8s.io/v1/namespaces/shop/roles").Is(t, 200)
	Equal(t, len(TokenNames(t, alice.Get(TokensPath).Is(t, 200).Body)), 2)
	alice.Get(OwnPath+"denyrules").Is(t, 403, "Denied by the fixture")
	Contains(t, alice.Send("POST", UsersPath, `{"metadata":{"name":"eve"}}`).Body, "Refused by the fixture")
	g.WithToken(t, has.ScopedToken).Get(UsersPath).Is(t, 403, "scope")
	g.WithToken(t, has.DisabledToken).Get(UsersPath).Is(t, 401, "disabled")
	g.WithToken(t, has.RevokedToken).Get(UsersPath).Is(t, 401)
	admin.Send("DELETE", TokensPath+"/"+NameOf(has.RevokedToken), "").Is(t, 200, "already been revoked")
	g.WithCert(t, has.Certificate).Get(UsersPath).Is(t, 200)
	g.WithCert(t, has.RevokedCertificate).Get(UsersPath).Is(t, 401, "revoked")
	g.WithToken(t, strings.TrimSpace(OK(t, g.Login(t, nil, "--key", WriteFile(t, "id", has.SSHKey))))).Get(UsersPath).Is(t, 200)

	// No route shows a sealed secret.
	store, vault := OpenVault(t, g, prefix)
	Equal(t, string(Must(vault.Recall(t.Context(), "component-tokens/"+strings.Repeat("0", 64)))(t)), "for tests only")
	Equal(t, Must(store.Spend(t.Context(), "ssh-challenges/for-tests-only", Patience))(t), false)

	admin.Send("POST", OwnPath+"passkeyinvitations", `{"spec":{"user":"alice"}}`).Is(t, 403, "gatehouse store upgrade")
	g.UpgradeForTheFleet(t, prefix)
	g.WithToken(t, has.Token).Get(OwnPath+"denyrules").Is(t, 403, "Denied by the fixture")
}

func TestStoredDataOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	const dir = "../testdata/format-2"
	_, prefix := putFixture(t, dir)
	m := StartMock(t)
	m.Answer(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"apiVersion":"authentication.k8s.io/v1","kind":"TokenReview",
			"status":{"authenticated":true,"user":{"username":"system:serviceaccount:ci:runner","groups":["all"]}}}`)
	})
	g := StartGateway(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""), "--upstream-kubeconfig", m.Kubeconfig)
	has := Decode[struct{ Token, DisabledToken string }](t, ReadFile(t, filepath.Join(dir, "credentials-for-tests-only.json")))
	jo := g.WithToken(t, has.Token)
	Equal(t, jo.Whoami("/gatehouse").Username, "corp/jo")
	Equal(t, TokenNames(t, jo.Get(TokensPath).Is(t, 200).Body), []string{NameOf(has.Token)})
	g.WithToken(t, has.DisabledToken).Get("/gatehouse/apis").Is(t, 401, "disabled")
	g.WithToken(t, "the-clusters-own").Get("/api/v1/pods").Is(t, 401, "disabled")
	Contains(t, OK(t, g.Admin().CLI(t, "user", "list")), "\ncorp/jo ", "\n100% ", "\nsystem:serviceaccount:ci:runner ")
}

func TestAStoredFleetOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	const dir = "../testdata/format-2-fleet"
	keys, prefix := putFixture(t, dir)
	g := StartGateway(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	type object struct{ Spec map[string]any }
	for _, key := range []string{"clusters/edge", "fleetbindings/view", "fleetbindings/maps", "denyrules/prod-secrets",
		"admissionpolicies/pci"} {
		Equal(t, Decode[object](t, g.As(t, g.Admin()).Get(OwnPath+key).Is(t, 200).Body), Decode[object](t, keys[key]))
	}
	has := Decode[struct {
		Token          string
		ConnectorState json.RawMessage
	}](t, ReadFile(t, filepath.Join(dir, "credentials-for-tests-only.json")))
	connector := g.ConnectorIn(t, StartMock(t), "edge", "no-token")
	connector.StateDir = filepath.Dir(WriteFile(t, "connector.json", has.ConnectorState))
	connector.Start(t)
	g.AwaitConnectors(t, "edge", 1)
	alice := g.WithToken(t, has.Token).At("edge")
	alice.Get("/api/v1/namespaces/a/pods/b").Is(t, 200)
	alice.Get("/api/v1/namespaces/a/secrets/b").Is(t, 403, "prod-secrets")
}

func TestStoredPolicyOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	_, prefix := putFixture(t, "../testdata/format-2-policy")
	g, _, _ := Mocked(t, OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	Equal(t, g.ClusterNamed(t, "edge").Spec.Projects.AllNamespaces, true)
	for question, answer := range map[string]string{
		"secrets":    `"no-values" redacts`,
		"configmaps": "only from 192.0.2.0/24, and the request's address is not known",
		"configmaps --from 192.0.2.1 --at 2027-01-04T07:00:00Z": "09:00 to 18:00 Mon (Europe/Berlin)",
	} {
		Contains(t, OK(t, g.Admin().CLI(t, strings.Fields("why --user alice get "+question)...)), answer)
	}
}

func TestStoredPasskeysApprovalsAndAgentsOfFormat2OpenWhole(t *testing.T) {
	t.Parallel()
	const dir = "../testdata/format-2-people"
	keys, prefix := putFixture(t, dir)
	g, _, _ := Mocked(t, withConsole(t)+OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	type object struct{ Spec map[string]any }
	for key, value := range keys {
		if slices.Contains([]string{"grantpolicies", "approvals", "passkeys", "denyrules"}, path.Dir(key)) {
			Equal(t, Decode[object](t, g.As(t, g.Admin()).Get(OwnPath+key).Is(t, 200).Body), Decode[object](t, value))
		}
	}
	ann := checkFixtureCredentials(t, g, dir)
	ann.Get(ConfigMaps("a")+"/b").Is(t, 200)
	g.As(t, g.NewAccount(t, "lead", "leads")).Decide(ann.AwaitPending().Name, "approve").Is(t, 201, `"phase":"Approved"`, `"by":"ben"`)
}

// checkFixtureCredentials tries a fixture's token, passkey and agent's token, and returns a caller with the first.
func checkFixtureCredentials(t *testing.T, g *Gateway, dir string) *Caller {
	has := Decode[struct {
		Token, AgentToken  string
		PasskeyID, Passkey []byte
	}](t, ReadFile(t, filepath.Join(dir, "credentials-for-tests-only.json")))
	ann, key := g.WithToken(t, has.Token), g.NewAuthenticator(t)
	key.ID, key.Key = has.PasskeyID, has.Passkey
	key.Verify(ann).Is(t, 201)
	g.WithToken(t, has.AgentToken).Send("POST", TokensPath, "{}").Is(t, 403, "an agent can only read")
	return ann
}

// putFixture writes a fixture's keys to the shared etcd, as they were stored.
func putFixture(t *testing.T, dir string) (keys map[string]string, prefix string) {
	keys, prefix = FixtureKeys(t, dir), "/"+Unique("fixture")
	etcd := EtcdClient(t)
	for key, value := range keys {
		Must(etcd.Put(t.Context(), prefix+"/"+key, value))(t)
	}
	return keys, prefix
}

func TestAStoreWithEveryKindOfFormat2OpensWhole(t *testing.T) {
	t.Parallel()
	const dir = "../testdata/format-2-complete"
	keys, prefix := putFixture(t, dir)

	// The backup gives the CA and the seal key, and the same keys, except what no restore brings back:
	// grants, approvals, sign-ins and a cluster's unused join token.
	restoredTo := "/" + Unique("fixture")
	at := newSite(t, OnEtcd(t, SharedEtcd(t).Addr, restoredTo, ""))
	OK(t, at.Run(t, "restore", Must(filepath.Abs(filepath.Join(dir, "backup.jsonl")))(t)))
	restored := Dump(t, EtcdClient(t), restoredTo)
	Contains(t, restored["clusters/edge"], `"labels":{"env":"prod"}`)
	Lacks(t, restored["clusters/edge"], "joinToken")
	leftOut := regexp.MustCompile(`^(lineage|clusters/edge|grants/|approvals/|sealed/(approvals|console|refresh))`)
	for key, value := range keys {
		if !leftOut.MatchString(key) && restored[key] != value {
			t.Errorf("%s was restored as %q", key, restored[key])
		}
	}

	g := StartGatewayIn(t, at.Dir, withConsole(t)+OnEtcd(t, SharedEtcd(t).Addr, prefix, ""))
	admin := g.As(t, g.Admin())
	type object struct{ Spec, Rules, Subjects, RoleRef any }
	for _, group := range []string{OwnPath, "/gatehouse/apis/rbac.authorization.k8s.io/v1/"} {
		for _, resource := range Decode[metav1.APIResourceList](t, admin.Get(strings.TrimSuffix(group, "/")).Is(t, 200).Body).APIResources {
			if !slices.Contains(resource.Verbs, "list") || resource.Name == "sessions" || resource.Name == "recordings" {
				continue
			}
			found := 0
			for key, value := range keys {
				name, isOfKind := strings.CutPrefix(key, resource.Name+"/")
				if !isOfKind || strings.HasPrefix(name, "gatehouse:") {
					continue // A later release may add to its default roles.
				}
				found++
				address := group + key
				if resource.Namespaced {
					address = group + "namespaces/" + path.Dir(name) + "/" + resource.Name + "/" + path.Base(name)
				}
				Equal(t, Decode[object](t, admin.Get(address).Is(t, 200).Body), Decode[object](t, value))
			}
			if found == 0 {
				t.Errorf("the fixture has no %s; a new kind needs a new format, with a fixture of its own", resource.Name)
			}
		}
	}

	ann := checkFixtureCredentials(t, g, dir)
	ann.Get(OwnPath+"denyrules").Is(t, 403, "Denied by the fixture")
	recording := g.LastRecording(t, "ann")
	Equal(t, recording.Status.Command, "echo for tests only")
	Lacks(t, fmt.Sprint(keys), "echo for tests only")
	ann.Get(OwnPath+"recordings/"+recording.Name+"/cast").Is(t, 200, `"for tests only\n"`)
}
