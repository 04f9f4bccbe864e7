package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/signon"
)

// readProvider reads the files that the key login names. It returns nil if there is no provider.
func readProvider(settings *config.Config, log *slog.Logger) (provider *signon.Provider, providerErr error) {
	if settings.Login.Enabled() {
		provider, providerErr = signon.NewProvider(settings.Login.Provider, log)
	}
	// Only to check them: their default audience is known once the port is.
	_, err := signon.NewWorkloads(settings.Login.Workloads, cmp.Or(settings.ExternalURL, "https://"+settings.Listen), log)
	return provider, errors.Join(providerErr, err)
}

func (g *gateway) signOnOptions() signon.Options {
	return signon.Options{
		Config: g.config, Provider: g.provider, Store: g.store.Store, Vault: g.store.vault,
		StateKey: g.store.keyFor("sign-on state"), CA: g.trustedCA, ConsoleURL: g.consoleURL, Log: g.log,
	}
}

func (g *gateway) openSignOn(confirmer *signon.Confirmer) (_ feature, err error) {
	options := g.signOnOptions()
	options.Authenticator, options.Confirmer = g.authenticator, confirmer
	if options.Workloads, err = signon.NewWorkloads(g.config.Login.Workloads, g.identity.URL, g.log); err != nil {
		return feature{}, err
	}
	service, err := signon.New(options)
	return feature{paths: service.Paths(), run: []func(context.Context){service.Run}}, err
}

// trustedCA is what the gateway's kubeconfigs verify it with.
func (g *gateway) trustedCA() ([]byte, error) {
	template, err := g.identity.Template()
	if err != nil {
		return nil, err
	}
	return kubeconfig.CAOf(template)
}
