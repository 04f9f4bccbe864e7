// Baseline is what the benchmarks compare the gateway with: Go's reverse proxy as it comes, with
// TLS and HTTP/2 on both sides. It trusts everyone, and is for nothing else.
package main

import (
	"crypto/tls"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"

	"github.com/gatehouse/gatehouse/internal/pki"
)

func main() {
	if len(os.Args) != 6 {
		log.Fatal("usage: baseline ADDR CERT KEY UPSTREAM UPSTREAM-CA")
	}
	upstream, err := url.Parse(os.Args[4])
	if err != nil {
		log.Fatal(err)
	}
	ca, err := pki.ReadBundle(os.Args[5])
	if err != nil {
		log.Fatal(err)
	}
	if transport, ok := http.DefaultTransport.(*http.Transport); ok {
		transport.TLSClientConfig = &tls.Config{RootCAs: ca.Pool, MinVersion: tls.VersionTLS12}
	}
	proxy := httputil.NewSingleHostReverseProxy(upstream)                        //nolint:gosec // The benchmark names the upstream.
	log.Fatal(http.ListenAndServeTLS(os.Args[1], os.Args[2], os.Args[3], proxy)) //nolint:gosec // Its defaults are the point.
}
