package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/reload"
	"github.com/gatehouse/gatehouse/server/internal/serving"
)

// inputs is the configuration with every file that it names, read and checked.
type inputs struct {
	config    *config.Config
	identity  *serving.Identity
	clientCAs *reload.Value[pki.Bundle]
	etcdTLS   *tls.Config
	clusters  []*cluster.Cluster
}

func readInputs(options Options) (*inputs, error) {
	settings, err := config.Load(options.ConfigFile, options.flags())
	if err != nil {
		return nil, err
	}
	in := &inputs{config: settings}
	faults := make([]error, 3)
	in.identity, faults[0] = serving.NewIdentity(settings, options.Logger)
	in.clientCAs, faults[1] = reload.Bundle("authentication.clientCAFiles", settings.Authentication.ClientCAFiles...)
	in.etcdTLS, faults[2] = readEtcdTLS(settings.Storage.Etcd)
	for _, entry := range settings.Clusters {
		c, err := cluster.New(entry, cluster.Options{MaxStaleness: settings.Storage.MaxStaleness.Duration(), Log: options.Logger})
		in.clusters, faults = append(in.clusters, c), append(faults, err)
	}
	if err := errors.Join(faults...); err != nil {
		return nil, config.Report(options.ConfigFile, err)
	}
	return in, nil
}

func readEtcdTLS(etcd config.Etcd) (*tls.Config, error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if etcd.CAFile != "" {
		certs, err := pki.ReadCertificates(etcd.CAFile)
		if err != nil {
			return nil, fmt.Errorf("storage.etcd.caFile: %w", err)
		}
		settings.RootCAs = pki.Pool(certs...)
	}
	if etcd.CertFile != "" {
		first, err := pki.ReadPair(etcd.CertFile, etcd.KeyFile)
		if err != nil {
			return nil, fmt.Errorf("storage.etcd.certFile: %w", err)
		}
		// Handshakes with etcd are rare, so each reads the files again.
		settings.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			if renewed, err := pki.ReadPair(etcd.CertFile, etcd.KeyFile); err == nil {
				return renewed, nil
			}
			return first, nil
		}
	}
	return settings, nil
}

// acceptedCAs is every CA that some route takes client certificates from.
func (in *inputs) acceptedCAs(own *x509.Certificate) []*x509.Certificate {
	return append([]*x509.Certificate{own}, in.clientCAs.Get().Certs...)
}
