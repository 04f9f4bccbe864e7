package integration

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/crypto/ssh"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

const sshKeysPath = "/gatehouse/apis/gatehouse.auth/v1/sshkeys"

// keyFile is a private key's, made by ssh-keygen; the public one is beside it.
type keyFile string

func newKey(t testing.TB, args ...string) keyFile {
	t.Helper()
	path := filepath.Join(t.TempDir(), "id")
	ok(t, theLab.With(t.Context(), "", "ssh-keygen", append([]string{"-q", "-t", "ed25519", "-N", "", "-C", "me@laptop", "-f", path}, args...)...))
	return keyFile(path)
}

func (k keyFile) public() string { return string(k) + ".pub" }

func (k keyFile) fingerprint(t testing.TB, hash string) string {
	return strings.Fields(ok(t, theLab.With(t.Context(), "", "ssh-keygen", "-l", "-E", hash, "-f", k.public())))[1]
}

func (g *gateway) addKey(t testing.TB, user string, key keyFile, args ...string) string {
	t.Helper()
	return strings.TrimSpace(ok(t, g.admin().cli(t, append([]string{"sshkey", "add", key.public(), "--user", user}, args...)...)))
}

func (g *gateway) login(t testing.TB, env []string, args ...string) lab.Result {
	return theLab.Run(t.Context(), lab.Command{Name: "gatehouse", Env: env, Args: append([]string{"login", g.URL(), "--ssh", "-o", "token", "--ca-file", g.Data("pki/ca.crt")}, args...)})
}

func TestAKeyIsKnownByItsFingerprintAndHasOneOwner(t *testing.T) {
	t.Parallel()
	g := theGateway
	admin, alice, bob := g.admin(), g.addUser(t, unique("alice")+"@example.com"), g.addUser(t, unique("bob"))
	for _, kind := range [][]string{{"-t", "rsa", "-b", "2048"}, {"-t", "ecdsa", "-b", "384"}, nil} {
		key := newKey(t, kind...)
		record := decode[v1.SSHKey](t, g.as(t, admin).get(sshKeysPath+"/"+g.addKey(t, alice, key)).body)
		equal(t, []string{record.Status.Fingerprint, record.Status.FingerprintMD5}, []string{key.fingerprint(t, "sha256"), key.fingerprint(t, "md5")})
		contains(t, ok(t, admin.cli(t, "sshkey", "list", "--user", alice)), record.Name, record.Status.Fingerprint, record.Status.FingerprintMD5, "me@laptop")
	}

	key, name := newKey(t), bob+":laptop.home"
	equal(t, g.addKey(t, bob, key, "--name", name), name)
	before, line := g.as(t, admin).get(sshKeysPath+"/"+name).body, readFile(t, key.public())
	for _, text := range []string{line, "\ufeff# Mine.\r\n\r\n  " + strings.Replace(line, " me@laptop\n", "\tanother comment é \r\n", 1), strings.TrimSuffix(line, " me@laptop\n")} {
		again := admin.cli(t, "sshkey", "add", writeFile(t, "key.pub", []byte(text)), "--user", bob)
		equal(t, ok(t, again), name+"\n")
		contains(t, again.Stderr, "nothing changed")
	}
	fails(t, admin.cli(t, "sshkey", "add", key.public(), "--user", bob, "--name", "other"), "name is immutable")
	fails(t, admin.cli(t, "sshkey", "add", newKey(t).public(), "--user", bob, "--name", name), "fingerprint is immutable")
	fails(t, admin.cli(t, "sshkey", "add", key.public(), "--user", alice), "one owner", bob)
	c := g.as(t, admin)
	c.send("PATCH", sshKeysPath+"/"+name, fmt.Sprintf(`{"spec":{"publicKey":%q}}`, readFile(t, newKey(t).public())), asMerge).is(t, 422, "fingerprint is immutable")
	c.send("PATCH", sshKeysPath+"/"+name, `{"spec":{"user":"`+alice+`"}}`, asMerge).is(t, 422, "immutable")
	c.send("PATCH", sshKeysPath+"/"+name, `{"status":{"userUID":"other","fingerprint":"other"}}`, asMerge).is(t, 200)
	equal(t, decode[v1.SSHKey](t, c.get(sshKeysPath+"/"+name).body).Status, decode[v1.SSHKey](t, before).Status)

	// Of many at once, by POST and by PUT, one gets the key.
	contested, winners := readFile(t, newKey(t).public()), atomic.Int32{}
	var racing sync.WaitGroup
	for i := range 12 {
		racing.Go(func() {
			name := unique("racer")
			r := c.send([]string{"POST", "PUT"}[i%2], sshKeysPath+[]string{"", "/" + name}[i%2],
				fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"user":%q,"publicKey":%q}}`, name, []string{alice, bob}[i/2%2], contested))
			if r.code == 201 {
				winners.Add(1)
			} else if r.code != 409 {
				t.Error(r)
			}
		})
	}
	racing.Wait()
	equal(t, winners.Load(), 1)

	ok(t, admin.cli(t, "sshkey", "delete", key.fingerprint(t, "sha256")))
	fails(t, admin.cli(t, "sshkey", "delete", name), "no key")
	g.addKey(t, alice, key)
}

func TestAPrivateOrWeakKeyIsRefusedAndNeverEchoed(t *testing.T) {
	t.Parallel()
	g, key := theGateway, newKey(t)
	name, private := g.addUser(t, unique("careless")), readFile(t, string(key))
	secret := strings.Split(private, "\n")[4]
	add := func(file string) lab.Result { return g.admin().cli(t, "sshkey", "add", file, "--user", name) }
	public := readFile(t, key.public())
	ca := newKey(t)
	ok(t, theLab.With(t.Context(), "", "ssh-keygen", "-q", "-s", string(ca), "-I", "id", key.public()))
	var said string
	for file, want := range map[string]string{
		string(key): "this is a private key",
		writeFile(t, "both", []byte(public+private)):                                                                 "private key",
		writeFile(t, "bare", []byte(secret)):                                                                         "no OpenSSH public key",
		newKey(t, "-t", "rsa", "-b", "1024").public():                                                                "too weak",
		string(key) + "-cert.pub":                                                                                    "certificate",
		writeFile(t, "options", []byte(`from="10.0.0.1" `+public)):                                                   "options",
		writeFile(t, "wrapped", []byte(public[:40]+"\n"+public[40:])):                                                "line 1",
		writeFile(t, "escape", []byte(strings.Replace(public, "me@", "\x1b[2J", 1))):                                 "comment",
		writeFile(t, "rfc4716", []byte(ok(t, theLab.With(t.Context(), "", "ssh-keygen", "-e", "-f", key.public())))): "ssh-keygen -i",
		writeFile(t, "empty", nil):                                                                                   "no key",
	} {
		result := add(file)
		fails(t, result, file, want)
		said += result.Stderr
	}
	pasted := add(private)
	fails(t, pasted, "private key")
	c := g.as(t, g.admin())
	r := c.send("POST", sshKeysPath, fmt.Sprintf(`{"spec":{"user":%q,"publicKey":%q}}`, name, private)).is(t, 422, "private key")
	annotated := c.send("POST", sshKeysPath, fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}},"spec":{"user":%q,"publicKey":%q}}`, private, name, public)).is(t, 422, "private key")
	g.eventOf(t, annotated)
	lacks(t, said+pasted.Stderr+r.body+annotated.body+g.auditLog(t)+g.Log(), secret)
	equal(t, ok(t, g.admin().cli(t, "sshkey", "list", "--user", name)), "")
}

func TestAddingAKeyTakesAnAdministratorOrAFreshSignOn(t *testing.T) {
	t.Parallel()
	issuer := startProvider(t)
	g := startGateway(t, "authentication:\n  jwt:"+issuer.entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`))
	signOn := func(name string, since time.Duration, groups ...string) account {
		return g.accountWith(t, name, &clientcmdapi.AuthInfo{Token: issuer.idToken(t, login{subject: name, since: since, claims: map[string]any{"groups": groups}})})
	}
	alice, key := g.tokenFor(t, g.addUser(t, "alice", "dev")), newKey(t)
	bobs := g.addKey(t, g.addUser(t, "bob"), newKey(t))
	add := func(a account, args ...string) lab.Result {
		return a.cli(t, append([]string{"sshkey", "add", key.public()}, args...)...)
	}
	fresh := signOn("alice", 0, "dev")
	fails(t, add(alice), "single sign-on")
	fails(t, add(g.certFor(t, "alice")), "single sign-on")
	fails(t, add(signOn("alice", 6*time.Minute, "dev")), "of the last 5m")
	silent := issuer.idToken(t, login{subject: "alice", claims: map[string]any{"groups": []string{"dev"}}, noAuthTime: true})
	fails(t, add(g.accountWith(t, "alice", &clientcmdapi.AuthInfo{Token: silent})), "no auth_time")
	fails(t, add(signOn("alice", 0)), `the group "dev"`)
	fails(t, add(fresh, "--user", "bob"), `"issue"`)
	fails(t, add(fresh, "--name", "bob:laptop"), `begin with "alice:"`)
	fails(t, add(signOn("stranger", 0)), `"stranger" not found`, "user add")
	g.as(t, g.admin()).send("POST", sshKeysPath, fmt.Sprintf(`{"spec":{"publicKey":%q}}`, readFile(t, key.public())), "Impersonate-User: alice").is(t, 403)
	name := strings.TrimSpace(ok(t, add(fresh)))
	taken := add(signOn("bob", 0))
	fails(t, taken, "another user's")
	lacks(t, taken.Stderr, "alice")

	// A login's token adds no further key, and each user sees and deletes only their own.
	loggedIn := account{kubeconfig: writeFile(t, "kubeconfig", []byte(ok(t, g.login(t, nil, "--key", string(key), "-o", "kubeconfig"))))}
	fails(t, loggedIn.cli(t, "sshkey", "add", newKey(t).public()), "an SSH login cannot add")
	for _, a := range []account{alice, signOn("alice", time.Hour)} {
		listed := ok(t, a.cli(t, "sshkey", "list"))
		contains(t, listed, name)
		lacks(t, listed, "bob")
		g.as(t, a).get(sshKeysPath+"/"+bobs).is(t, 404)
		g.as(t, a).send("DELETE", sshKeysPath+"/"+bobs, "").is(t, 404)
		g.as(t, a).send("PATCH", sshKeysPath+"/"+name, "{}", asMerge).is(t, 403)
	}
	ok(t, alice.cli(t, "sshkey", "delete", name))

	// A deleted user's key opens nothing, also for a new user of that name, and is then reaped.
	g.addKey(t, "alice", key)
	ok(t, g.admin().cli(t, "user", "disable", "alice"))
	fails(t, g.login(t, nil, "--key", string(key)), "disabled")
	ok(t, g.admin().cli(t, "user", "delete", "alice"))
	g.addUser(t, "alice")
	equal(t, g.login(t, nil, "--key", string(key)).Code, 1)
	eventually(t, func() error { return g.as(t, g.admin()).get(sshKeysPath + "/" + name).expect(404) })
}

func TestLoginSignsWithARealAgentOrAFileAndEndsWithTheKey(t *testing.T) {
	t.Parallel()
	g, namespace := theGateway, newNamespace(t)
	name := g.addUser(t, unique("ssh"))
	bind(t, namespace, "view", user(name))
	socket := filepath.Join(must(theLab.NewDir("agent"))(t), "socket")
	agent, env := must(theLab.Start("", "ssh-agent", "-D", "-a", socket))(t), []string{"SSH_AUTH_SOCK=" + socket}
	t.Cleanup(agent.Kill)
	load := func(key keyFile) {
		eventually(t, func() error {
			return theLab.Run(t.Context(), lab.Command{Name: "ssh-add", Args: []string{string(key)}, Env: env}).Err()
		})
	}
	unknown, rsa, other := newKey(t), newKey(t, "-t", "rsa", "-b", "2048"), newKey(t, "-t", "ecdsa")
	fails(t, g.login(t, []string{"HOME=" + t.TempDir()}), "no SSH key", "--key")
	load(unknown)
	fails(t, g.login(t, env), "does not know the SSH key "+unknown.fingerprint(t, "sha256"), "sshkey add")
	load(rsa)
	keyName := g.addKey(t, name, rsa)
	g.addKey(t, name, other)

	first := g.login(t, env)
	token := strings.TrimSpace(ok(t, first))
	lacks(t, first.Stderr, "Warning")
	c := g.withToken(t, token).awaitRight(namespace)
	record := decode[v1.AccessToken](t, c.get(tokensPath+"/"+nameOf(token)).body)
	equal(t, record.Spec.User, name)
	equal(t, time.Until(record.Status.ExpiresAt.Time).Round(10*time.Minute), time.Hour)
	contains(t, findEvent(t, func() string { return g.auditLog(t) }, nameOf(token), "gatehouse.auth/issued").Annotations["gatehouse.auth/credential"], "sshkey:"+keyName)
	contains(t, g.login(t, env, "--ttl", "30d").Stderr, "sshLoginTTL")
	g.withToken(t, strings.TrimSpace(ok(t, g.login(t, env, "--scope", "user:info")))).get(configMaps(namespace)).is(t, 403, "scopes")

	// A file with a passphrase, or a public one, names the agent's key.
	ok(t, theLab.With(t.Context(), "", "ssh-keygen", "-q", "-p", "-N", "a passphrase", "-f", string(rsa)))
	ok(t, g.login(t, env, "--key", string(rsa)))
	ok(t, g.login(t, env, "--key", rsa.public()))
	fails(t, g.login(t, nil, "--key", string(rsa)), "passphrase", "ssh-add")
	fails(t, g.login(t, env, "--key", other.public()), "ssh-agent does not have")
	home := t.TempDir()
	check(t, os.Mkdir(home+"/.ssh", 0o700))
	check(t, os.WriteFile(home+"/.ssh/id_ecdsa", []byte(strings.ReplaceAll(readFile(t, string(other)), "\n", "\r\n")), 0o600))
	bystander := g.withToken(t, strings.TrimSpace(ok(t, g.login(t, []string{"HOME=" + home}))))
	fromContext := g.admin().issue(t, name, "login", "--ssh", "--key", string(other), "-o", "kubeconfig")
	equal(t, whoami(t, fromContext).Username, name)
	fails(t, account{}.cli(t, "login", g.URL(), "--ssh", "--key", string(other)), "certificate")
	fails(t, account{}.cli(t, "login", "http://"+g.Addr, "--ssh", "--key", string(other)), "https")

	derived := g.withToken(t, c.send("POST", tokensPath, "{}").token(t))
	open, spared := liveStreams{}, liveStreams{}
	open.follow("login", c.stream(configMaps(namespace)+"?watch=1").Body)
	open.follow("derived", derived.stream(configMaps(namespace)+"?watch=1").Body)
	spared.follow("other key", bystander.stream(configMaps(namespace)+"?watch=1").Body)
	ok(t, g.admin().cli(t, "sshkey", "delete", keyName))
	c.get("/api").is(t, 401)
	open.allEnd(t)
	spared.allOpen(t)
	equal(t, g.addKey(t, name, rsa), keyName)
	c.get("/api").is(t, 401)
	derived.get("/api").is(t, 401)
}

func TestAChallengeIsUsedOnceAndOnlyHere(t *testing.T) {
	t.Parallel()
	g, m, _ := mocked(t, "audit: {path: audit.log}\nauthentication: {anonymous: {enabled: false}, sshLoginTTL: 5m}")
	key := newKey(t)
	g.addKey(t, "alice", key)
	signer := must(ssh.ParsePrivateKey([]byte(readFile(t, string(key)))))(t)
	challenge := func(g *gateway) string { return g.anonymous(t).get("/gatehouse/login/ssh").is(t, 200).body }
	prove := func(address, challenge string) *caller {
		return g.withToken(t, must(sshkey.Prove(signer, address, challenge))(t))
	}

	c := prove(g.URL(), challenge(g))
	c.get("/api").is(t, 401, "only for creating")
	c.get(tokensPath).is(t, 401)
	c.send("POST", "/apis/gatehouse.auth/v1/accesstokens", "{}").is(t, 401)
	c.send("POST", tokensPath, "{}", "Impersonate-User: bob").is(t, 401)
	m.none(t)
	var used atomic.Int32
	var racing sync.WaitGroup
	for range 8 {
		racing.Go(func() {
			if r := c.send("POST", tokensPath, "{}"); r.code == 201 {
				used.Add(1)
			} else if err := r.expect(401, "has been used"); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	equal(t, used.Load(), 1)
	check(t, g.Stop())
	lacks(t, g.Log()+g.auditLog(t), c.token[len(sshkey.ProofPrefix):][:200])
	g.startAgain(t)
	g.withToken(t, c.token).send("POST", tokensPath, "{}").is(t, 401, "has been used")

	prove("https://other.example.com", challenge(g)).send("POST", tokensPath, "{}").is(t, 401, "was signed for")
	prove(g.URL(), challenge(theGateway)).send("POST", tokensPath, "{}").is(t, 401, "not this gateway's")
	prove(g.URL(), "9"+challenge(g)).send("POST", tokensPath, "{}").is(t, 401, "not this gateway's")
	prove(g.URL(), challenge(g)).send("POST", tokensPath, `{"spec":{"user":"bob"}}`).is(t, 403, "own user")
	forged := prove(g.URL(), challenge(g))
	forged.token = forged.token[:len(forged.token)-8] + "AAAAAAAA"
	forged.send("POST", tokensPath, "{}").is(t, 401, "signature")
	record := decode[v1.AccessToken](t, prove(g.URL(), challenge(g)).send("POST", tokensPath, "{}").is(t, 201).body)
	equal(t, record.Spec.TTL.Round(time.Minute), 5*time.Minute)

	// Another gateway that passes this one's challenge on gets a proof that is of no use here.
	relayed := make(chan string, 1)
	m.answer(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Gatehouse-Api", "v1"); r.Method == http.MethodGet {
			io.WriteString(w, challenge(g))
			return
		}
		relayed <- strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		json.NewEncoder(w).Encode(v1.AccessToken{})
	})
	account{kubeconfig: m.kubeconfig}.cli(t, "login", "--ssh", "--key", string(key))
	g.withToken(t, receive(t, "the proof", relayed)).send("POST", tokensPath, "{}").is(t, 401, "was signed for")

	rule := g.deny(t, "alice", `rules: [{apiGroups: [gatehouse.auth], resources: [accesstokens], verbs: [create]}]`)
	fails(t, g.login(t, nil, "--key", string(key)), rule)
}
