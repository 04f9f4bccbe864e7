package server

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/server/internal/signon"
)

// signOnState is what has been read for logins.
type signOnState struct {
	// provider is nil if there is none.
	provider *signon.Provider
}

// readSignOn reads the files that the key login names.
func (in *inputs) readSignOn() error {
	settings := in.config.Login
	var providerErr error
	if settings.Enabled() {
		in.signOn.provider, providerErr = signon.NewProvider(settings.Provider, in.log)
	}
	// Only to check them: their default audience is known once the port is.
	_, err := signon.NewWorkloads(settings.Workloads, cmp.Or(in.config.ExternalURL, "https://"+in.config.Listen), in.log)
	return errors.Join(providerErr, err)
}

func (g *gateway) openSignOn(context.Context) (feature, error) {
	workloads, err := signon.NewWorkloads(g.config.Login.Workloads, g.identity.URL, g.log)
	if err != nil {
		return feature{}, err
	}
	// The seal's own key is not used for a second purpose.
	key := sha256.Sum256(append([]byte("sign-on state "), g.sealKey...))
	service, err := signon.New(signon.Options{
		Config: g.config, Provider: g.signOn.provider, Workloads: workloads, Store: g.store, Vault: g.vault, Authenticator: g.authenticator,
		StateKey: key[:], CA: g.trustedCA, ConsoleURL: g.consoleURL, Log: g.log,
	})
	if err != nil {
		return feature{}, err
	}
	g.authenticator.Confirm = service.Confirmer.Confirm
	return feature{paths: service.Paths(), run: []func(context.Context){service.Run}}, nil
}

// trustedCA is what the gateway's kubeconfigs verify it with.
func (g *gateway) trustedCA() ([]byte, error) {
	template, err := g.identity.Template()
	if err != nil {
		return nil, err
	}
	return kubeconfig.CAOf(template)
}
