package signon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
)

const (
	discoveryLife = 10 * time.Minute
	// discoveryPause keeps strangers from having a provider that is down asked at their own rate.
	discoveryPause = time.Second
)

// endpoints is the part of a discovery document that is used.
type endpoints struct {
	Issuer        string   `json:"issuer"`
	Authorization string   `json:"authorization_endpoint"`
	Token         string   `json:"token_endpoint"`
	Device        string   `json:"device_authorization_endpoint"`
	AuthMethods   []string `json:"token_endpoint_auth_methods_supported"`
}

// discovery is the outcome of the last fetch.
type discovery struct {
	mu    sync.Mutex
	found endpoints
	err   error
	until time.Time
}

func (p *Provider) discover(ctx context.Context) (endpoints, error) {
	d := &p.discovery
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().After(d.until) {
		// Detached, since others wait for it too. The client has a timeout.
		d.found, d.err = p.fetchEndpoints(context.WithoutCancel(ctx))
		d.until = time.Now().Add(discoveryLife)
		if d.err != nil {
			d.err, d.until = p.unavailable(fmt.Errorf("discovery: %w", d.err)), time.Now().Add(discoveryPause)
		}
	}
	return d.found, d.err
}

// Examine asks anew, since what discover remembers hides an outage.
func (p *Provider) Examine(ctx context.Context) finding.Finding {
	const check = "sign-on provider"
	if _, err := p.fetchEndpoints(ctx); err != nil {
		return finding.Fail(check, "discovery: "+err.Error(),
			"check login.provider's issuer and caFile, and the way there from this host; "+
				"its users' credentials stop working within login.confirmWithin")
	}
	return finding.Pass(check, "%s answers as that issuer", p.settings.Issuer)
}

func (p *Provider) fetchEndpoints(ctx context.Context) (found endpoints, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet,
		strings.TrimSuffix(p.settings.Issuer, "/")+"/.well-known/openid-configuration", nil)
	if err != nil {
		return found, err
	}
	response, err := p.client.Do(request)
	if err != nil {
		return found, err
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		return found, fmt.Errorf("it answered %d", response.StatusCode)
	}
	switch err := json.NewDecoder(io.LimitReader(response.Body, 1<<20)).Decode(&found); {
	case err != nil:
		return found, err
	case found.Issuer != p.settings.Issuer:
		return found, fmt.Errorf("it calls itself %.200q; login.provider.issuer must be exactly that", found.Issuer)
	case !strings.HasPrefix(found.Authorization, "https://") || !strings.HasPrefix(found.Token, "https://"):
		return found, errors.New("it names no https authorization and token endpoints")
	}
	return found, nil
}
