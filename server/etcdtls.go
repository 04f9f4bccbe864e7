package server

import (
	"crypto/tls"
	"errors"

	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
)

// etcdTLS follows the files for an external etcd. Either may be nil.
type etcdTLS struct {
	cas  *reload.Value[pki.Bundle]
	pair *reload.Value[tls.Certificate]
}

func readEtcdTLS(etcd config.Etcd) (*etcdTLS, error) {
	e := &etcdTLS{}
	var caErr, pairErr error
	if etcd.CAFile != "" {
		e.cas, caErr = reload.Bundle("storage.etcd.caFile", etcd.CAFile)
	}
	if etcd.CertFile != "" {
		e.pair, pairErr = reload.Pair("storage.etcd.certFile", etcd.CertFile, etcd.KeyFile)
	}
	return e, errors.Join(caErr, pairErr)
}

func (e *etcdTLS) config() *tls.Config {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if e.cas != nil {
		settings.RootCAs = e.cas.Get().Pool
	}
	if e.pair != nil {
		settings.Certificates = []tls.Certificate{*e.pair.Get()}
	}
	return settings
}
