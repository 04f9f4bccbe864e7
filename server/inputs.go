package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/admit"
	"github.com/gatehouse/gatehouse/server/internal/admit/policies"
	"github.com/gatehouse/gatehouse/server/internal/audit"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/datadir"
	"github.com/gatehouse/gatehouse/server/internal/lifecycle"
	"github.com/gatehouse/gatehouse/server/internal/ownapi"
	"github.com/gatehouse/gatehouse/server/internal/reload"
	"github.com/gatehouse/gatehouse/server/internal/serving"
	"github.com/gatehouse/gatehouse/storage"
)

// inputs is the configuration with every file that it names, read and checked.
type inputs struct {
	options Options
	// config is as it was at the start, and configText its file then.
	config     *config.Config
	configText []byte
	log        *slog.Logger
	identity   *serving.Identity
	clientCAs  *reload.Value[pki.Bundle]
	issuers    *authn.Issuers
	etcdTLS    *etcdTLS
	audit      *audit.Log
	current    atomic.Pointer[destinations]
	signOn     signOnState
	grants     grantsState
	recording  recordingState
	console    consoleState

	// These are empty until the store and the clusters fill them.
	denyRules authz.DenyRules
	policy    *ownapi.Policy
	policies  *policies.Set
	lifecycle *lifecycle.Lifecycle
	hooks     *admit.Chain
}

func readInputs(options Options) (*inputs, error) {
	text, err := config.Read(options.ConfigFile)
	if err != nil {
		return nil, err
	}
	settings, err := config.Parse(options.ConfigFile, text, options.flags())
	if err != nil {
		return nil, err
	}
	log, maxStaleness := options.Logger, settings.Storage.MaxStaleness.Duration()
	in := &inputs{options: options, config: settings, configText: text, log: log, policies: policies.New(log), lifecycle: lifecycle.New(maxStaleness, log)}
	in.policy = ownapi.NewPolicy(maxStaleness, &in.denyRules, in.lifecycle)
	faults := make([]error, 6)
	in.identity, faults[0] = serving.NewIdentity(settings, log)
	in.clientCAs, faults[1] = reload.Bundle("authentication.clientCAFiles", settings.Authentication.ClientCAFiles...)
	in.issuers, faults[2] = authn.NewIssuers(settings.Authentication.JWT, log)
	in.etcdTLS, faults[3] = readEtcdTLS(settings.Storage.Etcd)
	in.audit, faults[4] = audit.New(settings.Audit, log)
	in.hooks, faults[5] = in.arrangeHooks(options.AdmissionHooks)
	first, err := in.readDestinations(settings, &destinations{})
	if err = errors.Join(append(faults, err, in.readSignOn(), in.readGrants())...); err != nil {
		return nil, config.Report(options.ConfigFile, err)
	}
	in.enforce(first)
	return in, nil
}

// now returns the destinations that are in force.
func (in *inputs) now() *destinations { return in.current.Load() }

func (in *inputs) enforce(d *destinations) {
	for _, c := range d.clusters {
		c.OwnsNamespaces.Store(c == d.owner)
	}
	in.lifecycle.MoveTo(d.home)
	in.current.Store(d)
}

// storeOptions is where the store is.
func (in *inputs) storeOptions() storage.Options {
	settings := in.config.Storage
	return storage.Options{
		Endpoints: settings.Etcd.Endpoints, TLS: in.etcdTLS.config, Dir: in.dir().Etcd(),
		Prefix: settings.Prefix, MaxStaleness: settings.MaxStaleness.Duration(), Log: in.log,
	}
}

func (in *inputs) dir() datadir.Dir { return datadir.Dir(in.config.DataDir) }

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

// acceptedCAs is every CA that some route takes client certificates from.
func (in *inputs) acceptedCAs(own []*x509.Certificate) []*x509.Certificate {
	all := slices.Concat(own, in.clientCAs.Get().Certs)
	for _, c := range in.now().clusters {
		all = append(all, c.ClientCAs.Get().Certs...)
	}
	return all
}
