package harness

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

const SSHKeysPath = "/gatehouse/apis/gatehouse.auth/v1/sshkeys"

// KeyFile is a private key's, made by ssh-keygen; the public one is beside it.
type KeyFile string

func NewKey(t testing.TB, args ...string) KeyFile {
	t.Helper()
	path := filepath.Join(t.TempDir(), "id")
	OK(t, Lab(t).With(t.Context(), "", "ssh-keygen",
		append([]string{"-q", "-t", "ed25519", "-N", "", "-C", "me@laptop", "-f", path}, args...)...))
	return KeyFile(path)
}

func (k KeyFile) Public() string { return string(k) + ".pub" }

func (k KeyFile) Fingerprint(t testing.TB, hash string) string {
	return strings.Fields(OK(t, Lab(t).With(t.Context(), "", "ssh-keygen", "-l", "-E", hash, "-f", k.Public())))[1]
}

func (g *Gateway) AddKey(t testing.TB, user string, key KeyFile, args ...string) string {
	t.Helper()
	return strings.TrimSpace(OK(t, g.Admin().CLI(t, append([]string{"sshkey", "add", key.Public(), "--user", user}, args...)...)))
}

func (g *Gateway) Login(t testing.TB, env []string, args ...string) lab.Result {
	return Lab(t).Run(t.Context(), lab.Command{
		Name: "gatehouse", Env: env,
		Args: append([]string{"login", g.URL(), "--ssh", "-o", "token", "--ca-file", g.Data("pki/ca.crt")}, args...),
	})
}
