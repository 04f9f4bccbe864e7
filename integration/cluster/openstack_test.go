package cluster

import (
	"encoding/base64"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"golang.org/x/crypto/ssh"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// cloud follows Keystone's v3 password method and Nova's os-keypairs at microversion 2.1, as
// their API references describe them. No real cloud can be had on loopback.
type cloud struct {
	*Mock
	mu    sync.Mutex
	pairs map[string]string
	quota int
}

func startCloud(t *testing.T) *cloud {
	c := &cloud{Mock: StartMock(t), pairs: map[string]string{}, quota: 100}
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v3/auth/tokens", c.signIn)
	routes.HandleFunc("GET /compute/v2.1/os-keypairs/{name}", func(w http.ResponseWriter, r *http.Request) {
		c.show(w, r.PathValue("name"))
	})
	routes.HandleFunc("POST /compute/v2.1/os-keypairs", c.create)
	routes.HandleFunc("DELETE /compute/v2.1/os-keypairs/{name}", func(w http.ResponseWriter, r *http.Request) {
		delete(c.pairs, r.PathValue("name"))
		w.WriteHeader(http.StatusAccepted)
	})
	c.Answer(func(w http.ResponseWriter, r *http.Request) {
		c.mu.Lock()
		defer c.mu.Unlock()
		w.Header().Set("Content-Type", "application/json")
		if strings.HasPrefix(r.URL.Path, "/compute") && r.Header.Get("X-Auth-Token") != "a-keystone-token" {
			fault(w, "unauthorized", 401, "The request needs authentication.")
			return
		}
		routes.ServeHTTP(w, r)
	})
	return c
}

func fault(w http.ResponseWriter, kind string, code int, message string) {
	w.WriteHeader(code)
	fmt.Fprintf(w, `{%q:{"code":%d,"message":%q}}`, kind, code, message)
}

func (c *cloud) signIn(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	if Containing(string(body), `"user":{"domain":{"name":"People"},"name":"ops","password":"hunter2"}`,
		`"project":{"domain":{"id":"default"},"name":"infra"}`) != nil {
		fault(w, "error", 401, "The request needs authentication.")
		return
	}
	w.Header().Set("X-Subject-Token", "a-keystone-token")
	w.WriteHeader(http.StatusCreated)
	fmt.Fprintf(w, `{"token":{"expires_at":"2100-01-01T00:00:00.000000Z","catalog":[{"type":"compute","name":"nova",
"endpoints":[{"interface":"public","region":"west","region_id":"west","url":"%[1]s/west/v2.1"},
{"interface":"public","region":"north","region_id":"north","url":"%[1]s/compute/v2.1"}]}]}}`, c.URL)
}

func (c *cloud) show(w http.ResponseWriter, name string) {
	public, _, _, _, err := ssh.ParseAuthorizedKey([]byte(c.pairs[name]))
	if err != nil {
		fault(w, "itemNotFound", 404, "There is no such key pair.")
		return
	}
	fmt.Fprintf(w, `{"keypair":{"name":%q,"public_key":%q,"fingerprint":%q,"user_id":"ops"}}`,
		name, c.pairs[name], ssh.FingerprintLegacyMD5(public))
}

func (c *cloud) create(w http.ResponseWriter, r *http.Request) {
	var asked struct{ Keypair map[string]string }
	json.NewDecoder(r.Body).Decode(&asked)
	switch name := asked.Keypair["name"]; {
	case !regexp.MustCompile(`^[A-Za-z0-9 _-]{1,255}$`).MatchString(name) || len(asked.Keypair) != 2 || asked.Keypair["public_key"] == "":
		fault(w, "badRequest", 400, "The key pair is not valid.")
	case strings.HasPrefix(asked.Keypair["public_key"], "sk-"):
		fault(w, "badRequest", 400, "No fingerprint can be made.")
	case c.pairs[name] != "":
		fault(w, "conflictingRequest", 409, "The key pair exists.")
	case len(c.pairs) >= c.quota:
		fault(w, "forbidden", 403, "The quota of key pairs is used up.")
	default:
		c.pairs[name] = asked.Keypair["public_key"]
		c.show(w, name)
	}
}

func (c *cloud) with(change func()) map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
	return maps.Clone(c.pairs)
}

func TestKeysAreReconciledIntoNovaKeyPairs(t *testing.T) {
	t.Parallel()
	g, c := SharedGateway(t), startCloud(t)
	owner, laptop, desk := g.AddUser(t, Unique("ops")), NewKey(t), NewKey(t, "-t", "rsa", "-b", "2048")
	g.AddKey(t, owner, laptop, "--name", owner+":laptop.home")
	g.AddKey(t, owner, desk, "--name", owner+":desk")
	caFile := WriteFile(t, "ca.crt", c.CA.Pair.Cert)
	variables := []string{
		"OS_AUTH_URL=" + c.URL + "/v3", "OS_USERNAME=ops", "OS_PASSWORD=hunter2", "OS_USER_DOMAIN_NAME=People", "OS_PROJECT_NAME=infra",
		"OS_PROJECT_DOMAIN_ID=default", "OS_REGION_NAME=north", "OS_INTERFACE=public", "OS_IDENTITY_API_VERSION=3", "OS_CACERT=" + caFile,
	}
	file := func(text string) []string {
		return []string{"OS_CLOUD=lab", "OS_CLIENT_CONFIG_FILE=" + WriteFile(t, "clouds.yaml", []byte(text))}
	}
	clouds := fmt.Sprintf("clouds:\r\n  lab:\r\n    cacert: %s\r\n    region_name: north\r\n"+
		"    auth: {auth_url: %q, username: ops, password: hunter2, "+
		"user_domain_name: People, project_name: infra, project_domain_id: default}\r\n", caFile, c.URL+"/v3")
	publish := func(env []string, args ...string) lab.Result {
		result := Lab(t).Run(t.Context(), lab.Command{
			Name: "gatehouse", Env: env,
			Args: append([]string{"sshkey", "publish", "openstack", "--kubeconfig", g.AdminKubeconfig()}, args...),
		})
		Lacks(t, result.Stdout+result.Stderr, "hunter2", "a-keystone-token")
		return result
	}
	pairs := func() map[string]string { return c.with(func() {}) }

	Contains(t, OK(t, publish(variables, "--user", owner, "--dry-run")), "create "+owner+"_laptop-home", "create "+owner+"_desk")
	c.with(func() { c.quota = 1 })
	Fails(t, publish(variables, "--user", owner), "quota")
	Equal(t, len(pairs()), 0)
	c.with(func() { c.quota = 100 })
	OK(t, publish(variables, laptop.Fingerprint(t, "sha256")))
	Equal(t, pairs(), map[string]string{owner + "_laptop-home": strings.TrimSuffix(ReadFile(t, laptop.Public()), " me@laptop\n")})

	c.with(func() { c.pairs[owner+"_laptop-home"] += " another comment\n" })
	plan := Decode[reconcile.Plan](t, OK(t, publish(file("\ufeff"+clouds), "--user", owner, "-o", "json")))
	Equal(t, []int{plan.Count(reconcile.Create), plan.Count(reconcile.Keep)}, []int{1, 1})
	c.Take()
	Equal(t, OK(t, publish(file(clouds), "--user", owner)), "")
	Equal(t, slices.ContainsFunc(c.Take(), func(r SeenRequest) bool {
		return r.Method != http.MethodGet && strings.Contains(r.URL.Path, "keypairs")
	}), false)

	// One that Nova cannot read holds up no other.
	securityKey := base64.StdEncoding.EncodeToString(ssh.Marshal(struct{ Type, Key, Application string }{
		ssh.KeyAlgoSKED25519, fmt.Sprintf("%32s", owner), "ssh:",
	}))
	OK(t, g.Admin().CLI(t, "sshkey", "add", WriteFile(t, "sk.pub", []byte(ssh.KeyAlgoSKED25519+" "+securityKey)),
		"--user", owner, "--name", owner+":a-token"))
	c.with(func() { delete(c.pairs, owner+"_desk") })
	Contains(t, Says(t, publish(variables, "--user", owner)), "refuses security keys", "Created 1", "1 skipped")

	before := c.with(func() { c.pairs[owner+"_desk"] = ReadFile(t, NewKey(t).Public()) })
	g.AddKey(t, owner, NewKey(t), "--name", owner+":new")
	Fails(t, publish(variables, "--user", owner), owner+"_desk is another key", desk.Fingerprint(t, "sha256"), "never overwritten")
	g.AddKey(t, owner, NewKey(t), "--name", owner+"_NEW")
	Fails(t, publish(variables, owner+":new", owner+"_NEW"), "collides", owner+":new")
	Equal(t, pairs(), before)

	Fails(t, publish(variables), "choose the keys")
	Fails(t, publish(variables, "absent"), "no key")
	Fails(t, publish(nil, owner+":new"), "--cloud", "OS_AUTH_URL")
	Fails(t, publish(append(variables, "OS_PASSWORD=wrong"), owner+":new"), "cannot sign in")
	Fails(t, publish(append(variables, "OS_CACERT="), owner+":new"), "certificate")
	Fails(t, publish(variables, owner+":new", "--region", "south"), `region "south"`)
	Fails(t, publish(file(clouds), owner+":new", "--cloud", "other"), `"other" not found`)
	Fails(t, publish(file("clouds: {lab: {region_name: north}}"), owner+":new"), "auth")
	Fails(t, publish(file("clouds: {lab: {auth: hunter2}}"), owner+":new"), "wrong type")
	Fails(t, publish(file("clouds: {lab: {auth: {password: *hunter2}}}"), owner+":new"), "clouds.yaml", "quote a value")
	Fails(t, publish(file(""), owner+":new"), "clouds.yaml", "empty")
	Fails(t, publish(file(strings.Replace(clouds, "region_name: north", "regions: [north]", 1)), owner+":new"),
		`["north" "west"]`, "--region")

	OK(t, publish(variables, owner+":new", "--kubeconfig", g.TokenFor(t, owner).Kubeconfig))
	OK(t, g.Admin().CLI(t, "user", "disable", owner))
	Fails(t, publish(variables, owner+"_NEW"), "disabled")
}
