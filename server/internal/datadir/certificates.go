package datadir

import (
	"crypto"
	"crypto/x509"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"k8s.io/client-go/util/keyutil"

	"github.com/gatehouse/gatehouse/internal/atomicfile"
	"github.com/gatehouse/gatehouse/internal/pki"
)

const (
	servingLifetime = 365 * 24 * time.Hour
	renewBefore     = servingLifetime / 3
)

// CAFiles is where the CA is kept.
func (d Dir) CAFiles() (cert, key string) { return d.path("pki", "ca.crt"), d.path("pki", "ca.key") }

// ServingFiles is where EnsureServing keeps the serving certificate.
func (d Dir) ServingFiles() (cert, key string) {
	return d.path("pki", "serving.crt"), d.path("pki", "serving.key")
}

// ReadCA loads the gateway's CA.
func (d Dir) ReadCA() (*pki.CA, error) {
	certFile, keyFile := d.CAFiles()
	if absent(certFile) {
		return nil, fmt.Errorf("%s is not a gateway's data folder: it has no pki/ca.crt; name the folder that `gatehouse serve` uses", d)
	}
	ca, err := pki.ReadCA(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("the gateway's CA: %w; restore both files from a backup, or move %s away to start a new CA, "+
			"which ends every certificate and needs new kubeconfigs", err, d.path("pki"))
	}
	return ca, nil
}

// EnsureCA loads the gateway's CA, or makes it. The folder must be locked.
func (d Dir) EnsureCA(log *slog.Logger) (*pki.CA, error) {
	certFile, keyFile := d.CAFiles()
	if !absent(certFile) {
		return d.ReadCA()
	}
	// The key is written first, and a certificate is made for whichever key is
	// there, so neither a crash nor a lost certificate changes the CA.
	if absent(keyFile) {
		if !absent(d.template()) {
			log.Warn("the CA is missing; making a new one, so earlier certificates and kubeconfigs stop working", "file", keyFile)
		}
		_, keyPEM, err := pki.NewKey()
		if err == nil {
			err = os.MkdirAll(d.path("pki"), 0o755) //nolint:gosec // Certificates are public; each key has its own mode.
		}
		if err == nil {
			err = atomicfile.Write(keyFile, keyPEM, secret)
		}
		if err != nil {
			return nil, fmt.Errorf("making the CA: %w", err)
		}
	}
	key, err := keyutil.PrivateKeyFromFile(keyFile)
	signer, ok := key.(crypto.Signer)
	if err != nil || !ok {
		return nil, fmt.Errorf("%s is not a readable private key; restore it from a backup", keyFile)
	}
	ca, err := pki.NewCA(signer)
	if err != nil {
		return nil, err
	}
	return ca, atomicfile.Write(certFile, pki.Encode(ca.Cert), public)
}

// EnsureServing issues the serving certificate, unless the one that is there is
// this CA's, covers the hosts and has life left.
func (d Dir) EnsureServing(ca *pki.CA, hosts []string) error {
	certFile, keyFile := d.ServingFiles()
	if pair, err := pki.ReadPair(certFile, keyFile); err == nil && servesWell(pair.Leaf, ca, hosts) {
		return nil
	}
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return err
	}
	cert, err := ca.SignServer(key.Public(), hosts, time.Now().Add(servingLifetime))
	if err != nil {
		return fmt.Errorf("issuing %s: %w", certFile, err)
	}
	if err := atomicfile.Write(keyFile, keyPEM, secret); err != nil {
		return err
	}
	return atomicfile.Write(certFile, pki.Encode(cert), public)
}

func servesWell(cert *x509.Certificate, ca *pki.CA, hosts []string) bool {
	renewable := time.Until(cert.NotAfter) < renewBefore && cert.NotAfter.Before(ca.Cert.NotAfter)
	return !renewable && cert.CheckSignatureFrom(ca.Cert) == nil &&
		len(cert.DNSNames)+len(cert.IPAddresses) == len(hosts) &&
		!slices.ContainsFunc(hosts, func(host string) bool { return cert.VerifyHostname(host) != nil })
}
