package datadir

import (
	"cmp"
	"crypto/x509"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"time"

	"k8s.io/client-go/discovery"
	"k8s.io/client-go/rest"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// local is where the gateway that runs on the folder listens, and the certificate that it shows.
// Its externalURL may lead to another, or through a load balancer that drops a client's certificate.
type local struct {
	Address     string `json:"address"`
	Certificate []byte `json:"certificate"`
}

// Announce records what Client needs.
func (d Dir) Announce(address string, serving *x509.Certificate) error {
	text, err := json.Marshal(local{address, serving.Raw})
	if err != nil {
		return err
	}
	return atomicfile.Write(d.path("local.json"), text, public)
}

// Client reaches the own API of the gateway that runs on the folder, as an administrator whose
// certificate is never written down. That and each request last for limit at most.
func (d Dir) Client(limit time.Duration) (rest.Interface, error) {
	var at local
	text, err := os.ReadFile(d.path("local.json"))
	if err == nil {
		err = json.Unmarshal(text, &at)
	}
	serving, certErr := x509.ParseCertificate(at.Certificate)
	if err = cmp.Or(err, certErr); err != nil {
		return nil, fmt.Errorf("the gateway has not said where it listens, and may still be starting: %w", err)
	}
	ca, err := d.ReadCA()
	if err != nil {
		return nil, err
	}
	admin, err := newAdmin(ca, limit)
	if err != nil {
		return nil, err
	}
	client, err := discovery.NewDiscoveryClientForConfig(&rest.Config{
		Host: "https://" + at.Address + routes.OwnAPI, Timeout: limit, Proxy: http.ProxyURL(nil),
		TLSClientConfig: rest.TLSClientConfig{
			CAData: pki.Encode(serving), ServerName: anyName(serving), CertData: admin.ClientCertificateData, KeyData: admin.ClientKeyData,
		},
	})
	if err != nil {
		return nil, err
	}
	return client.RESTClient(), nil
}

// anyName will do, since that very certificate is all that is trusted.
func anyName(cert *x509.Certificate) string {
	if len(cert.DNSNames) > 0 {
		return strings.Replace(cert.DNSNames[0], "*", "any", 1)
	} else if len(cert.IPAddresses) > 0 {
		return cert.IPAddresses[0].String()
	}
	return ""
}
