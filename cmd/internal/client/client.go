// Package client is what the client commands do: calls to a gateway's own API.
//
// It trusts the user's kubeconfig, as kubectl does. Private keys are made here and
// never sent, and a token to be revoked is hashed here, so it enters no URL.
package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Target says which gateway to talk to. Empty fields mean what they do to kubectl.
type Target struct{ Kubeconfig, Context string }

// Client talks to one gateway.
type Client struct {
	rest   *rest.RESTClient
	config *rest.Config
	// cluster is the one that the context's path names, if any.
	cluster string
}

// Rules finds the target's files as kubectl does.
func (t Target) Rules() *clientcmd.ClientConfigLoadingRules {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = t.Kubeconfig, nil
	return rules
}

// Load reads the target as kubectl does; whose says in errors which kubeconfig is wanted.
func (t Target) Load(whose string) (*rest.Config, error) {
	rules := t.Rules()
	for _, path := range rules.GetLoadingPrecedence() {
		// A pipe can be read only once. What else is wrong with a file, the loader will say.
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			text, _ := textfile.Read(path)
			if err := textfile.CheckAliases(text); err != nil {
				return nil, fmt.Errorf("%s: %w", path, err)
			}
		}
	}
	merged, err := rules.Load()
	if err != nil {
		return nil, err
	}
	if len(merged.Contexts) == 0 {
		return nil, fmt.Errorf("no kubeconfig was found; pass --kubeconfig or set KUBECONFIG to %s", whose)
	}
	config, err := clientcmd.NewNonInteractiveClientConfig(*merged, t.Context, &clientcmd.ConfigOverrides{}, rules).ClientConfig()
	if clientcmd.IsEmptyConfig(err) {
		return nil, errors.New("the kubeconfig has no current context; choose one with --context")
	}
	return config, err
}

// New finds the gateway from any of its contexts. The gateway's warnings go to remarks.
func New(target Target, remarks io.Writer) (*Client, error) {
	config, err := target.Load("one of the gateway's, such as DIR/admin.kubeconfig")
	if err != nil {
		return nil, err
	}
	return connect(config, remarks)
}

func connect(config *rest.Config, remarks io.Writer) (_ *Client, err error) {
	cluster := kubeconfig.ClusterOf(config.Host)
	if config.Host, err = kubeconfig.OwnAPI(config.Host); err != nil {
		return nil, err
	}
	config.UserAgent, config.Timeout, config.QPS = "gatehouse", time.Minute, -1
	config.WarningHandler = rest.NewWarningWriter(remarks, rest.WarningWriterOptions{Deduplicate: true})
	return (&Client{config: config, cluster: cluster}).complete()
}

// ownConfig is config for the own API.
func (c *Client) ownConfig() *rest.Config {
	config := rest.CopyConfig(c.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { return onlyGateway{next} })
	return config
}

func (c *Client) complete() (_ *Client, err error) {
	scheme := runtime.NewScheme()
	if err := v1.AddToScheme(scheme); err != nil {
		return nil, err
	}
	metav1.AddToGroupVersion(scheme, schema.GroupVersion{Version: "v1"})
	config := c.ownConfig()
	config.APIPath, config.GroupVersion = "/apis", new(v1.GroupVersion())
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	c.rest, err = rest.RESTClientFor(config)
	return c, err
}

// Address is that of the own API.
func (c *Client) Address() string { return c.config.Host }

// WithBearer returns an anonymous client as one that presents a token.
func (c *Client) WithBearer(token string) (*Client, error) {
	config := rest.CopyConfig(c.config)
	config.BearerToken = token
	return (&Client{config: config, cluster: c.cluster}).complete()
}

// Challenge returns one for an SSH login.
func (c *Client) Challenge(ctx context.Context) (string, error) {
	challenge, err := fetch(ctx, c.rest.Get().AbsPath(routes.SSHChallenge))
	return string(challenge), err
}

// onlyGateway turns another server's answer into an error, since its 404 would read
// as "no such user".
type onlyGateway struct{ next http.RoundTripper }

func (g onlyGateway) RoundTrip(r *http.Request) (*http.Response, error) {
	res, err := g.next.RoundTrip(r)
	var dial *net.OpError
	switch {
	case errors.As(err, &dial) && dial.Op == "dial":
		return nil, fmt.Errorf("cannot reach the gateway at %s: %w; is `gatehouse serve` running?", r.URL.Host, dial.Err)
	case err == nil && res.Header.Get(routes.OwnAPIHeader) == "" && res.StatusCode != http.StatusBadRequest:
		_ = res.Body.Close()
		return nil, fmt.Errorf("%s answered %q and is not a Gatehouse gateway; "+
			"choose one of the gateway's contexts with --kubeconfig or --context",
			r.URL.Host, res.Status)
	}
	return res, err
}

// do sends a request and decodes the reply into result, if that is not nil.
func do(ctx context.Context, request *rest.Request, result runtime.Object) error {
	reply := request.Do(ctx)
	if err := reply.Error(); err != nil || result == nil {
		return withoutURL(err)
	}
	return reply.Into(result)
}

// withoutURL drops the method and URL that net/http puts before an error.
func withoutURL(err error) error {
	if wrapped := (*url.Error)(nil); errors.As(err, &wrapped) {
		return wrapped.Err
	}
	return err
}

// Template is where a gateway is, as it tells its clients.
type Template []byte

// Template fetches the kubeconfig that issued credentials are put into.
func (c *Client) Template(ctx context.Context) (Template, error) {
	return fetch(ctx, c.rest.Get().AbsPath(routes.Kubeconfig))
}

// Diagnose has the gateway run the doctor's checks.
func (c *Client) Diagnose(ctx context.Context) ([]finding.Finding, error) {
	return fetchJSON[[]finding.Finding](ctx, c.rest.Get().AbsPath(routes.Doctor))
}

// Policy returns a client of the gateway's own policy. It reaches other API groups than RBAC by their paths.
func (c *Client) Policy() (rest.Interface, error) {
	config := c.ownConfig()
	config.ContentType = runtime.ContentTypeJSON
	client, err := rbacclient.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	return client.RESTClient(), nil
}

// fetch sends a request, and returns the body of the reply.
func fetch(ctx context.Context, request *rest.Request) ([]byte, error) {
	reply := request.Do(ctx)
	if err := reply.Error(); err != nil {
		return nil, withoutURL(err)
	}
	return reply.Raw()
}

// fetchJSON is fetch for a reply that is plain JSON, and no API object.
func fetchJSON[T any](ctx context.Context, request *rest.Request) (value T, _ error) {
	text, err := fetch(ctx, request)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	return value, err
}

// WithToken returns a kubeconfig for a token that has just been created.
func (t Template) WithToken(token *v1.AccessToken) ([]byte, error) {
	return kubeconfig.WithCredential(t, token.Spec.User, &clientcmdapi.AuthInfo{Token: token.Status.Token}, token.Spec.Clusters...)
}

func optionalTTL(ttl time.Duration) *metav1.Duration {
	if ttl == 0 {
		return nil
	}
	return &metav1.Duration{Duration: ttl}
}
