package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config/peer"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/renewal"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// origin is where a component's credential comes from.
type origin int

const (
	// shared is the current context of a kubeconfig that has none for any component.
	shared origin = iota
	// enrolled is the component's own context in the cluster's kubeconfig.
	enrolled
	// brought is a kubeconfig of the component's own.
	brought
	// absent is no credential: other components have a context, and this one has none.
	absent
)

// account is one component's connections, under its credential.
type account struct {
	pools
	origin origin
	// token is nil unless the credential renews itself.
	token *renewal.Token
	// fixedToken is the Authorization header of a token that stands in the kubeconfig and is not renewed.
	fixedToken []string
}

// presentToken writes the account's token, if it has one in memory. Its transport would do the same,
// but on a copy of the request, which costs 2% of the gateway's CPU.
func (a *account) presentToken(header http.Header) {
	if a.token != nil {
		header["Authorization"] = a.token.Header()
	} else if a.fixedToken != nil {
		header["Authorization"] = a.fixedToken
	}
}

// sources is the files that a cluster's credentials are read from.
type sources struct {
	cluster *peer.Source
	brought map[string]*peer.Source
}

func newSources(c *connections) *sources {
	s := &sources{cluster: &peer.Source{Path: c.Config.Kubeconfig}, brought: map[string]*peer.Source{}}
	if c.Config.InCluster {
		s.cluster.Path, s.cluster.InCluster = c.Config.ServiceAccountDir, true
	}
	for _, m := range c.members {
		if m.Kubeconfig != "" {
			s.brought[m.Name] = &peer.Source{Path: m.Kubeconfig}
		}
	}
	return s
}

func (c *connections) files(s *sources) []string {
	files := append(s.cluster.Files(), c.Config.FrontProxy.CertFile, c.Config.FrontProxy.KeyFile)
	for _, m := range c.members {
		if source := s.brought[m.Name]; source != nil {
			files = append(files, source.Files()...)
		}
	}
	return files
}

// openAccounts never lends one component's context to another: in an enrolled cluster the
// current one is the forwarder's.
func (c *connections) openAccounts(u *upstream, s *sources, current *rest.Config) error {
	contexts, err := s.cluster.Components()
	if err != nil {
		return err
	}
	for _, m := range c.members {
		a, client := &account{}, current
		switch source := s.brought[m.Name]; {
		case source != nil:
			var server *url.URL
			if server, client, err = source.Load(); err == nil && server.String() != u.server.String() {
				err = fmt.Errorf("%s is for the server %s, and its cluster's is %s", source.Path, server, u.server)
			}
			a.origin = brought
		case contexts[m.Name] != nil:
			client, a.origin = contexts[m.Name], enrolled
			a.token = c.keepRenewedToken(m.Name, renewal.New(client.BearerToken))
		case len(contexts) > 0 && !m.BuiltIn && c.upstream == nil:
			err = errors.New("it has no context in this enrolled kubeconfig; run `gatehouse cluster enroll` again")
		case len(contexts) > 0:
			// Neither a new version's further component, nor one that has been taken out while the
			// gateway runs, may stop the others.
			a.origin = absent
		}
		if err == nil {
			err = u.open(m.Name, a, client, func() error { return c.noCredential(m.Name) })
		}
		if err != nil {
			return fmt.Errorf("the component %q: %w", m.Name, err)
		}
		u.accounts[m.Name] = a
	}
	return nil
}

// keepRenewedToken keeps a renewed token through a reload that leaves its context as it was.
func (c *connections) keepRenewedToken(name string, token *renewal.Token) *renewal.Token {
	if c.upstream != nil && token.SameOrigin(c.upstream.Get().accounts[name].token) {
		return c.upstream.Get().accounts[name].token
	}
	return token
}

func (c *connections) noCredential(name string) error {
	return call.Unavailable("the component %q of cluster %q has no credential; %s", name, c.Config.Name, c.CureForRights())
}

// refusing returns pools that send nothing.
func refusing(why func() error) pools {
	refuse := relay.Transport(func(r *http.Request) (*http.Response, error) {
		if r.Body != nil {
			_ = r.Body.Close() // As every transport must.
		}
		return nil, why()
	})
	return pools{refuse, refuse, refuse, refuse}
}

func (u *upstream) open(name string, a *account, client *rest.Config, noCredential func() error) (err error) {
	switch {
	case a.origin == absent:
		a.pools = refusing(noCredential)
	case a.token != nil:
		a.pools, err = u.poolsForToken(name, rest.AnonymousClientConfig(client))
		a.pools = a.wrapped(a.token.Wrap)
	case !hasCertificate(client) && !hasOtherCredential(client):
		err = errors.New("its current context has no credential; `gatehouse cluster enroll` writes a kubeconfig that has")
	default:
		a.pools, err = u.newPools(client)
		if client.BearerToken != "" && client.BearerTokenFile == "" {
			a.fixedToken = []string{"Bearer " + client.BearerToken}
		}
	}
	return err
}

// poolsForToken lets the components that verify the server alike share their connections. The forwarder has its own.
func (u *upstream) poolsForToken(name string, client *rest.Config) (_ pools, err error) {
	if name == forwarderName || client.Proxy != nil {
		return u.newPools(client)
	}
	trust := fmt.Sprintf("%q %q %t", client.CAData, client.ServerName, client.Insecure)
	if _, known := u.shared[trust]; !known {
		u.shared[trust], err = u.newPools(client)
	}
	return u.shared[trust], err
}

func hasCertificate(client *rest.Config) bool { return len(client.CertData) > 0 }

func hasOtherCredential(client *rest.Config) bool {
	return client.BearerToken != "" || client.BearerTokenFile != "" ||
		client.Username != "" || client.ExecProvider != nil || client.AuthProvider != nil
}

// Member returns a component as the configuration has it. One that is not in use has no rules.
func (c *connections) Member(name string) component.Component {
	for _, m := range c.members {
		if m.Name == name {
			return m.Component
		}
	}
	return component.Component{Name: name}
}

// ClientFor returns a component's client, which sends only what the component declares.
func (c *connections) ClientFor(declared component.Component) component.Client {
	return c.clientVia(declared, c.unrestrictedTransport(declared.Name))
}

func (c *connections) clientVia(declared component.Component, via http.RoundTripper) component.Client {
	m := c.Member(declared.Name)
	return newClient(c.server, m.UserAgent(), m.RestrictTransport(c.server.Path, via))
}

// unrestrictedTransport is also for what a component does about itself: renewing, and asking for its rights.
func (c *connections) unrestrictedTransport(name string) http.RoundTripper {
	return relay.Transport(func(r *http.Request) (*http.Response, error) {
		return c.upstream.Get().accounts[name].short.RoundTrip(r)
	})
}

func newClient(server *url.URL, userAgent string, via http.RoundTripper) component.Client {
	return component.Client{Server: server.String(), HTTP: peer.Client(transport.NewUserAgentRoundTripper(userAgent, via))}
}

// unrestrictedClient is as unrestrictedTransport.
func (c *connections) unrestrictedClient(name string) component.Client {
	return newClient(c.server, c.Member(name).UserAgent(), c.unrestrictedTransport(name))
}

// LoadRenewedTokens takes up the tokens that an earlier run or another replica has renewed. Later ones are
// kept in the same vault.
func (c *connections) LoadRenewedTokens(ctx context.Context, vault renewal.Vault) error {
	c.vault = vault
	for _, a := range c.upstream.Get().accounts {
		if a.token != nil {
			if err := a.token.Recall(ctx, vault); err != nil {
				return err
			}
		}
	}
	return nil
}

// renewTokens renews those that are due.
func (c *connections) renewTokens(ctx context.Context) {
	for name, a := range c.upstream.Get().accounts {
		if a.token == nil || !a.token.IsDue() {
			continue
		}
		if err := a.token.Maintain(ctx, c.vault, c.unrestrictedClient(name).CoreV1()); err != nil && ctx.Err() == nil {
			c.log.Warn("a component's token was not renewed; once it has expired, run `gatehouse cluster enroll` again",
				"component", name, "expires", a.token.Expires().UTC().Format(time.RFC3339), "error", err)
		}
	}
}

// RenewedTokens returns the tokens that renew themselves, by component.
func (c *connections) RenewedTokens() map[string]*renewal.Token {
	tokens := map[string]*renewal.Token{}
	for name, a := range c.upstream.Get().accounts {
		if a.token != nil {
			tokens[name] = a.token
		}
	}
	return tokens
}
