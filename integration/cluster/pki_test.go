package cluster

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"crypto/x509/pkix"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/pki"
)

func TestPKIRefusesByNameAndLeavesTheOldFilesWorking(t *testing.T) {
	t.Parallel()
	h := NewHost(t)
	h.Apply(PKIDeclaration)
	h.Refuses(Edited("Ours", "Theirs"), "ca.crt", "commonName is immutable")
	h.Refuses(Edited("commonName", "keyType: rsa-2048, commonName"), "ca.crt", "keyType is immutable")
	h.Refuses(Edited("name: app,", "name: app, user: root,"), "app.crt", "user is immutable")
	h.Refuses("authorities: [{name: ca}, {name: other}]\nservers: [{name: web, authority: other, hosts: [a]}]",
		"web.crt", "authority is immutable")
	h.Refuses("authorities: [{name: other}]\nservers: [{name: ca, hosts: [a]}]", "ca.crt is a CA")
	h.Refuses(Edited("name: app,", "name: app, owner: no-such-user,"), "app.key", `"no-such-user" is unknown`)
	h.Refuses(Edited("name: app,", "name: app, owner: root,"), "unprivileged")
	for change, want := range map[[2]string]string{
		{"ed25519", "rsa-1024"}: "too weak", {"hosts:", "host:"}: `"servers[0].host": unknown key`,
		{"10.0.0.1", "'a:443'"}:   "without a scheme or a port",
		{"name: web", "name: ca"}: "also the file of", {"https://", "http://"}: "kubeconfig.server",
		{"90d", "90"}:                 "clients.lifetime: must be a length of time",
		{"10.0.0.1", "10.0.0.256"}:    "not an IP address",
		{"name: web", "name: ../web"}: "name: must", {"kind: PKI", "kind: GatewayConfiguration"}: "must be a PKI",
		{"[b, a]", `[" system:masters"]`}: "white space",
	} {
		h.Refuses(Edited(change[0], change[1]), "pki.yaml is not valid", want)
	}

	with := func(name, content string, parts ...string) {
		t.Helper()
		old := ReadFile(t, h.Path(name))
		h.Put(name, content)
		if content == "" {
			Check(t, os.Remove(h.Path(name)))
		}
		h.Refuses(PKIDeclaration, parts...)
		h.Put(name, old)
	}
	weak := string(Must(pki.EncodeKey(Must(rsa.GenerateKey(rand.Reader, 1024))(t)))(t))
	with("web.key", weak, "web.key", "too weak")
	with("web.key", ReadFile(t, h.Path("app/app.key")), "web.key does not match", "web.crt")
	with("ca.key", ReadFile(t, h.Path("app/app.key")), "ca.key does not match")
	with("ca.key", "", "never replaced", "ca.key")
	with("ca.crt", ReadFile(t, h.Path("ca.key")), "ca.crt", "certificates in PEM form")
	with("signer/ca.key", ReadFile(t, h.Path("app/app.key")), "signer/ca.crt", "never replaced")
	with("app/app.kubeconfig", ReadFile(t, SharedCluster(t).AdminKubeconfig), "other credentials")
	with("app/app.kubeconfig", "users:\n\t- token: PRIVATE", "app.kubeconfig is no valid kubeconfig")
	h.Apply(PKIDeclaration)
	Lacks(t, h.Run("apply", Edited("Ours", "Theirs")).Stderr, "web")
	h.Refuses("authorities: [{name: brought, certFile: pki/web.crt}]", "web.crt", "not a CA")
	Check(t, os.Remove(h.Path("ca.crt")))
	Contains(t, h.Apply(Edited("Ours", "Renamed")), "the CA has another name")
	Must(h.Certs("web.crt")[0].Verify(x509.VerifyOptions{Roots: pki.Pool(h.Certs("ca.crt")...)}))(t)
	Check(t, os.Remove(h.Path("ca.crt")))
	h.Apply(PKIDeclaration)

	// A CA that is lost is not made anew under the certificates that it signed.
	lost := NewHost(t)
	lost.Apply(PKIDeclaration)
	os.Remove(lost.Path("ca.key"))
	os.Remove(lost.Path("ca.crt"))
	lost.Refuses(PKIDeclaration, "web.crt", "if that CA is lost, restore it")

	Check(t, os.Rename(h.Path("app/app.key"), h.Path("app/moved")))
	Check(t, os.Symlink(h.Path("ca.key"), h.Path("app/app.key")))
	h.Refuses(PKIDeclaration, "app.key is a symbolic link")
	Check(t, os.Rename(h.Path("app/moved"), h.Path("app/app.key")))

	// The last write fails, since its temporary name is too long, and the others are taken back.
	deep := strings.Repeat(strings.Repeat("d", 200)+"/", 19)
	deep += strings.Repeat("e", 4085-len(h.Path(deep+"z.key")))
	h.Refuses(Edited("10.0.0.1", "10.0.0.2", "[b, a]", "[c]")+"- {name: z, dir: "+deep+"}", `client "z": cannot create`)
}

func TestABroughtCAIsLeftAsItIsAndMayBeAnIntermediate(t *testing.T) {
	t.Parallel()
	h, root := NewHost(t), Must(pki.GenerateKey("rsa-2048"))(t)
	authority := func(name string) *x509.Certificate {
		return &x509.Certificate{
			Subject: pkix.Name{CommonName: name}, NotAfter: time.Now().AddDate(0, 0, 30),
			NotBefore: time.Now().AddDate(-1, 0, 0), IsCA: true, BasicConstraintsValid: true,
		}
	}
	rootCert := Must(x509.ParseCertificate(Must(x509.CreateCertificate(rand.Reader,
		authority("root"), authority("root"), root.Public(), root))(t)))(t)
	key, keyPEM, _ := pki.NewKey()
	bundle := append(pki.Encode(rootCert),
		pki.EncodeDER(Must(x509.CreateCertificate(rand.Reader, authority("middle"), rootCert, key.Public(), root))(t))...)
	certFile, keyFile := WriteFile(t, "corp.crt", bundle), WriteFile(t, "corp.key", keyPEM)
	with := func(keyFile, hosts string) string {
		return fmt.Sprintf("authorities: [{name: corp, certFile: %s, keyFile: %q}]\nservers: [{name: web, hosts: [%s]}]",
			certFile, keyFile, hosts)
	}
	// It does not renew again and again what its CA's end cuts short.
	h.Apply(with(keyFile, "a"))
	Contains(t, h.Run("plan", with(keyFile, "a")).Stderr, "corp.crt ends on")
	chain := h.Certs("web.crt")
	Must(chain[0].Verify(x509.VerifyOptions{Roots: pki.Pool(rootCert), Intermediates: pki.Pool(chain[1:]...), DNSName: "a"}))(t)
	Equal(t, ReadFile(t, certFile), string(bundle))
	Equal(t, Must(os.Stat(certFile))(t).Mode().Perm(), 0o600)
	h.Put("web.crt", string(pki.Encode(chain[0])))
	Contains(t, h.Apply(with(keyFile, "a")), "its chain differs")
	h.Refuses(with("", "b"), "web.crt", "without a keyFile")
	h.Refuses(with(h.Path("web.key"), "a"), "also the file of")
	h.Refuses(with(SharedCluster(t).CAKeyFile, "a"), "does not match", "corp.crt")

	ended := authority("root")
	ended.NotAfter = time.Now().Add(-time.Hour)
	certFile = WriteFile(t, "corp.crt",
		append(pki.EncodeDER(Must(x509.CreateCertificate(rand.Reader, ended, ended, root.Public(), root))(t)), pki.Encode(chain[1])...))
	h.Refuses(with(keyFile, "a"), "corp.crt", `its issuer "root" expired`)
	weak := Must(rsa.GenerateKey(rand.Reader, 1024))(t)
	certFile = WriteFile(t, "corp.crt",
		pki.EncodeDER(Must(x509.CreateCertificate(rand.Reader, authority("weak"), authority("weak"), weak.Public(), weak))(t)))
	h.Refuses(with("", "a"), "corp.crt", "too weak")
}
