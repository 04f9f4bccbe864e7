// Package doctor holds the checks of a gateway's own files, and of whether its rules can match anything.
//
// It trusts the configuration, which has been validated. It changes nothing, and no
// finding holds a secret.
package doctor

import (
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"time"

	certutil "k8s.io/client-go/util/cert"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
)

// notice is how long before its end a certificate is warned of, unless that is more than a
// quarter of its life: a short-lived one is renewed by a machine.
const notice = 30 * 24 * time.Hour

const renew = "replace the file; the gateway reloads it"

// Files checks the data folder, every certificate, and who can read the secrets.
func Files(c *config.Config) []finding.Finding {
	findings := dataFolder(datadir.Dir(c.DataDir), c.TLS.CertFile == "")
	certificates, kubeconfigs, secrets := filesOf(c)
	for _, path := range certificates {
		findings = append(findings, certificateFile(path, renew))
	}
	for _, path := range kubeconfigs {
		findings = append(findings, kubeconfigCertificate(path, renew)...)
	}
	return append(findings, private(secrets...)...)
}

// Expiries returns the end of each certificate that the configuration leads to, by its file.
func Expiries(c *config.Config) map[string]time.Time {
	ends := map[string]time.Time{}
	certificates, kubeconfigs, _ := filesOf(c)
	for _, path := range certificates {
		if certs, err := pki.ReadCertificates(path); err == nil {
			ends[path] = deciding(certs).NotAfter
		}
	}
	for _, path := range kubeconfigs {
		if certs, _ := certificatesIn(path); len(certs) > 0 {
			ends[path] = deciding(certs).NotAfter
		}
	}
	return ends
}

func filesOf(c *config.Config) (certificates, kubeconfigs, secrets []string) {
	certificates = slices.Concat([]string{c.TLS.CertFile, c.TLS.CAFile, c.Storage.Etcd.CertFile, c.Storage.Etcd.CAFile},
		c.Authentication.ClientCAFiles)
	secrets = []string{c.TLS.KeyFile, c.Storage.Etcd.KeyFile}
	kubeconfigs = []string{c.Audit.Webhook.Kubeconfig}
	for _, cluster := range c.Clusters {
		certificates = slices.Concat(certificates, cluster.ClientCAFiles, []string{cluster.FrontProxy.CertFile})
		secrets, kubeconfigs = append(secrets, cluster.FrontProxy.KeyFile), append(kubeconfigs, cluster.Kubeconfig)
		for _, declared := range cluster.Components {
			kubeconfigs = append(kubeconfigs, declared.Kubeconfig)
		}
	}
	for _, s := range c.Services {
		certificates = append(certificates, s.CAFile)
	}
	secrets = append(secrets, kubeconfigs...)
	return distinct(certificates), distinct(kubeconfigs), distinct(secrets)
}

func distinct(paths []string) []string {
	slices.Sort(paths)
	return slices.DeleteFunc(slices.Compact(paths), func(path string) bool { return path == "" })
}

func dataFolder(dir datadir.Dir, issuesServing bool) []finding.Finding {
	const check = "data folder"
	caFile, keyFile := dir.CAFiles()
	if _, err := os.Stat(filepath.Dir(caFile)); errors.Is(err, os.ErrNotExist) {
		return []finding.Finding{finding.Warn(check, fmt.Sprintf("%s has no CA yet", dir),
			"`gatehouse serve` makes one; if the gateway has run before, name its folder with --data-dir")}
	}
	ca, err := dir.ReadCA()
	if err == nil {
		_, err = dir.SealKey(ca)
	}
	if err != nil {
		return []finding.Finding{
			finding.Fail(check, err.Error(), "run the doctor as the gateway's user; if a file is damaged, restore it from a backup"),
		}
	}
	findings := []finding.Finding{certificateFile(caFile, "start a new CA, which needs new kubeconfigs")}
	findings = append(findings, rotation(dir, ca)...)
	if serving, _ := dir.ServingFiles(); issuesServing {
		findings = append(findings, certificateFile(serving, "start the gateway, which renews it"))
	}
	return slices.Concat(findings,
		kubeconfigCertificate(dir.AdminKubeconfig(), "write a new one with `gatehouse admin kubeconfig`"),
		private(keyFile, dir.AdminKubeconfig()))
}

// rotation says where a rotation of the gateway's CA stands, if there is one.
func rotation(dir datadir.Dir, ca *pki.CA) []finding.Finding {
	const check = "rotation of the CA"
	switch {
	case dir.HasNextCA():
		return []finding.Finding{finding.Warn(check, "it is prepared: the old CA signs, and logins learn the next one",
			"once users have logged in again and other kubeconfigs are issued again, apply `rotation: switch` and restart")}
	case len(ca.Trusted) > 1:
		return []finding.Finding{finding.Warn(check, "it is switched, and an earlier CA is still trusted",
			"once users' certificates are issued again, apply `rotation: finish` and restart")}
	}
	return nil
}

// CAInUse warns if the data folder's CAs are no longer those that a gateway has started with.
func CAInUse(dir datadir.Dir, inUse *pki.CA) []finding.Finding {
	now, err := dir.ReadCA()
	if err != nil || now.Cert.Equal(inUse.Cert) && slices.EqualFunc(now.Trusted, inUse.Trusted, (*x509.Certificate).Equal) {
		return nil
	}
	return []finding.Finding{finding.Warn("rotation of the CA", "its last step is not in force", "restart the gateway")}
}

func certificateFile(path, cure string) finding.Finding {
	certs, err := pki.ReadCertificates(path)
	if err != nil {
		return finding.Fail("certificate "+path, err.Error(), cure)
	}
	return lifetime("certificate "+path, certs, cure)
}

// certificatesIn returns a kubeconfig's client certificate, if it has one.
func certificatesIn(path string) ([]*x509.Certificate, error) {
	_, client, err := (&peer.Source{Path: path}).Load()
	if err != nil {
		return nil, err
	}
	certs, _ := certutil.ParseCertsPEM(client.CertData)
	return certs, nil
}

func kubeconfigCertificate(path, cure string) []finding.Finding {
	switch certs, err := certificatesIn(path); {
	case err != nil:
		return []finding.Finding{finding.Warn("kubeconfig "+path, err.Error(), cure)}
	case len(certs) > 0:
		return []finding.Finding{lifetime("certificate in "+path, certs, cure)}
	}
	return nil
}

// deciding is a chain's first certificate, and of a bundle of CAs the one that lasts longest,
// since an old one may stay beside its successor.
func deciding(certs []*x509.Certificate) *x509.Certificate {
	if certs[0].IsCA {
		return slices.MaxFunc(certs, func(a, b *x509.Certificate) int { return a.NotAfter.Compare(b.NotAfter) })
	}
	return certs[0]
}

func lifetime(check string, certs []*x509.Certificate, cure string) finding.Finding {
	cert := deciding(certs)
	end := cert.NotAfter.UTC().Format(time.RFC3339)
	switch left := time.Until(cert.NotAfter); {
	case left <= 0:
		return finding.Fail(check, "it expired at "+end, cure)
	case time.Now().Before(cert.NotBefore):
		return finding.Fail(check, "it is not valid before "+cert.NotBefore.UTC().Format(time.RFC3339), "check this host's clock")
	case left < min(notice, cert.NotAfter.Sub(cert.NotBefore)/4):
		return finding.Warn(check, "it expires at "+end, cure)
	}
	return finding.Pass(check, "it lasts until %s", end)
}

func private(paths ...string) (findings []finding.Finding) {
	for _, path := range paths {
		// Windows has no such modes.
		if info, err := os.Stat(path); err == nil && info.Mode().Perm()&0o007 != 0 && runtime.GOOS != "windows" {
			findings = append(findings,
				finding.Warn("file "+path, fmt.Sprintf("it holds a secret, and has the mode %04o", info.Mode().Perm()), "chmod 600 it"))
		}
	}
	return findings
}
