// Package issuerclient is the HTTP client for OIDC issuers. It trusts the CAs that it is given,
// speaks only https, and waits a bounded time.
package issuerclient

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net/http"
	"time"
)

// New returns a client. With no CA it trusts the system's roots.
func New(caPEM string) *http.Client {
	config := &tls.Config{MinVersion: tls.VersionTLS12}
	if caPEM != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(caPEM))
	}
	return &http.Client{
		Timeout: 10 * time.Second,
		Transport: issuerTransport{&http.Transport{
			Proxy:           http.ProxyFromEnvironment,
			TLSClientConfig: config,
			IdleConnTimeout: 30 * time.Second,
		}},
	}
}

type issuerTransport struct{ next http.RoundTripper }

func (t issuerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Scheme != "https" {
		return nil, errors.New("the issuer points to an address that is not https")
	}
	res, err := t.next.RoundTrip(r)
	if err == nil {
		// Or the library would refuse a newly rotated key until the old set's max-age.
		res.Header.Del("Expires")
		res.Header.Del("Last-Modified")
		res.Header.Set("Cache-Control", "no-store")
	}
	return res, err
}
