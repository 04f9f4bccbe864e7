package signon

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	apiserverv1 "k8s.io/apiserver/pkg/apis/apiserver/v1"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// Sources is the provider and the workloads' issuers of one configuration. It is never changed.
type Sources struct {
	config *config.Config
	// confirmWithin is the configuration's, which each request of the provider's users needs.
	confirmWithin time.Duration
	// provider is nil if there is none.
	provider  *provider
	workloads []workload
	keys      map[source]*authn.Issuers
}

// source is what ID tokens must have in common to share keys.
type source struct{ issuer, audience, ca string }

// Current holds the Sources that are in force, which a reload replaces.
type Current struct {
	sources atomic.Pointer[Sources]
	changed chan struct{}
	log     *slog.Logger
}

// NewCurrent has no provider and no workloads until Use.
func NewCurrent(log *slog.Logger) *Current {
	c := &Current{changed: make(chan struct{}, 1), log: log}
	c.sources.Store(&Sources{})
	return c
}

// Build reads the files that the key login names, and keeps the issuers' keys that are known. It connects to nothing.
func (c *Current) Build(settings *config.Config, gatewayURL string) (*Sources, error) {
	s, known := &Sources{config: settings, keys: map[source]*authn.Issuers{}}, c.sources.Load().keys
	s.confirmWithin = settings.Login.ConfirmWithin.Duration()
	var faults []error
	sourceOf := func(key, issuer, audience, caFile string) source {
		ca, err := readCA(key, caFile)
		from := source{issuer, audience, ca}
		if known[from] != nil {
			s.keys[from] = known[from]
		} else if err == nil && s.keys[from] == nil {
			s.keys[from], err = newKeys(key, from, c.log)
		}
		faults = append(faults, err)
		return from
	}
	if p := settings.Login.Provider; p != nil {
		from := sourceOf("login.provider", p.Issuer, p.ClientID, p.CAFile)
		var err error
		s.provider, err = newProvider(p, from.ca, s.keys[from], c.log)
		faults = append(faults, err)
	}
	for i, w := range settings.Login.Workloads {
		from := sourceOf(fmt.Sprintf("login.workloads[%d]", i), w.Issuer, audienceOf(w, gatewayURL), w.CAFile)
		s.workloads = append(s.workloads, workload{w, from})
	}
	return s, errors.Join(faults...)
}

// Use puts sources in force.
func (c *Current) Use(s *Sources) {
	c.sources.Store(s)
	select {
	case c.changed <- struct{}{}:
	default:
	}
}

// Run keeps the keys of the issuers in force current, until the context ends.
func (c *Current) Run(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	stops := map[*authn.Issuers]context.CancelFunc{}
	for {
		wanted := map[*authn.Issuers]bool{}
		for _, keys := range c.sources.Load().keys {
			wanted[keys] = true
			if stops[keys] == nil {
				ctx, stop := context.WithCancel(ctx) //nolint:gosec // It is called below, or its parent ends.
				stops[keys] = stop
				running.Go(func() { keys.Run(ctx) })
			}
		}
		for keys, stop := range stops {
			if !wanted[keys] {
				stop()
				delete(stops, keys)
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-c.changed:
		}
	}
}

// Examine checks the provider, if there is one. It asks anew, since what is remembered of discovery hides an outage.
func (c *Current) Examine(ctx context.Context) []finding.Finding {
	const check = "sign-on provider"
	p := c.sources.Load().provider
	if p == nil {
		return nil
	}
	if _, err := p.fetchEndpoints(ctx); err != nil {
		return []finding.Finding{finding.Fail(check, "discovery: "+err.Error(),
			cureOutage+"; its users' credentials stop working within login.confirmWithin")}
	}
	return []finding.Finding{finding.Pass(check, "%s answers as that issuer; `gatehouse doctor --login` tries a sign-on",
		p.settings.Issuer)}
}

func readCA(key, file string) (string, error) {
	if file == "" {
		return "", nil
	}
	certs, err := pki.ReadCertificates(file)
	if err != nil {
		return "", fmt.Errorf("%s.caFile: %w", key, err)
	}
	return string(pki.Encode(certs...)), nil
}

// newKeys has Kubernetes' authenticator verify an issuer's tokens, and words its faults with the key.
func newKeys(key string, from source, log *slog.Logger) (*authn.Issuers, error) {
	keys, err := authn.NewIssuers([]apiserverv1.JWTAuthenticator{{
		Issuer: apiserverv1.Issuer{URL: from.issuer, Audiences: []string{from.audience}, CertificateAuthority: from.ca},
		// The name is not used; without a prefix a service account's would be refused as reserved.
		ClaimMappings: apiserverv1.ClaimMappings{Username: apiserverv1.PrefixedClaimOrExpression{Claim: "sub", Prefix: new("sub:")}},
	}}, log)
	if err != nil {
		return nil, errors.New(strings.ReplaceAll(err.Error(), "authentication.jwt[0]", key))
	}
	return keys, nil
}
