package signin

import (
	"crypto/ed25519"
	"crypto/x509"
	"math/big"
	"testing"

	"github.com/gatehouse/gatehouse/internal/pki"
)

func TestALoginFollowsOnlyTheCAsThatTheGatewayNames(t *testing.T) {
	pems := map[rune]string{}
	for _, name := range "abx" {
		public, private, _ := ed25519.GenerateKey(nil)
		template := &x509.Certificate{SerialNumber: big.NewInt(1)}
		der, err := x509.CreateCertificate(nil, template, template, public, private)
		if err != nil {
			t.Fatal(err)
		}
		pems[name] = string(pki.EncodeDER(der))
	}
	bundle := func(names string) (text string) {
		for _, name := range names {
			text += pems[name]
		}
		return text
	}
	for _, c := range []struct{ trusted, before, named, want string }{
		{"a", "a", "ab", "ab"},
		{"ab", "ab", "b", "b"},
		{"xa", "a", "ab", "xab"},
		{"xab", "ab", "b", "xb"},
		{"x", "a", "ab", "x"},
		{"", "a", "ab", ""},
		{"a", "a", "", "a"},
	} {
		if FollowCAs(bundle(c.trusted), bundle(c.before), bundle(c.named)) != bundle(c.want) {
			t.Errorf("%+v does not hold", c)
		}
	}
}
