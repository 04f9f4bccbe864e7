package serving

import (
	"crypto/tls"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

// consoleHost is the name that browsers use.
func (i *Identity) consoleHost() string {
	if external, err := url.Parse(i.config.Console.ExternalURL); err == nil && external.Host != "" {
		return external.Hostname()
	}
	if host, _, _ := net.SplitHostPort(i.config.Console.Listen); host != "" && !net.ParseIP(host).IsUnspecified() {
		return strings.ToLower(host)
	}
	return strings.ToLower(i.host())
}

// ConsoleURL is the origin of a console that listens on an address, and empty for no address.
func (i *Identity) ConsoleURL(listening string) string {
	if external := i.config.Console.ExternalURL; external != "" || listening == "" {
		return external
	}
	_, port, _ := net.SplitHostPort(listening)
	return strings.TrimSuffix("https://"+net.JoinHostPort(i.consoleHost(), port), ":443")
}

// ConsoleServer returns the HTTPS server for the console's handler. It asks for no client certificate, and its
// requests share nothing by connection: one connection may carry several users' sessions.
func (i *Identity) ConsoleServer() *http.Server {
	return i.server(&http.Server{
		TLSConfig: &tls.Config{
			MinVersion:     tls.VersionTLS12,
			GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) { return i.pair.Get(), nil },
		},
		// Room for all the cookies that a browser keeps for a host, which other ports can set.
		MaxHeaderBytes: 1 << 20,
		ReadTimeout:    time.Minute,
		// Long enough for a large recording on a slow line.
		WriteTimeout: 5 * time.Minute,
	})
}
