package lab

import (
	"crypto/tls"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/pki"
)

const certificateLife = 30 * 24 * time.Hour

// Authority is a throw-away CA.
type Authority struct {
	*pki.CA
	Pair Pair
}

// Pair is a certificate and its key, in PEM form.
type Pair struct{ Cert, Key []byte }

// TLS returns the pair as crypto/tls takes it.
func (p Pair) TLS() (tls.Certificate, error) { return tls.X509KeyPair(p.Cert, p.Key) }

// NewAuthority makes a CA.
func NewAuthority() (*Authority, error) {
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return nil, err
	}
	ca, err := pki.NewCA(key)
	if err != nil {
		return nil, err
	}
	return &Authority{CA: ca, Pair: Pair{pki.Encode(ca.Cert), keyPEM}}, nil
}

// Server issues a serving certificate, by default for loopback.
func (a *Authority) Server(hosts ...string) (Pair, error) {
	if len(hosts) == 0 {
		hosts = []string{"127.0.0.1", "localhost"}
	}
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return Pair{}, err
	}
	cert, err := a.SignServer(key.Public(), hosts, time.Now().Add(certificateLife))
	if err != nil {
		return Pair{}, err
	}
	return Pair{pki.Encode(cert), keyPEM}, nil
}

// Client issues a client certificate.
func (a *Authority) Client(name string, groups ...string) (Pair, error) {
	cert, key, err := a.NewClient(pki.Subject{Name: name, Groups: groups}, time.Now().Add(certificateLife))
	return Pair{cert, key}, err
}

// Kubeconfig returns a kubeconfig with one context.
func Kubeconfig(server string, ca []byte, user *clientcmdapi.AuthInfo) ([]byte, error) {
	return clientcmd.Write(clientcmdapi.Config{
		Clusters:       map[string]*clientcmdapi.Cluster{"lab": {Server: server, CertificateAuthorityData: ca}},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{"lab": user},
		Contexts:       map[string]*clientcmdapi.Context{"lab": {Cluster: "lab", AuthInfo: "lab"}},
		CurrentContext: "lab",
	})
}

// User returns the pair as a kubeconfig's user.
func (p Pair) User() *clientcmdapi.AuthInfo {
	return &clientcmdapi.AuthInfo{ClientCertificateData: p.Cert, ClientKeyData: p.Key}
}

// RESTConfig loads a context of a kubeconfig, by default the current one, without a
// rate limit.
func RESTConfig(kubeconfig, context string) (*rest.Config, error) {
	config, err := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(
		&clientcmd.ClientConfigLoadingRules{ExplicitPath: kubeconfig}, &clientcmd.ConfigOverrides{CurrentContext: context}).ClientConfig()
	if err == nil {
		config.QPS = -1
	}
	return config, err
}

// pair writes a pair as NAME.crt and NAME.key.
func (f *files) pair(name string, issue func() (Pair, error)) (cert, key string) {
	p, err := issue()
	f.keep(err)
	return f.write(name+".crt", p.Cert), f.write(name+".key", p.Key)
}

func (f *files) kubeconfig(name, server string, ca []byte, user *clientcmdapi.AuthInfo) string {
	data, err := Kubeconfig(server, ca, user)
	f.keep(err)
	return f.write(name+".kubeconfig", data)
}

// ReadAuthority opens an existing CA for signing.
func ReadAuthority(certFile, keyFile string) (*Authority, error) {
	ca, err := pki.ReadCA(certFile, keyFile)
	if err != nil {
		return nil, err
	}
	return &Authority{CA: ca, Pair: Pair{Cert: pki.Encode(ca.Cert)}}, nil
}
