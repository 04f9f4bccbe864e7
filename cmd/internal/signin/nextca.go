package signin

import (
	"crypto/x509"
	"slices"

	"github.com/gatehouse/gatehouse/internal/pki"
)

// FollowCAs returns the CAs to trust, given those that a verified gateway names now and those that it named before. So a
// login learns of the next CA before the gateway uses it, and drops the old one when the gateway does. A gateway that
// names none of the trusted ones is verified by something else, such as a load balancer's CA, and changes nothing.
func FollowCAs(trusted, namedBefore, named string) string {
	parse := func(text string) []*x509.Certificate {
		certs, _ := pki.ParseCertificates("", []byte(text)) // What is no CA is none.
		return certs
	}
	have, before, now := parse(trusted), parse(namedBefore), parse(named)
	in := func(certs []*x509.Certificate) func(*x509.Certificate) bool {
		return func(cert *x509.Certificate) bool { return slices.ContainsFunc(certs, cert.Equal) }
	}
	if !slices.ContainsFunc(now, in(have)) {
		return trusted
	}
	kept := slices.DeleteFunc(slices.Clone(have), func(cert *x509.Certificate) bool { return in(before)(cert) && !in(now)(cert) })
	added := slices.DeleteFunc(now, in(have))
	if len(kept) == len(have) && len(added) == 0 {
		return trusted
	}
	return string(pki.Encode(append(kept, added...)...))
}
