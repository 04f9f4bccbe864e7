package cluster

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

	v1 "github.com/gatehouse/gatehouse/api/v1"
	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
)

func TestAKeyIsKnownByItsFingerprintAndHasOneOwner(t *testing.T) {
	t.Parallel()
	g := SharedGateway(t)
	admin, alice, bob := g.Admin(), g.AddUser(t, Unique("alice")+"@example.com"), g.AddUser(t, Unique("bob"))
	for _, kind := range [][]string{{"-t", "rsa", "-b", "2048"}, {"-t", "ecdsa", "-b", "384"}, nil} {
		key := NewKey(t, kind...)
		record := Decode[v1.SSHKey](t, g.As(t, admin).Get(SSHKeysPath+"/"+g.AddKey(t, alice, key)).Body)
		Equal(t, []string{record.Status.Fingerprint, record.Status.FingerprintMD5},
			[]string{key.Fingerprint(t, "sha256"), key.Fingerprint(t, "md5")})
		Contains(t, OK(t, admin.CLI(t, "sshkey", "list", "--user", alice)), record.Name,
			record.Status.Fingerprint, record.Status.FingerprintMD5, "me@laptop")
	}

	key, name := NewKey(t), bob+":laptop.home"
	Equal(t, g.AddKey(t, bob, key, "--name", name), name)
	before, line := g.As(t, admin).Get(SSHKeysPath+"/"+name).Body, ReadFile(t, key.Public())
	for _, text := range []string{
		line, "\ufeff# Mine.\r\n\r\n  " + strings.Replace(line, " me@laptop\n", "\tanother comment é \r\n", 1),
		strings.TrimSuffix(line, " me@laptop\n"),
	} {
		again := admin.CLI(t, "sshkey", "add", WriteFile(t, "key.pub", []byte(text)), "--user", bob)
		Equal(t, OK(t, again), name+"\n")
		Contains(t, again.Stderr, "nothing changed")
	}
	Fails(t, admin.CLI(t, "sshkey", "add", key.Public(), "--user", bob, "--name", "other"), "name is immutable")
	Fails(t, admin.CLI(t, "sshkey", "add", NewKey(t).Public(), "--user", bob, "--name", name), "fingerprint is immutable")
	Fails(t, admin.CLI(t, "sshkey", "add", key.Public(), "--user", alice), "one owner", bob)
	c := g.As(t, admin)
	c.Send("PATCH", SSHKeysPath+"/"+name, fmt.Sprintf(`{"spec":{"publicKey":%q}}`, ReadFile(t, NewKey(t).Public())), AsMerge).
		Is(t, 422, "fingerprint is immutable")
	c.Send("PATCH", SSHKeysPath+"/"+name, `{"spec":{"user":"`+alice+`"}}`, AsMerge).Is(t, 422, "immutable")
	c.Send("PATCH", SSHKeysPath+"/"+name, `{"status":{"userUID":"other","fingerprint":"other"}}`, AsMerge).Is(t, 200)
	Equal(t, Decode[v1.SSHKey](t, c.Get(SSHKeysPath+"/"+name).Body).Status, Decode[v1.SSHKey](t, before).Status)

	// Of many at once, by POST and by PUT, one gets the key.
	contested, winners := ReadFile(t, NewKey(t).Public()), atomic.Int32{}
	var racing sync.WaitGroup
	for i := range 12 {
		racing.Go(func() {
			name := Unique("racer")
			r := c.Send([]string{"POST", "PUT"}[i%2], SSHKeysPath+[]string{"", "/" + name}[i%2],
				fmt.Sprintf(`{"metadata":{"name":%q},"spec":{"user":%q,"publicKey":%q}}`, name, []string{alice, bob}[i/2%2], contested))
			if r.Code == 201 {
				winners.Add(1)
			} else if r.Code != 409 {
				t.Error(r)
			}
		})
	}
	racing.Wait()
	Equal(t, winners.Load(), 1)

	OK(t, admin.CLI(t, "sshkey", "delete", key.Fingerprint(t, "sha256")))
	Fails(t, admin.CLI(t, "sshkey", "delete", name), "no key")
	g.AddKey(t, alice, key)
}

func TestAPrivateOrWeakKeyIsRefusedAndNeverEchoed(t *testing.T) {
	t.Parallel()
	g, key := SharedGateway(t), NewKey(t)
	name, private := g.AddUser(t, Unique("careless")), ReadFile(t, string(key))
	secret := strings.Split(private, "\n")[4]
	add := func(file string) lab.Result { return g.Admin().CLI(t, "sshkey", "add", file, "--user", name) }
	public := ReadFile(t, key.Public())
	ca := NewKey(t)
	OK(t, Lab(t).With(t.Context(), "", "ssh-keygen", "-q", "-s", string(ca), "-I", "id", key.Public()))
	var said string
	for file, want := range map[string]string{
		string(key): "this is a private key",
		WriteFile(t, "both", []byte(public+private)): "private key",
		WriteFile(t, "bare",
			[]byte(secret)): "no OpenSSH public key",
		NewKey(t, "-t", "rsa", "-b", "1024").Public():                                                                "too weak",
		string(key) + "-cert.pub":                                                                                    "certificate",
		WriteFile(t, "options", []byte(`from="10.0.0.1" `+public)):                                                   "options",
		WriteFile(t, "wrapped", []byte(public[:40]+"\n"+public[40:])):                                                "line 1",
		WriteFile(t, "escape", []byte(strings.Replace(public, "me@", "\x1b[2J", 1))):                                 "comment",
		WriteFile(t, "rfc4716", []byte(OK(t, Lab(t).With(t.Context(), "", "ssh-keygen", "-e", "-f", key.Public())))): "ssh-keygen -i",
		WriteFile(t, "empty", nil):                                                                                   "no key",
	} {
		result := add(file)
		Fails(t, result, file, want)
		said += result.Stderr
	}
	pasted := add(private)
	Fails(t, pasted, "private key")
	c := g.As(t, g.Admin())
	r := c.Send("POST", SSHKeysPath, fmt.Sprintf(`{"spec":{"user":%q,"publicKey":%q}}`, name, private)).Is(t, 422, "private key")
	annotated := c.Send("POST", SSHKeysPath, fmt.Sprintf(`{"metadata":{"annotations":{"a":%q}},"spec":{"user":%q,"publicKey":%q}}`,
		private, name, public)).Is(t, 422, "private key")
	g.EventOf(t, annotated)
	Lacks(t, said+pasted.Stderr+r.Body+annotated.Body+g.AuditLog(t)+g.Log(), secret)
	Equal(t, OK(t, g.Admin().CLI(t, "sshkey", "list", "--user", name)), "")
}

func TestLoginSignsWithARealAgentOrAFileAndEndsWithTheKey(t *testing.T) {
	t.Parallel()
	g, namespace := SharedGateway(t), NewNamespace(t)
	name := g.AddUser(t, Unique("ssh"))
	Bind(t, namespace, "view", User(name))
	socket := filepath.Join(Must(Lab(t).NewDir("agent"))(t), "socket")
	agent, env := Must(Lab(t).Start("", "ssh-agent", "-D", "-a", socket))(t), []string{"SSH_AUTH_SOCK=" + socket}
	t.Cleanup(agent.Kill)
	load := func(key KeyFile) {
		Eventually(t, func() error {
			return Lab(t).Run(t.Context(), lab.Command{Name: "ssh-add", Args: []string{string(key)}, Env: env}).Err()
		})
	}
	unknown, rsa, other := NewKey(t), NewKey(t, "-t", "rsa", "-b", "2048"), NewKey(t, "-t", "ecdsa")
	Fails(t, g.Login(t, []string{"HOME=" + t.TempDir()}), "no SSH key", "--key")
	load(unknown)
	Fails(t, g.Login(t, env), "does not know the SSH key "+unknown.Fingerprint(t, "sha256"), "sshkey add")
	load(rsa)
	keyName := g.AddKey(t, name, rsa)
	g.AddKey(t, name, other)

	first := g.Login(t, env)
	token := strings.TrimSpace(OK(t, first))
	Lacks(t, first.Stderr, "Warning")
	c := g.WithToken(t, token).AwaitRight(namespace)
	record := Decode[v1.AccessToken](t, c.Get(TokensPath+"/"+NameOf(token)).Body)
	Equal(t, record.Spec.User, name)
	Equal(t, time.Until(record.Status.ExpiresAt.Time).Round(10*time.Minute), time.Hour)
	Contains(t, FindEvent(t, func() string { return g.AuditLog(t) }, NameOf(token),
		"gatehouse.auth/issued").Annotations["gatehouse.auth/credential"], "sshkey:"+keyName)
	Contains(t, g.Login(t, env, "--ttl", "30d").Stderr, "sshLoginTTL")
	g.WithToken(t, strings.TrimSpace(OK(t, g.Login(t, env, "--scope", "user:info")))).Get(ConfigMaps(namespace)).Is(t, 403, "scopes")

	// A file with a passphrase, or a public one, names the agent's key.
	OK(t, Lab(t).With(t.Context(), "", "ssh-keygen", "-q", "-p", "-N", "a passphrase", "-f", string(rsa)))
	OK(t, g.Login(t, env, "--key", string(rsa)))
	OK(t, g.Login(t, env, "--key", rsa.Public()))
	Fails(t, g.Login(t, nil, "--key", string(rsa)), "passphrase", "ssh-add")
	Fails(t, g.Login(t, env, "--key", other.Public()), "ssh-agent does not have")
	home := t.TempDir()
	Check(t, os.Mkdir(home+"/.ssh", 0o700))
	Check(t, os.WriteFile(home+"/.ssh/id_ecdsa", []byte(strings.ReplaceAll(ReadFile(t, string(other)), "\n", "\r\n")), 0o600))
	bystander := g.WithToken(t, strings.TrimSpace(OK(t, g.Login(t, []string{"HOME=" + home}))))
	fromContext := g.Admin().Issue(t, name, "login", "--ssh", "--key", string(other), "-o", "kubeconfig")
	Equal(t, whoami(t, fromContext).Username, name)
	Fails(t, Account{}.CLI(t, "login", g.URL(), "--ssh", "--key", string(other)), "certificate")
	Fails(t, Account{}.CLI(t, "login", "http://"+g.Addr, "--ssh", "--key", string(other)), "https")

	derived := g.WithToken(t, c.Send("POST", TokensPath, "{}").Token(t))
	open, spared := LiveStreams{}, LiveStreams{}
	open.Follow("login", c.Stream(ConfigMaps(namespace)+"?watch=1").Body)
	open.Follow("derived", derived.Stream(ConfigMaps(namespace)+"?watch=1").Body)
	spared.Follow("other key", bystander.Stream(ConfigMaps(namespace)+"?watch=1").Body)
	OK(t, g.Admin().CLI(t, "sshkey", "delete", keyName))
	c.Get("/api").Is(t, 401)
	open.AllEnd(t)
	spared.AllOpen(t)
	Equal(t, g.AddKey(t, name, rsa), keyName)
	c.Get("/api").Is(t, 401)
	derived.Get("/api").Is(t, 401)
}

func TestAChallengeIsUsedOnceAndOnlyHere(t *testing.T) {
	t.Parallel()
	g, m, _ := Mocked(t, "audit: {path: audit.log}\nauthentication: {anonymous: {enabled: false}, sshLoginTTL: 5m}")
	key := NewKey(t)
	g.AddKey(t, "alice", key)
	signer := Must(ssh.ParsePrivateKey([]byte(ReadFile(t, string(key)))))(t)
	challenge := func(g *Gateway) string { return g.Anonymous(t).Get("/gatehouse/login/ssh").Is(t, 200).Body }
	prove := func(address, challenge string) *Caller {
		return g.WithToken(t, Must(sshkey.Prove(signer, address, challenge))(t))
	}

	c := prove(g.URL(), challenge(g))
	c.Get("/api").Is(t, 401, "only for creating")
	c.Get(TokensPath).Is(t, 401)
	c.Send("POST", "/apis/gatehouse.auth/v1/accesstokens", "{}").Is(t, 401)
	c.Send("POST", TokensPath, "{}", "Impersonate-User: bob").Is(t, 401)
	m.None(t)
	var used atomic.Int32
	var racing sync.WaitGroup
	for range 8 {
		racing.Go(func() {
			if r := c.Send("POST", TokensPath, "{}"); r.Code == 201 {
				used.Add(1)
			} else if err := r.Expect(401, "has been used"); err != nil {
				t.Error(err)
			}
		})
	}
	racing.Wait()
	Equal(t, used.Load(), 1)
	Check(t, g.Stop())
	Lacks(t, g.Log()+g.AuditLog(t), c.Token[len(sshkey.ProofPrefix):][:200])
	g.StartAgain(t)
	g.WithToken(t, c.Token).Send("POST", TokensPath, "{}").Is(t, 401, "has been used")

	prove("https://other.example.com", challenge(g)).Send("POST", TokensPath, "{}").Is(t, 401, "was signed for")
	prove(g.URL(), challenge(SharedGateway(t))).Send("POST", TokensPath, "{}").Is(t, 401, "not this gateway's")
	prove(g.URL(), "9"+challenge(g)).Send("POST", TokensPath, "{}").Is(t, 401, "not this gateway's")
	prove(g.URL(), challenge(g)).Send("POST", TokensPath, `{"spec":{"user":"bob"}}`).Is(t, 403, "own user")
	forged := prove(g.URL(), challenge(g))
	forged.Token = forged.Token[:len(forged.Token)-8] + "AAAAAAAA"
	forged.Send("POST", TokensPath, "{}").Is(t, 401, "signature")
	record := Decode[v1.AccessToken](t, prove(g.URL(), challenge(g)).Send("POST", TokensPath, "{}").Is(t, 201).Body)
	Equal(t, record.Spec.TTL.Round(time.Minute), 5*time.Minute)

	// Another gateway that passes this one's challenge on gets a proof that is of no use here.
	relayed := make(chan string, 1)
	m.Answer(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Gatehouse-Api", "v1")
		if r.Method == http.MethodGet {
			io.WriteString(w, challenge(g))
			return
		}
		relayed <- strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")
		json.NewEncoder(w).Encode(v1.AccessToken{})
	})
	Account{Kubeconfig: m.Kubeconfig}.CLI(t, "login", "--ssh", "--key", string(key))
	g.WithToken(t, Receive(t, "the proof", relayed)).Send("POST", TokensPath, "{}").Is(t, 401, "was signed for")

	rule := g.Deny(t, "alice", `rules: [{apiGroups: [gatehouse.auth], resources: [accesstokens], verbs: [create]}]`)
	Fails(t, g.Login(t, nil, "--key", string(key)), rule)
}
