package lab

import (
	"context"
	"crypto/tls"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/gatehouse/gatehouse/internal/pki"
)

// Etcd is a one-member etcd that demands a client certificate.
type Etcd struct {
	*Process
	Addr string
	// CAFile, CertFile and KeyFile are what a client needs.
	CAFile, CertFile, KeyFile string
}

// URL is the address of the client port.
func (e *Etcd) URL() string { return "https://" + e.Addr }

// StartEtcd starts an etcd and waits until it answers.
func (l *Lab) StartEtcd(ctx context.Context, flags ...string) (*Etcd, error) {
	ca, err := NewAuthority()
	if err != nil {
		return nil, err
	}
	f, e := &files{}, &Etcd{}
	if f.dir, err = l.NewDir("etcd"); err != nil {
		return nil, err
	}
	e.Addr, err = l.FreeAddr()
	f.keep(err)
	peer, err := l.FreeAddr()
	f.keep(err)
	e.CAFile = f.write("ca.crt", ca.Pair.Cert)
	e.CertFile, e.KeyFile = f.pair("client", func() (Pair, error) { return ca.Client("etcd-client") })
	cert, key := f.pair("server", func() (Pair, error) { return ca.Server() })
	if f.err != nil {
		return nil, f.err
	}
	e.Process, err = l.Start(f.dir, "etcd", append([]string{
		"--data-dir=data", "--unsafe-no-fsync", "--log-level=warn", "--enable-grpc-gateway=false",
		"--listen-client-urls=" + e.URL(), "--advertise-client-urls=" + e.URL(),
		"--cert-file=" + cert, "--key-file=" + key, "--trusted-ca-file=" + e.CAFile, "--client-cert-auth",
		"--listen-peer-urls=https://" + peer, "--initial-advertise-peer-urls=https://" + peer, "--initial-cluster=default=https://" + peer,
		"--peer-cert-file=" + cert, "--peer-key-file=" + key, "--peer-trusted-ca-file=" + e.CAFile, "--peer-client-cert-auth",
	},
		flags...)...)
	if err != nil {
		return nil, err
	}
	return e, e.Await(ctx, func() error {
		client, err := e.Client()
		if err != nil {
			return err
		}
		defer func() { _ = client.Close() }()
		ctx, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		defer cancel()
		_, err = client.Get(ctx, "ready")
		return err
	})
}

// Client connects to the etcd.
func (e *Etcd) Client() (*clientv3.Client, error) {
	pair, err := pki.ReadPair(e.CertFile, e.KeyFile)
	if err != nil {
		return nil, err
	}
	ca, err := pki.ReadBundle(e.CAFile)
	if err != nil {
		return nil, err
	}
	return clientv3.New(clientv3.Config{
		Endpoints: []string{e.URL()}, Logger: zap.NewNop(),
		TLS: &tls.Config{MinVersion: tls.VersionTLS12, RootCAs: ca.Pool, Certificates: []tls.Certificate{*pair}},
	})
}
