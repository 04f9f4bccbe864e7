package server

import (
	"context"
	"crypto/rand"
	"errors"
	"log/slog"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/signon"
)

// LoginTrial takes one person through a sign-on and a refresh at the provider, and reports what a gateway
// would make of them. It is `gatehouse doctor --login`. It needs no running gateway, and stores nothing.
type LoginTrial = signon.Trial

// NewLoginTrial returns a trial of the options' login.provider, which lasts until the context ends.
func NewLoginTrial(ctx context.Context, options Options) (*LoginTrial, error) {
	text, err := config.Read(options.ConfigFile)
	if err != nil {
		return nil, err
	}
	settings, err := config.Parse(options.ConfigFile, text, options.flags())
	if err != nil {
		return nil, err
	}
	if !settings.Login.Enabled() {
		return nil, errors.New("the configuration has no login.provider to try")
	}
	stateKey := make([]byte, 32)
	_, _ = rand.Read(stateKey) // Never fails: it ends the program instead.
	return signon.NewTrial(ctx, *settings, stateKey, slog.New(slog.DiscardHandler))
}

// useLogin puts the key login in force, unless it is faulty.
func (in *inputs) useLogin(settings *config.Config, gatewayURL string) error {
	sources, err := in.login.Build(settings, gatewayURL)
	if err == nil {
		in.login.Use(sources)
	}
	return err
}

func (in *inputs) logWarnings(settings *config.Config) {
	for _, w := range settings.Warnings() {
		in.log.Warn("a setting admits more than it seems to", "key", w.Check, "found", w.Detail, "cure", w.Cure)
	}
}

func (g *gateway) signOnOptions() signon.Options {
	outcomes := prometheus.NewCounterVec(prometheus.CounterOpts{
		Name: "gatehouse_logins_total", Help: "Sign-ons, confirmations by the provider, and workloads' exchanges.",
	}, []string{"step", "result"})
	g.monitor.registry.MustRegister(outcomes)
	steps, results := signon.Outcomes()
	for _, step := range steps {
		for _, result := range results {
			outcomes.WithLabelValues(step, result) // So that the first one shows as an increase.
		}
	}
	return signon.Options{
		Sources: g.login, Store: g.store.Store, Vault: g.store.vault, ShedRule: g.shedRule,
		StateKey: g.store.keyFor("sign-on state"), CA: g.identity.CA, ConsoleURL: g.consoleURL, Log: g.log,
		Count: func(step, result string) { outcomes.WithLabelValues(step, result).Inc() },
	}
}

// openSignOn also makes the authenticator, since each of the two asks the other.
func (g *gateway) openSignOn() (feature, error) {
	options := g.signOnOptions()
	options.Confirmer = signon.NewConfirmer(options)
	g.authenticator = g.newAuthenticator(options.Confirmer)
	options.Authenticator = g.authenticator
	service, err := signon.New(options)
	// Anew, since the workloads' default audience is known once the port is.
	err = errors.Join(err, g.useLogin(g.config, g.identity.URL))
	return feature{paths: service.Paths(), run: []func(context.Context){g.login.Run, options.Confirmer.Run}}, err
}
