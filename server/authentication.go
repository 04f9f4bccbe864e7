package server

import (
	"crypto/x509"
	"net"
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/authn"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/pki/sshkey"
	"github.com/gatehouse/gatehouse/server/internal/feature/console"
	"github.com/gatehouse/gatehouse/server/internal/feature/signon"
	"github.com/gatehouse/gatehouse/server/internal/stage/authenticate"
)

func (g *gateway) newAuthenticator(confirmer *signon.Confirmer) *authn.Authenticator {
	return &authn.Authenticator{
		Directory: g.store.Store, OwnCA: pki.Pool(g.store.ca.Trusted...), OtherCAs: func() *x509.CertPool { return g.clientCAs.Get().Pool },
		Issuers: g.issuers, SSH: g.sshLogin(), Confirm: confirmer.Confirm, Anonymous: g.config.Authentication.Anonymous.Enabled,
		ShedRule: g.shedRule,
	}
}

func (g *gateway) authentication() *authenticate.Stage {
	return &authenticate.Stage{
		Authenticator: g.authenticator,
		StoreErr:      g.store.Err,
		WithGrants:    g.withGrants,
		KeepGrants:    g.grants.Reapply,
		Resume:        console.Resume,
	}
}

// sshLogin takes proofs for the names that are this gateway's alone, and so not for loopback's
// unless that is its URL.
func (g *gateway) sshLogin() authn.SSHLogin {
	settings := g.config.Authentication
	ttl := min(settings.SSHLoginTTL.Duration(), settings.MaxTTL.Duration())
	return authn.SSHLogin{Key: g.store.keyFor("ssh login"), TTL: ttl, Origins: func() []string {
		origins := []string{sshkey.Origin(g.identity.URL)}
		_, port, _ := net.SplitHostPort(strings.TrimPrefix(origins[0], "https://"))
		for _, c := range g.destinations.Current().Config.Clusters {
			for _, host := range c.Hosts {
				origins = append(origins, "https://"+net.JoinHostPort(host, port))
			}
		}
		return origins
	}}
}

// acceptedCAs is every CA that some route takes client certificates from.
func (g *gateway) acceptedCAs() []*x509.Certificate {
	all := slices.Concat(g.store.ca.Trusted, g.clientCAs.Get().Certs)
	for _, c := range g.destinations.Current().Clusters {
		all = append(all, c.ClientCAs().Certs...)
	}
	return all
}
