package integration

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// host is a folder in which declarations are applied.
type host struct {
	t   *testing.T
	dir string
}

func newHost(t *testing.T) host { return host{t, t.TempDir()} }

func (h host) path(name string) string { return filepath.Join(h.dir, "pki", name) }

func (h host) run(verb, declaration string, args ...string) lab.Result {
	path := filepath.Join(h.dir, "pki.yaml")
	check(h.t, os.WriteFile(path, []byte(declaration), 0o600))
	// The modes must not depend on the umask.
	return theLab.With(h.t.Context(), "", "sh", append([]string{"-c", `umask 077; exec "$@"`, "sh", theLab.Programs["gatehouse"], "pki", verb, "-f", path}, args...)...)
}

// apply returns what was changed, and demands that the plan foretold it and that nothing is left.
func (h host) apply(declaration string, args ...string) string {
	h.t.Helper()
	before := h.state()
	planned := ok(h.t, h.run("plan", declaration, args...))
	equal(h.t, h.state(), before)
	equal(h.t, ok(h.t, h.run("apply", declaration, args...)), planned)
	after := h.state()
	equal(h.t, ok(h.t, h.run("apply", declaration, args...)), "")
	equal(h.t, h.state(), after)
	return strings.ReplaceAll(planned, h.path("")+"/", "")
}

func (h host) refuses(declaration string, parts ...string) {
	h.t.Helper()
	before, result := h.state(), h.run("apply", declaration)
	fails(h.t, result, parts...)
	lacks(h.t, result.Stderr, "PRIVATE")
	equal(h.t, h.state(), before)
}

func (h host) state() map[string]string {
	files := map[string]string{}
	filepath.WalkDir(h.path(""), func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			info := must(entry.Info())(h.t)
			content, _ := os.ReadFile(path)
			files[strings.TrimPrefix(path, h.path(""))] = fmt.Sprintf("%04o %d %s", info.Mode().Perm(), atomicfile.OwnerOf(info).UID, content)
		}
		return nil
	})
	return files
}

func (h host) certs(name string) []*x509.Certificate {
	return must(pki.ReadCertificates(h.path(name)))(h.t)
}

func (h host) put(name, content string) {
	check(h.t, os.WriteFile(h.path(name), []byte(content), 0o600))
}

// resign gives a certificate other dates.
func (h host) resign(name string, from, until time.Duration) {
	cert := h.certs(name)[0]
	cert.NotBefore, cert.NotAfter = time.Now().Add(from), time.Now().Add(until)
	h.put(name, string(pki.EncodeDER(must(x509.CreateCertificate(rand.Reader, cert, h.certs("ca.crt")[0], cert.PublicKey, must(pki.ReadKey(h.path("ca.key")))(h.t)))(h.t))))
}

const declaration = `
apiVersion: gatehouse.auth/v1
kind: PKI
authorities: [{name: ca, commonName: Ours, copies: [{dir: signer}]}]
servers: [{name: web, hosts: [Web.Example.com., "::1", 10.0.0.1]}]
clients:
- {name: app, dir: app, groups: [b, a], lifetime: 90d, kubeconfig: {server: "https://gateway.example.com"}}
- {name: extra, hostRoles: [control-plane], keyType: ed25519}
`

func edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(declaration) }

func TestPKIChangesOnlyWhatDiffers(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	contains(t, h.apply(declaration), "create ca.crt", "create app/app.kubeconfig")
	modes := map[string]string{}
	for name, state := range h.state() {
		modes[name] = state[:4]
	}
	equal(t, modes, map[string]string{
		"": "0755", "/app": "0755", "/signer": "0755", "/ca.crt": "0644", "/ca.key": "0600", "/signer/ca.crt": "0644", "/signer/ca.key": "0600",
		"/web.crt": "0644", "/web.key": "0600", "/app/app.crt": "0644", "/app/app.key": "0600", "/app/app.kubeconfig": "0600",
	})
	must(h.certs("web.crt")[0].Verify(x509.VerifyOptions{Roots: pki.Pool(h.certs("ca.crt")...), DNSName: "web.example.com"}))(t)
	equal(t, h.certs("app/app.crt")[0].Subject.String(), "CN=app,O=a+O=b")
	equal(t, h.apply(declaration, "--host-role", "control-plane"), "create extra.key (client \"extra\": a new ed25519 key)\ncreate extra.crt (client \"extra\": a new certificate)\n")
	fails(t, h.run("apply", declaration, "--host-role", "controlplane"), `"control-plane"`)

	// Other spellings, of the declaration and of the files, are no difference.
	h.put("web.crt", "\ufeffA remark\r\n"+strings.ReplaceAll(readFile(t, h.path("web.crt")), "\n", "\r\n"))
	h.put("app/app.kubeconfig", "# Mine.\n"+readFile(t, h.path("app/app.kubeconfig")))
	equal(t, h.apply("\ufeff"+edited("[b, a]", "[a, b, a]", `Web.Example.com., "::1"`, `"0:0::1", web.example.com`, "\n", "\r\n", "90d", "2160h")), "")

	key := readFile(t, h.path("app/app.key"))
	changed := decode[reconcile.Plan](t, ok(t, h.run("plan", edited("10.0.0.1", "10.0.0.2"), "-o", "json")))
	equal(t, []int{changed.Count(reconcile.Update), changed.Count(reconcile.Skip), changed.Count(reconcile.Keep)}, []int{1, 1, 11})
	contains(t, h.apply(edited("10.0.0.1", "10.0.0.2", "[b, a]", "[c]")), `update web.crt (server "web": hosts:`, "update app/app.crt", "groups:", "update app/app.kubeconfig")
	h.apply(declaration)
	check(t, os.Chmod(h.path("ca.key"), 0o644))
	check(t, os.Chmod(h.path("app"), 0o777))
	equal(t, h.apply(declaration), "update app (folder: mode: 0777, wanted 0755)\nupdate ca.key (authority \"ca\": mode: 0644, wanted 0600)\n")

	h.resign("app/app.crt", -59*24*time.Hour, 31*24*time.Hour)
	lacks(t, h.apply(declaration), "app.crt")
	h.resign("app/app.crt", -61*24*time.Hour, 29*24*time.Hour)
	contains(t, h.apply(declaration), "update app/app.crt (client \"app\": it ends on")
	equal(t, time.Until(h.certs("app/app.crt")[0].NotAfter) > 89*24*time.Hour, true)
	equal(t, readFile(t, h.path("app/app.key")) == key, true)
	equal(t, string(account{kubeconfig: h.path("app/app.kubeconfig")}.pair(t).Cert), readFile(t, h.path("app/app.crt")))
	check(t, os.Remove(h.path("web.key")))
	contains(t, h.apply(declaration), "its key is lost")
	must(pki.ReadPair(h.path("web.crt"), h.path("web.key")))(t)
}

func TestPKIRefusesByNameAndLeavesTheOldFilesWorking(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.apply(declaration)
	h.refuses(edited("Ours", "Theirs"), "ca.crt", "commonName is immutable")
	h.refuses(edited("commonName", "keyType: rsa-2048, commonName"), "ca.crt", "keyType is immutable")
	h.refuses(edited("name: app,", "name: app, user: root,"), "app.crt", "user is immutable")
	h.refuses("authorities: [{name: ca}, {name: other}]\nservers: [{name: web, authority: other, hosts: [a]}]", "web.crt", "authority is immutable")
	h.refuses("authorities: [{name: other}]\nservers: [{name: ca, hosts: [a]}]", "ca.crt is a CA")
	h.refuses(edited("name: app,", "name: app, owner: no-such-user,"), "app.key", `"no-such-user" is unknown`)
	h.refuses(edited("name: app,", "name: app, owner: root,"), "unprivileged")
	for change, want := range map[[2]string]string{
		{"ed25519", "rsa-1024"}: "too weak", {"hosts:", "host:"}: `"servers[0].host": unknown key`, {"10.0.0.1", "'a:443'"}: "without a scheme or a port",
		{"name: web", "name: ca"}: "also the file of", {"https://", "http://"}: "kubeconfig.server", {"90d", "90"}: "clients.lifetime: must be a length of time",
		{"10.0.0.1", "10.0.0.256"}:    "not an IP address",
		{"name: web", "name: ../web"}: "name: must", {"kind: PKI", "kind: GatewayConfiguration"}: "must be a PKI", {"[b, a]", `[" system:masters"]`}: "white space",
	} {
		h.refuses(edited(change[0], change[1]), "pki.yaml is not valid", want)
	}

	with := func(name, content string, parts ...string) {
		t.Helper()
		old := readFile(t, h.path(name))
		if h.put(name, content); content == "" {
			check(t, os.Remove(h.path(name)))
		}
		h.refuses(declaration, parts...)
		h.put(name, old)
	}
	weak := string(must(pki.EncodeKey(must(rsa.GenerateKey(rand.Reader, 1024))(t)))(t))
	with("web.key", weak, "web.key", "too weak")
	with("web.key", readFile(t, h.path("app/app.key")), "web.key does not match", "web.crt")
	with("ca.key", readFile(t, h.path("app/app.key")), "ca.key does not match")
	with("ca.key", "", "never replaced", "ca.key")
	with("ca.crt", readFile(t, h.path("ca.key")), "ca.crt", "certificates in PEM form")
	with("signer/ca.key", readFile(t, h.path("app/app.key")), "signer/ca.crt", "never replaced")
	with("app/app.kubeconfig", readFile(t, theCluster.AdminKubeconfig), "other credentials")
	with("app/app.kubeconfig", "users:\n\t- token: PRIVATE", "app.kubeconfig is no valid kubeconfig")
	h.apply(declaration)
	lacks(t, h.run("apply", edited("Ours", "Theirs")).Stderr, "web")
	h.refuses("authorities: [{name: brought, certFile: pki/web.crt}]", "web.crt", "not a CA")
	check(t, os.Remove(h.path("ca.crt")))
	contains(t, h.apply(edited("Ours", "Renamed")), "the CA has another name")
	must(h.certs("web.crt")[0].Verify(x509.VerifyOptions{Roots: pki.Pool(h.certs("ca.crt")...)}))(t)
	check(t, os.Remove(h.path("ca.crt")))
	h.apply(declaration)

	// A CA that is lost is not made anew under the certificates that it signed.
	lost := newHost(t)
	lost.apply(declaration)
	os.Remove(lost.path("ca.key"))
	os.Remove(lost.path("ca.crt"))
	lost.refuses(declaration, "web.crt", "if that CA is lost, restore it")

	check(t, os.Rename(h.path("app/app.key"), h.path("app/moved")))
	check(t, os.Symlink(h.path("ca.key"), h.path("app/app.key")))
	h.refuses(declaration, "app.key is a symbolic link")
	check(t, os.Rename(h.path("app/moved"), h.path("app/app.key")))

	// The last write fails, since its temporary name is too long, and the others are taken back.
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 19)
	deep += strings.Repeat("e", 4085-len(h.path(deep+"z.key")))
	h.refuses(edited("10.0.0.1", "10.0.0.2", "[b, a]", "[c]")+"- {name: z, dir: "+deep+"}", `client "z": cannot create`)
}

func TestPKIGivesFilesToOwnersAndCreatesThem(t *testing.T) {
	t.Parallel()
	h, image := newHost(t), t.TempDir()
	check(t, os.Mkdir(image+"/etc", 0o755))
	for _, name := range []string{"passwd", "group"} {
		check(t, os.WriteFile(image+"/etc/"+name, nil, 0o644))
	}
	h.apply(declaration)
	owned := edited("dir: app,", "dir: app, owner: app-user, createOwner: true,", "dir: signer", "dir: signer, owner: app-user", "name: web,", "name: web, owner: app-user,")
	if os.Geteuid() != 0 {
		before := h.state()
		fails(t, h.run("apply", owned, "--users-root", image), "cannot")
		equal(t, h.state(), before)
		return
	}
	contains(t, h.apply(owned, "--users-root", image), "create app-user (system user", "owner: wanted app-user")
	entry := strings.Split(strings.TrimSpace(readFile(t, image+"/etc/passwd")), ":")
	equal(t, []string{entry[0], entry[5], entry[6]}, []string{"app-user", "/nonexistent", "/bin/false"})
	owners := func() {
		t.Helper()
		for name, state := range h.state() {
			// The folder that holds the CA is not theirs, although a file in it is.
			theirs := strings.HasPrefix(name, "/app") || strings.HasPrefix(name, "/signer") || strings.HasPrefix(name, "/web")
			equal(t, name+" "+strings.Fields(state)[1], name+" "+map[bool]string{true: entry[2], false: "0"}[theirs])
		}
	}
	owners()
	equal(t, readFile(t, h.path("signer/ca.key")), readFile(t, h.path("ca.key")))
	h.apply(edited("[b, a]", "[c]"))
	owners()
	fails(t, h.run("apply", owned+"- {name: admin, dir: app}", "--users-root", image), "belongs to app-user")
	h.apply(owned+"- {name: more, dir: app/more, owner: app-user}", "--users-root", image)
}

func TestACAIsRotatedWithAnOverlap(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.refuses(edited("commonName: Ours", "rotation: switch"), "rotation: prepare first")
	h.apply(declaration, "--host-role", "control-plane")
	h.resign("ca.crt", -time.Hour, 3650*24*time.Hour)
	// The copy follows a CA that is renewed with its key.
	contains(t, h.apply(declaration), "update signer/ca.crt")
	contains(t, h.run("plan", edited("commonName: Ours", "lifetime: 100d")).Stderr, "from its next rotation")
	step := func(name string) string { return edited("commonName: Ours", "commonName: New, rotation: "+name) }
	old, oldLeaf := h.certs("ca.crt")[0], h.certs("app/app.crt")[0]
	trusts := func(leaf *x509.Certificate) bool {
		_, err := leaf.Verify(x509.VerifyOptions{Roots: pki.Pool(h.certs("ca.crt")...), KeyUsages: []x509.ExtKeyUsage{x509.ExtKeyUsageAny}})
		equal(t, string(account{kubeconfig: h.path("app/app.kubeconfig")}.config(t, "").CAData), readFile(t, h.path("ca.crt")))
		must(pki.ReadPair(h.path("ca.crt"), h.path("ca.key")))(t)
		return err == nil
	}
	h.refuses(step("switch"), "rotation: prepare first")
	lacks(t, h.apply(step("prepare")), "web.crt", "app.crt", "signer/")
	equal(t, len(h.certs("ca.crt")), 2)
	equal(t, trusts(oldLeaf), true)
	h.refuses(step("finish"), "at the step prepare")
	h.refuses(declaration, "at the step prepare")
	check(t, os.Rename(h.path("ca.next.key"), h.path("moved")))
	h.refuses(step("switch"), "ca.next.key is lost")
	check(t, os.Rename(h.path("moved"), h.path("ca.next.key")))

	// As if a switch had stopped after its first write.
	h.put("ca.key", readFile(t, h.path("ca.next.key")))
	contains(t, h.apply(step("switch")), "update web.crt", "the CA has been rotated", "update signer/ca.key", "delete ca.next.key")
	equal(t, trusts(oldLeaf) && trusts(h.certs("app/app.crt")[0]), true)
	equal(t, h.certs("app/app.crt")[0].Issuer.CommonName+fmt.Sprint(len(h.certs("signer/ca.crt"))), "New1")
	h.refuses(step("prepare"), "at the step switch")
	h.refuses(step("finish"), "extra.crt is of the CA that would be dropped", "--host-role control-plane")
	lacks(t, h.apply(step("finish"), "--host-role", "control-plane"), "web.crt")
	equal(t, !trusts(oldLeaf) && trusts(h.certs("web.crt")[0]) && !h.certs("ca.crt")[0].Equal(old), true)

	h.resign("ca.crt", -48*time.Hour, -time.Hour)
	h.put("signer/ca.crt", readFile(t, h.path("ca.crt")))
	h.refuses(edited("Ours", "New"), "ca.crt expired on", "rotation: switch")
	h.refuses("authorities: [{name: brought, certFile: pki/ca.crt, keyFile: pki/ca.key}]", "ca.crt", "expired on")
	h.apply(step("switch"))
	equal(t, trusts(h.certs("web.crt")[0]), true)
}

func TestABroughtCAIsLeftAsItIsAndMayBeAnIntermediate(t *testing.T) {
	t.Parallel()
	h, root := newHost(t), must(pki.GenerateKey("rsa-2048"))(t)
	authority := func(name string) *x509.Certificate {
		return &x509.Certificate{Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().AddDate(0, 0, 30), NotBefore: time.Now().AddDate(-1, 0, 0), IsCA: true, BasicConstraintsValid: true}
	}
	rootCert := must(x509.ParseCertificate(must(x509.CreateCertificate(rand.Reader, authority("root"), authority("root"), root.Public(), root))(t)))(t)
	key, keyPEM, _ := pki.NewKey()
	bundle := append(pki.Encode(rootCert), pki.EncodeDER(must(x509.CreateCertificate(rand.Reader, authority("middle"), rootCert, key.Public(), root))(t))...)
	certFile, keyFile := writeFile(t, "corp.crt", bundle), writeFile(t, "corp.key", keyPEM)
	with := func(keyFile, hosts string) string {
		return fmt.Sprintf("authorities: [{name: corp, certFile: %s, keyFile: %q}]\nservers: [{name: web, hosts: [%s]}]", certFile, keyFile, hosts)
	}
	// It does not renew again and again what its CA's end cuts short.
	h.apply(with(keyFile, "a"))
	contains(t, h.run("plan", with(keyFile, "a")).Stderr, "corp.crt ends on")
	chain := h.certs("web.crt")
	must(chain[0].Verify(x509.VerifyOptions{Roots: pki.Pool(rootCert), Intermediates: pki.Pool(chain[1:]...), DNSName: "a"}))(t)
	equal(t, readFile(t, certFile), string(bundle))
	equal(t, must(os.Stat(certFile))(t).Mode().Perm(), 0o600)
	h.put("web.crt", string(pki.Encode(chain[0])))
	contains(t, h.apply(with(keyFile, "a")), "its chain differs")
	h.refuses(with("", "b"), "web.crt", "without a keyFile")
	h.refuses(with(h.path("web.key"), "a"), "also the file of")
	h.refuses(with(theCluster.CAKeyFile, "a"), "does not match", "corp.crt")

	ended := authority("root")
	ended.NotAfter = time.Now().Add(-time.Hour)
	certFile = writeFile(t, "corp.crt", append(pki.EncodeDER(must(x509.CreateCertificate(rand.Reader, ended, ended, root.Public(), root))(t)), pki.Encode(chain[1])...))
	h.refuses(with(keyFile, "a"), "corp.crt", `its issuer "root" expired`)
	weak := must(rsa.GenerateKey(rand.Reader, 1024))(t)
	certFile = writeFile(t, "corp.crt", pki.EncodeDER(must(x509.CreateCertificate(rand.Reader, authority("weak"), authority("weak"), weak.Public(), weak))(t)))
	h.refuses(with("", "a"), "corp.crt", "too weak")
}

func TestThePresetKeepsTheFrontProxysCAApartAndServesAGateway(t *testing.T) {
	t.Parallel()
	const preset = "authorities: [{name: cluster}]\npresets: {kubernetes: {nodeName: n1, kubeconfig: {server: 'https://g'}}}\n"
	worker, master := newHost(t), newHost(t)
	worker.refuses(preset, "cluster.key is not there", "--host-role control-plane")
	worker.refuses(strings.Replace(preset, "cluster}", "cluster, hostRoles: [control-plane]}", 1), "limited to other host roles", "node-token")
	master.apply(preset+"clients: [{name: kube-proxy, lifetime: 30d, dir: proxy}]", "--host-role", "control-plane")
	pair := fmt.Sprintf("certFile: %s, keyFile: %s}", master.path("cluster.crt"), master.path("cluster.key"))
	lacks(t, worker.apply(strings.Replace(preset, "cluster}", "cluster, "+pair, 1)), "scheduler", "controller-manager", "front-proxy")
	worker.refuses(strings.NewReplacer("cluster}", "cluster, "+pair+", {name: front-proxy, "+pair, "nodeName", "authority: cluster, nodeName").Replace(preset), "a CA in common")
	worker.refuses(preset+"clients: [{name: front-proxy-client, authority: cluster}]", "must be the front proxy's")
	for file, subject := range map[string]string{
		"kube-controller-manager/kube-controller-manager.crt": "CN=system:kube-controller-manager", "kube-scheduler/kube-scheduler.crt": "CN=system:kube-scheduler",
		"proxy/kube-proxy.crt": "CN=system:kube-proxy", "kubelet/kubelet.crt": "CN=system:node:n1,O=system:nodes", "front-proxy-client/front-proxy-client.crt": "CN=front-proxy-client",
	} {
		cert := master.certs(file)[0]
		equal(t, cert.Subject.String(), subject)
		equal(t, cert.CheckSignatureFrom(master.certs("front-proxy.crt")[0]) == nil, strings.Contains(file, "front"))
	}
	worker.refuses(preset+"clients: [{name: other, authority: front-proxy}]", "must sign nothing else")
	worker.refuses(preset+"clients: [{name: kubelet, user: me}]", "default roles expect")
}

func TestTheGatewaysOwnCAIsRotatedByTheSameMeans(t *testing.T) {
	t.Parallel()
	g := startGateway(t, "")
	h := host{t, g.Data("")}
	equal(t, h.apply("authorities: [{name: ca}]\nservers: [{name: serving, hosts: [localhost, 127.0.0.1, '::1']}]"), "")
	old := *g.certFor(t, g.addUser(t, "alice")).pair(t)
	for _, step := range []string{"prepare", "switch", "finish"} {
		h.apply("authorities: [{name: ca, rotation: " + step + "}]")
		check(t, g.Stop())
		g.startAgain(t)
		g.withCert(t, old).get("/gatehouse/apis").is(t, map[bool]int{true: 401, false: 200}[step == "finish"])
		ok(t, g.certFor(t, "alice").own(t, "auth", "whoami"))
	}
}
