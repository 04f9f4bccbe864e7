package signon

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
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
	UserInfo      string   `json:"userinfo_endpoint"`
	Scopes        []string `json:"scopes_supported"`
	AuthMethods   []string `json:"token_endpoint_auth_methods_supported"`
}

// discovery is the outcome of the last fetch.
type discovery struct {
	mu    sync.Mutex
	found endpoints
	err   error
	until time.Time
}

func (p *provider) discover(ctx context.Context) (endpoints, error) {
	d := &p.discovery
	d.mu.Lock()
	defer d.mu.Unlock()
	if time.Now().After(d.until) {
		// Detached, since others wait for it too. The client has a timeout.
		d.found, d.err = p.fetchEndpoints(context.WithoutCancel(ctx))
		d.until = time.Now().Add(discoveryLife)
		if d.err != nil {
			d.err, d.until = p.outage("discovery: "+d.err.Error(), cureOutage), time.Now().Add(discoveryPause)
		}
	}
	return d.found, d.err
}

// scopes is the configured ones, or else the usual ones that the provider supports. Many refuse a sign-on for one that they do not know.
func (p *provider) scopes(supported []string) []string {
	if p.settings.Scopes != nil {
		return p.settings.Scopes
	}
	reads := func(names ...string) bool {
		return slices.ContainsFunc(names, func(name string) bool { return slices.Contains(p.mapping.reads, name) })
	}
	// Discovery need not list all that works.
	usual := func(scope string) bool { return len(supported) == 0 || slices.Contains(supported, scope) }
	// Keycloak lists the scopes of a whole realm, and refuses one that is not the client's.
	isKeycloak := strings.Contains(p.settings.Issuer, "/realms/")
	wanted := map[string]bool{
		"openid":         true,
		"email":          usual("email") || reads("email"),
		"profile":        usual("profile") || reads("name", "preferred_username"),
		"offline_access": usual("offline_access"),
		"groups":         slices.Contains(supported, "groups") && !isKeycloak,
	}
	return slices.DeleteFunc([]string{"openid", "email", "profile", "offline_access", "groups"}, func(s string) bool { return !wanted[s] })
}

func (p *provider) fetchEndpoints(ctx context.Context) (found endpoints, _ error) {
	status, body, err := p.get(ctx, strings.TrimSuffix(p.settings.Issuer, "/")+"/.well-known/openid-configuration", "")
	if err != nil {
		return found, err
	}
	if status != http.StatusOK {
		return found, fmt.Errorf("it answered %d", status)
	}
	switch err := json.Unmarshal(body, &found); {
	case err != nil:
		return found, err
	case found.Issuer != p.settings.Issuer:
		return found, fmt.Errorf("it calls itself %.200q; login.provider.issuer must be exactly that", found.Issuer)
	case !strings.HasPrefix(found.Authorization, "https://") || !strings.HasPrefix(found.Token, "https://"):
		return found, errors.New("it names no https authorization and token endpoints")
	}
	return found, nil
}
