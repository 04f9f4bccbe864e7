package client

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

// Place is where a gateway is, and how it is verified.
type Place struct {
	// URL has no path.
	URL string `json:"url"`
	// CA is in PEM form; empty means the system's roots.
	CA         string `json:"ca,omitempty"`
	ServerName string `json:"serverName,omitempty"`
	Proxy      string `json:"proxy,omitempty"`
}

var errUnverified = errors.New("a login needs a verified gateway: use https, without insecure-skip-tls-verify")

// GatewayURL returns a gateway's URL in one spelling, given any of its addresses.
func GatewayURL(address string) (string, error) {
	address = strings.TrimSpace(address)
	if !strings.Contains(address, "://") {
		address = "https://" + address
	}
	// The address is not repeated, since a wrong one may hold a password.
	switch u, err := url.Parse(address); {
	case err != nil || u.Hostname() == "" || u.User != nil:
		return "", errors.New("the gateway's URL must have the form https://HOST or https://HOST:PORT")
	case u.Scheme != "https":
		return "", errUnverified
	default:
		return "https://" + strings.TrimSuffix(kubeconfig.PlainHost(u.Host), ":443"), nil
	}
}

// Place is that of the target's context.
func (t Target) Place() (place Place, _ error) {
	config, err := t.Load("one of the gateway's, or give its URL")
	if err != nil {
		return Place{}, err
	}
	if config.Insecure {
		return Place{}, errUnverified
	}
	config = rest.AnonymousClientConfig(config)
	if place.URL, err = GatewayURL(config.Host); err == nil {
		err = rest.LoadTLSFiles(config)
	}
	if config.Proxy != nil {
		// A kubeconfig's is the same for every request.
		if proxy, _ := config.Proxy(&http.Request{}); proxy != nil {
			place.Proxy = proxy.String()
		}
	}
	place.CA, place.ServerName = string(config.CAData), config.ServerName
	// A place is the whole gateway's, so it takes nothing that came with one context's mark.
	address := url.URL{Host: strings.TrimPrefix(place.URL, "https://")}
	if kubeconfig.IsServerName(place.ServerName) || place.ServerName == address.Hostname() {
		place.ServerName = ""
	}
	return place, err
}

// Anonymous returns a client that presents no credential.
func Anonymous(place Place, remarks io.Writer) (*Client, error) {
	config := &rest.Config{Host: place.URL, TLSClientConfig: rest.TLSClientConfig{CAData: []byte(place.CA), ServerName: place.ServerName}}
	if place.Proxy != "" {
		proxy, err := url.Parse(place.Proxy)
		if err != nil {
			return nil, errors.New("the proxy's URL is malformed")
		}
		config.Proxy = http.ProxyURL(proxy)
	}
	return connect(config, remarks)
}

// UnverifiedCA returns what the server at a URL says that it is verified by. Anyone may have said it.
func UnverifiedCA(ctx context.Context, gatewayURL string) (string, error) {
	c, err := connect(&rest.Config{Host: gatewayURL, TLSClientConfig: rest.TLSClientConfig{Insecure: true}}, io.Discard)
	if err != nil {
		return "", err
	}
	info, err := c.LoginInfo(ctx)
	return info.CA, err
}

// LoginInfo asks how one signs in.
func (c *Client) LoginInfo(ctx context.Context) (loginapi.Info, error) {
	return fetchJSON[loginapi.Info](ctx, c.rest.Get().AbsPath(loginapi.InfoPath))
}

// StartSignOn begins one, at loginapi.StartPath or DeviceStartPath.
func (c *Client) StartSignOn(ctx context.Context, path string, start loginapi.Start) (loginapi.Started, error) {
	started, err := post[loginapi.Started](ctx, c, path, start)
	// It is handed to a program that would open any scheme.
	if u, parseErr := url.Parse(started.URL); err == nil &&
		(parseErr != nil || u.Scheme != "https" || !strings.HasPrefix(started.URL, "https://")) {
		err = fmt.Errorf("the provider's page %.200q is not an https URL", started.URL)
	}
	return started, err
}

// FinishSignOn finishes one, at loginapi.FinishPath or DevicePollPath.
func (c *Client) FinishSignOn(ctx context.Context, path string, finish loginapi.Finish) (loginapi.Issued, error) {
	return post[loginapi.Issued](ctx, c, path, finish)
}

// Renew returns a new short-lived token of a login.
func (c *Client) Renew(ctx context.Context, secret string) (loginapi.Issued, error) {
	return post[loginapi.Issued](ctx, c, loginapi.RenewPath, loginapi.Login{Secret: secret})
}

// EndLogin ends a login, unless it has ended.
func (c *Client) EndLogin(ctx context.Context, secret string) error {
	_, err := post[struct{}](ctx, c, loginapi.EndPath, loginapi.Login{Secret: secret})
	return err
}

// Exchange returns a token for a workload's ID token.
func (c *Client) Exchange(ctx context.Context, idToken string) (loginapi.Issued, error) {
	return post[loginapi.Issued](ctx, c, loginapi.ExchangePath, loginapi.Exchange{IDToken: idToken})
}

func post[Out, In any](ctx context.Context, c *Client, path string, in In) (out Out, _ error) {
	body, err := json.Marshal(in)
	if err != nil {
		return out, err
	}
	return fetchJSON[Out](ctx, c.rest.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body))
}
