package harness

import (
	"crypto/rand"
	"crypto/x509"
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
)

// PKIHost is a folder in which declarations are applied.
type PKIHost struct {
	T   *testing.T
	Dir string
}

func NewHost(t *testing.T) PKIHost { return PKIHost{t, t.TempDir()} }

func (h PKIHost) Path(name string) string { return filepath.Join(h.Dir, "pki", name) }

func (h PKIHost) Run(verb, declaration string, args ...string) lab.Result {
	path := filepath.Join(h.Dir, "pki.yaml")
	Check(h.T, os.WriteFile(path, []byte(declaration), 0o600))
	// The modes must not depend on the umask.
	return Lab(h.T).With(h.T.Context(), "", "sh",
		append([]string{"-c", `umask 077; exec "$@"`, "sh", Program(h.T, "gatehouse"), "pki", verb, "-f", path}, args...)...)
}

// Apply returns what was changed, and demands that the plan foretold it and that nothing is left.
func (h PKIHost) Apply(declaration string, args ...string) string {
	h.T.Helper()
	before := h.State()
	planned := OK(h.T, h.Run("plan", declaration, args...))
	Equal(h.T, h.State(), before)
	Equal(h.T, OK(h.T, h.Run("apply", declaration, args...)), planned)
	after := h.State()
	Equal(h.T, OK(h.T, h.Run("apply", declaration, args...)), "")
	Equal(h.T, h.State(), after)
	return strings.ReplaceAll(planned, h.Path("")+"/", "")
}

func (h PKIHost) Refuses(declaration string, parts ...string) {
	h.T.Helper()
	before, result := h.State(), h.Run("apply", declaration)
	Fails(h.T, result, parts...)
	Lacks(h.T, result.Stderr, "PRIVATE")
	Equal(h.T, h.State(), before)
}

func (h PKIHost) State() map[string]string {
	files := map[string]string{}
	filepath.WalkDir(h.Path(""), func(path string, entry fs.DirEntry, err error) error {
		if err == nil {
			info := Must(entry.Info())(h.T)
			content, _ := os.ReadFile(path)
			files[strings.TrimPrefix(path, h.Path(""))] = fmt.Sprintf("%04o %d %s",
				info.Mode().Perm(), atomicfile.OwnerOf(info).UID, content)
		}
		return nil
	})
	return files
}

func (h PKIHost) Certs(name string) []*x509.Certificate {
	return Must(pki.ReadCertificates(h.Path(name)))(h.T)
}

func (h PKIHost) Put(name, content string) {
	Check(h.T, os.WriteFile(h.Path(name), []byte(content), 0o600))
}

// Resign gives a certificate other dates.
func (h PKIHost) Resign(name string, from, until time.Duration) {
	cert := h.Certs(name)[0]
	cert.NotBefore, cert.NotAfter = time.Now().Add(from), time.Now().Add(until)
	h.Put(name, string(pki.EncodeDER(Must(x509.CreateCertificate(rand.Reader, cert,
		h.Certs("ca.crt")[0], cert.PublicKey, Must(pki.ReadKey(h.Path("ca.key")))(h.T)))(h.T))))
}

const PKIDeclaration = `
apiVersion: gatehouse.auth/v1
kind: PKI
authorities: [{name: ca, commonName: Ours, copies: [{dir: signer}]}]
servers: [{name: web, hosts: [Web.Example.com., "::1", 10.0.0.1]}]
clients:
- {name: app, dir: app, groups: [b, a], lifetime: 90d, kubeconfig: {server: "https://gateway.example.com"}}
- {name: extra, hostRoles: [control-plane], keyType: ed25519}
`

func Edited(pairs ...string) string { return strings.NewReplacer(pairs...).Replace(PKIDeclaration) }
