package standalone

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// mount is a folder whose files are replaced by renames, or as the kubelet replaces a
// Secret's: by swapping a link to another folder.
type mount struct {
	t   *testing.T
	dir string
}

func (m mount) rename(files map[string][]byte) {
	for name, data := range files {
		Check(m.t, os.WriteFile(filepath.Join(m.dir, "new"), data, 0o600))
		Check(m.t, os.Rename(filepath.Join(m.dir, "new"), filepath.Join(m.dir, "..data", name)))
	}
}

func (m mount) swap(files map[string][]byte) {
	next := Must(os.MkdirTemp(m.dir, "version"))(m.t)
	for name, data := range files {
		Check(m.t, os.WriteFile(filepath.Join(next, name), data, 0o600))
		os.Symlink(filepath.Join("..data", name), filepath.Join(m.dir, name))
	}
	Check(m.t, os.Symlink(next, filepath.Join(m.dir, "link")))
	Check(m.t, os.Rename(filepath.Join(m.dir, "link"), filepath.Join(m.dir, "..data")))
}

func TestCertificatesAndCredentialsReloadAndBrokenOnesDoNot(t *testing.T) {
	t.Parallel()
	m, files, servingCA := StartMock(t), mount{t, t.TempDir()}, Must(lab.NewAuthority())(t)
	type generation struct {
		name                string
		serving             lab.Pair
		clientCA, clusterCA *lab.Authority
		files               map[string][]byte
	}
	generate := func() generation {
		n := generation{
			name: Unique("generation"), serving: Must(servingCA.Server())(t),
			clientCA: Must(lab.NewAuthority())(t), clusterCA: Must(lab.NewAuthority())(t),
		}
		upstream := Must(m.CA.Client(n.name))(t)
		n.files = map[string][]byte{
			"tls.crt": n.serving.Cert, "tls.key": n.serving.Key, "clients.crt": n.clientCA.Pair.Cert, "cluster.crt": n.clusterCA.Pair.Cert,
			"upstream.crt": upstream.Cert, "upstream.key": upstream.Key, "token": []byte(n.name + "\n"),
			"kubeconfig": Must(lab.Kubeconfig(m.URL, m.CA.Pair.Cert,
				&clientcmdapi.AuthInfo{ClientCertificate: "upstream.crt", ClientKey: "upstream.key", TokenFile: "token"}))(t),
		}
		return n
	}
	current := generate()
	files.swap(current.files)
	g := StartGateway(t, strings.ReplaceAll(`
tls: {certFile: DIR/tls.crt, keyFile: DIR/tls.key}
authentication: {clientCAFiles: [DIR/clients.crt]}
clusters: [{kubeconfig: DIR/kubeconfig, clientCAFiles: [DIR/cluster.crt]}]
`, "DIR", files.dir))
	connect := func(ca *lab.Authority) *Wire {
		c := g.WithCert(t, Must(ca.Client("someone", "all"))(t))
		c.TLS.RootCAs = pki.Pool(servingCA.Cert)
		return c.Dial()
	}
	inUse := func(n generation) error {
		for _, ca := range []*lab.Authority{n.clientCA, n.clusterCA} {
			w := connect(ca)
			defer w.Close()
			if err := w.Ask("GET /api").Expect(200); err != nil {
				return err
			}
			seen := m.One(t)
			got := fmt.Sprint(seen.Header["Authorization"], seen.TLS.PeerCertificates[0].Subject.CommonName,
				string(pki.Encode(w.ConnectionState().PeerCertificates[0])))
			if err := Containing(got, "[Bearer "+n.name+"]"+n.name+string(n.serving.Cert)); err != nil {
				return err
			}
		}
		return nil
	}

	for _, replace := range []func(map[string][]byte){files.rename, files.rename, files.swap, files.swap} {
		open := connect(current.clientCA)
		open.Ask("GET /api").Is(t, 200)
		m.Take()
		current = generate()
		replace(current.files)
		Eventually(t, func() error { return inUse(current) })
		open.Ask("GET /api").Is(t, 401, "not from a CA") // On a connection that was already open.
	}

	reported := strings.Count(g.Log(), "last good one stays")
	files.rename(map[string][]byte{
		"tls.key": generate().serving.Key, "clients.crt": nil, "cluster.crt": []byte("garbage"), "upstream.crt": nil,
	})
	Eventually(t, func() error {
		if strings.Count(g.Log(), "last good one stays") < reported+4 {
			return fmt.Errorf("not all four were reported:\n%s", g.Log())
		}
		return nil
	})
	Check(t, inUse(current))

	// Nor may a kubeconfig lead elsewhere, as after `kubectl config use-context`.
	other := StartMock(t)
	files.rename(map[string][]byte{"kubeconfig": []byte(ReadFile(t, other.Kubeconfig))})
	Eventually(t, func() error { return Containing(g.Log(), "a change needs a restart") })
	Check(t, inUse(current))
	other.None(t)
}
