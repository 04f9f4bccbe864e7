package server

import (
	"cmp"
	"errors"
	"log/slog"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/config/reload"
	"github.com/gatehouse/gatehouse/server/internal/feature/signon"
	"github.com/gatehouse/gatehouse/server/internal/host/datadir"
	"github.com/gatehouse/gatehouse/server/internal/host/serving"
	"github.com/gatehouse/gatehouse/server/internal/observe/audit"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
	"github.com/gatehouse/gatehouse/server/internal/observe/notices"
	"github.com/gatehouse/gatehouse/storage"
)

// inputs is the configuration as it was at the start, with the files that it names, read and checked.
type inputs struct {
	options    Options
	config     *config.Config
	configText []byte
	log        *slog.Logger
	budget     *budget.Budget

	identity  *serving.Identity
	clientCAs *reload.Value[pki.Bundle]
	issuers   *authn.Issuers
	etcdTLS   *etcdTLS
	audit     *audit.Log
	// These two follow a reload.
	login   *signon.Current
	notices *notices.Notices
}

// load reads all that a gateway is made from, and reports every fault. It writes nothing and
// connects to nothing. opened is nil for a command that will not serve.
func load(options Options, opened openedParts) (*inputs, *policies, error) {
	text, err := config.Read(options.ConfigFile)
	if err != nil {
		return nil, nil, err
	}
	settings, err := config.Parse(options.ConfigFile, text, options.flags())
	if err != nil {
		return nil, nil, err
	}
	in := &inputs{options: options, config: settings, configText: text, log: options.Logger, budget: newBudget(settings.Limits)}
	var faults [9]error
	in.identity, faults[0] = serving.NewIdentity(settings, in.log)
	in.clientCAs, faults[1] = reload.Bundle("authentication.clientCAFiles", settings.Authentication.ClientCAFiles...)
	in.issuers, faults[2] = authn.NewIssuers(settings.Authentication.JWT, in.log)
	in.etcdTLS, faults[3] = readEtcdTLS(settings.Storage.Etcd)
	in.audit, faults[4] = audit.New(audit.Options{
		Audit: settings.Audit, RequestTimeout: settings.RequestTimeout.Duration(), Memory: in.budget.Memory, Log: in.log,
	})
	in.login, in.notices = signon.NewCurrent(in.log), notices.New(in.log)
	faults[6] = in.useLogin(settings, cmp.Or(settings.ExternalURL, "https://"+settings.Listen))
	webhook, err := notices.ReadWebhook(settings.Grants)
	in.notices.Use(webhook)
	faults[7] = err
	if settings.History.Enabled {
		faults[8] = history.CheckURLFile(settings.History.Postgres.URLFile)
	}
	var p *policies
	p, faults[5] = newPolicies(in, opened)
	if err := errors.Join(faults[:]...); err != nil {
		return nil, nil, config.Report(options.ConfigFile, err)
	}
	in.logWarnings(settings)
	p.passkeys.ConsoleURL = in.identity.ConsoleURL(settings.Console.Listen) // For the doctor; a gateway then learns its real port.
	in.clientCAs.Replaced = p.streams.CAsChanged
	return in, p, nil
}

// storeOptions is where the store is.
func (in *inputs) storeOptions() storage.Options {
	settings := in.config.Storage
	return storage.Options{
		Endpoints: settings.Etcd.Endpoints, TLS: in.etcdTLS.config, Dir: in.dir().Etcd(),
		Prefix: settings.Prefix, MaxStaleness: settings.MaxStaleness.Duration(), QuotaBytes: int64(settings.QuotaMiB) << 20, Log: in.log,
	}
}

func (in *inputs) dir() datadir.Dir { return datadir.Dir(in.config.DataDir) }
