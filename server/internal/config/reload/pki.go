package reload

import (
	"crypto/tls"
	"fmt"
	"time"

	"github.com/gatehouse/gatehouse/internal/pki"
)

// Bundle follows files of CA certificates.
func Bundle(key string, paths ...string) (*Value[pki.Bundle], error) {
	return New(key, Files(paths...), func() (*pki.Bundle, error) { return pki.ReadBundle(paths...) })
}

// Pair follows a certificate and its key. An expired one counts as broken.
func Pair(key, certFile, keyFile string) (*Value[tls.Certificate], error) {
	return New(key, Files(certFile, keyFile), func() (*tls.Certificate, error) {
		pair, err := pki.ReadPair(certFile, keyFile)
		if err == nil && time.Now().After(pair.Leaf.NotAfter) {
			return nil, fmt.Errorf("%s expired on %s; renew it", certFile, pair.Leaf.NotAfter.Format(time.DateOnly))
		}
		return pair, err
	})
}
