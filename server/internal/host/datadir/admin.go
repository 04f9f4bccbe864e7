package datadir

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"os"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// AdminLifetime is how long an administrator's certificate lasts by default.
const AdminLifetime = 365 * 24 * time.Hour

// AdminKubeconfig is the path of the administrator's kubeconfig.
func (d Dir) AdminKubeconfig() string { return d.path("admin.kubeconfig") }

// template lets NewAdmin work without the configuration or a running server.
func (d Dir) template() string { return d.path("template.kubeconfig") }

// Publish records where the gateway is, and points the administrator's kubeconfig
// there. It keeps that file's certificate until it is near its end.
func (d Dir) Publish(ca *pki.CA, template []byte) error {
	unlock, err := d.lockPKI()
	if err != nil {
		return err
	}
	defer unlock()
	previous, _ := os.ReadFile(d.template())
	credential, cert := d.workingAdmin(ca)
	if credential != nil && pki.NeedsRenewal(cert, AdminLifetime) && cert.NotAfter.Before(ca.Cert.NotAfter) {
		credential = nil
	}
	if credential != nil && string(previous) == string(template) {
		// Untouched, so that a context or namespace chosen in it survives a restart.
		return nil
	}
	if credential == nil {
		if credential, err = newAdmin(ca, AdminLifetime); err != nil {
			return err
		}
	}
	config, err := kubeconfig.WithCredential(template, identity.Admin, credential)
	if err == nil {
		config, err = d.keepChoices(config, previous)
	}
	if err != nil {
		return err
	}
	if err := atomicfile.Write(d.AdminKubeconfig(), config, secret); err != nil {
		return err
	}
	return atomicfile.Write(d.template(), template, public)
}

// keepChoices carries the namespaces and the current context over from the administrator's kubeconfig to its
// successor. Otherwise their next command would act on another cluster.
func (d Dir) keepChoices(successor, previousTemplate []byte) ([]byte, error) {
	old, oldErr := clientcmd.LoadFromFile(d.AdminKubeconfig())
	previous, previousErr := clientcmd.Load(previousTemplate)
	if oldErr != nil || previousErr != nil {
		return successor, nil //nolint:nilerr // A file that is lost or damaged is replaced whole.
	}
	config, err := clientcmd.Load(successor)
	if err != nil {
		return nil, err
	}
	for name, context := range config.Contexts {
		if chosen := old.Contexts[name]; chosen != nil {
			context.Namespace = chosen.Namespace
		}
	}
	switch clustersBefore, clustersNow := len(previous.Contexts)-1, len(config.Contexts)-1; {
	case clustersBefore == 0:
	case config.Contexts[old.CurrentContext] != nil:
		config.CurrentContext = old.CurrentContext
	case clustersBefore > 1 || clustersNow > 1:
		config.CurrentContext = routes.OwnAPIName // The cluster is gone, and none of the others may take its place.
	}
	return clientcmd.Write(*config)
}

// NewAdmin returns a kubeconfig with a fresh administrator's certificate. It needs
// no lock.
func (d Dir) NewAdmin(ttl time.Duration) ([]byte, error) {
	ca, err := d.ReadCA()
	if err != nil {
		return nil, err
	}
	template, err := os.ReadFile(d.template())
	if err != nil {
		return nil, fmt.Errorf("%w; `gatehouse serve` writes it, and a new admin.kubeconfig, when it starts", err)
	}
	credential, err := newAdmin(ca, ttl)
	if err != nil {
		return nil, err
	}
	return kubeconfig.WithCredential(template, identity.Admin, credential)
}

// RestoreAdmin writes the administrator's kubeconfig if the one that is there is
// lost or no longer works, and reports whether it did.
func (d Dir) RestoreAdmin(config []byte) (bool, error) {
	unlock, err := d.lockPKI()
	if err != nil {
		return false, err
	}
	defer unlock()
	ca, err := d.ReadCA()
	if err != nil {
		return false, err
	}
	if credential, _ := d.workingAdmin(ca); credential != nil {
		return false, nil
	}
	return true, atomicfile.Write(d.AdminKubeconfig(), config, secret)
}

func newAdmin(ca *pki.CA, ttl time.Duration) (*clientcmdapi.AuthInfo, error) {
	cert, key, err := ca.NewClient(pki.Subject{Name: identity.Admin, Groups: []string{user.SystemPrivilegedGroup}}, time.Now().Add(ttl))
	if err != nil {
		return nil, fmt.Errorf("issuing the administrator's certificate: %w", err)
	}
	return &clientcmdapi.AuthInfo{ClientCertificateData: cert, ClientKeyData: key}, nil
}

// workingAdmin returns the credential in the administrator's kubeconfig, or nil.
func (d Dir) workingAdmin(ca *pki.CA) (*clientcmdapi.AuthInfo, *x509.Certificate) {
	config, err := clientcmd.LoadFromFile(d.AdminKubeconfig())
	if err != nil || config.AuthInfos[identity.Admin] == nil {
		return nil, nil
	}
	credential := config.AuthInfos[identity.Admin]
	pair, err := tls.X509KeyPair(credential.ClientCertificateData, credential.ClientKeyData)
	if err != nil || pair.Leaf.CheckSignatureFrom(ca.Cert) != nil || time.Now().After(pair.Leaf.NotAfter) {
		return nil, nil
	}
	return credential, pair.Leaf
}
