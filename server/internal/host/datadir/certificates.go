package datadir

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/pki/pkiplan"
)

// PKI is the folder that replicas share.
func (d Dir) PKI() string { return d.path("pki") }

// CAFiles is where the CA is kept.
func (d Dir) CAFiles() (cert, key string) { return d.path("pki", "ca.crt"), d.path("pki", "ca.key") }

// HasNextCA reports whether a rotation has been prepared, and not yet switched.
func (d Dir) HasNextCA() bool { return !Absent(d.path("pki", nextCAKey)) }

// ServingFiles is where EnsureServing keeps the serving certificate.
func (d Dir) ServingFiles() (cert, key string) {
	folder := d.servingFolder()
	return filepath.Join(folder, "serving.crt"), filepath.Join(folder, "serving.key")
}

// servingFolder is pki, unless that is shared with other replicas, whose names may differ: as a
// link to a common folder, or as a mount that cannot be written to.
func (d Dir) servingFolder() string {
	if info, err := os.Lstat(d.PKI()); err == nil && (info.Mode()&fs.ModeSymlink != 0 || !writable(d.PKI())) {
		return d.path("serving")
	}
	return d.PKI()
}

// ReadCA loads the gateway's CA.
func (d Dir) ReadCA() (*pki.CA, error) {
	certFile, keyFile := d.CAFiles()
	if Absent(certFile) {
		return nil, fmt.Errorf("%s is not a gateway's data folder: it has no pki/ca.crt; name the folder that `gatehouse serve` uses", d)
	}
	ca, err := pki.ReadCA(certFile, keyFile)
	if err != nil {
		return nil, fmt.Errorf("the gateway's CA: %w; restore both files from a backup, or move %s away to start a new CA, "+
			"which ends every certificate and needs new kubeconfigs", err, d.PKI())
	}
	return ca, nil
}

// EnsureCA loads the gateway's CA, or makes it. The folder must be locked.
func (d Dir) EnsureCA(log *slog.Logger) (*pki.CA, error) {
	unlock, err := d.lockPKI()
	if err != nil {
		return nil, err
	}
	defer unlock()
	certFile, keyFile := d.CAFiles()
	if Absent(certFile) {
		if Absent(keyFile) && !Absent(d.template()) {
			log.Warn("the CA is missing; making a new one, so earlier certificates and kubeconfigs stop working", "file", keyFile)
		}
		if err := apply(d.PKI(), pkiplan.Authority{}); err != nil {
			return nil, fmt.Errorf("making the CA: %w", err)
		}
	}
	return d.ReadCA()
}

// EnsureServing issues the serving certificate, unless the one that is there is this CA's, has
// the hosts and has life left. It waits for a restart while the files hold another CA than the
// one that the gateway runs with.
func (d Dir) EnsureServing(ca *pki.CA, hosts []string) error {
	unlock, err := d.lockPKI()
	if err != nil {
		return err
	}
	defer unlock()
	if now, err := d.ReadCA(); err != nil {
		return err
	} else if !now.Cert.Equal(ca.Cert) {
		return errors.New("the gateway's CA has been rotated; restart the gateway")
	}
	var brought pkiplan.Authority
	brought.CertFile, brought.KeyFile = d.CAFiles()
	return apply(d.servingFolder(), brought, pkiplan.Server{Item: pkiplan.Item{Name: "serving"}, Hosts: hosts})
}

// apply is `gatehouse pki apply` for the gateway's own files.
func apply(folder string, ca pkiplan.Authority, servers ...pkiplan.Server) error {
	ca.Name = "ca"
	spec := &pkiplan.Spec{Dir: folder, Authorities: []pkiplan.Authority{ca}, Servers: servers}
	if err := spec.Complete("."); err != nil {
		return err
	}
	plan, err := pkiplan.Plan(spec, pkiplan.Options{Unattended: true})
	if err != nil {
		return err
	}
	return plan.Apply(context.Background())
}
