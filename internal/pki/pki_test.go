package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	kubernetesx509 "k8s.io/apiserver/pkg/authentication/request/x509"
)

func TestOnlyStrongKeysWithProofOfPossessionAreTaken(t *testing.T) {
	weakRSA, _ := rsa.GenerateKey(rand.Reader, 1024)
	weakCurve, _ := ecdsa.GenerateKey(elliptic.P224(), rand.Reader)
	_, edwards, _ := ed25519.GenerateKey(rand.Reader)
	for _, c := range []struct {
		key    crypto.Signer
		forged bool
		want   string
	}{{weakRSA, false, "too weak"}, {weakCurve, false, "too weak"}, {edwards, true, "not signed"}, {edwards, false, ""}} {
		request, err := NewRequest(c.key)
		if err != nil {
			t.Fatal(err)
		}
		if c.forged {
			block, _ := pem.Decode(request)
			block.Bytes[len(block.Bytes)-9]++
			request = pem.EncodeToMemory(block)
		}
		if _, err := RequestedKey(request); (err == nil) != (c.want == "") || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%T: got %v, want %q", c.key, err, c.want)
		}
	}
}

func TestAClientCertificateReadsTheSameHereAndInKubernetes(t *testing.T) {
	key, _, _ := NewKey()
	ca, err := NewCA(key)
	if err != nil {
		t.Fatal(err)
	}
	want := Subject{Name: "zoë", UID: "42", Groups: []string{"dev"}, DerivedFrom: []string{"token:ab", "certificate:cd"}}
	cert, err := ca.SignClient(key.Public(), want, time.Now().Add(2*caLifetime))
	if err != nil {
		t.Fatal(err)
	}
	if got, err := SubjectOf(cert); err != nil || !cmp.Equal(got, want) {
		t.Errorf("got %+v (%v), want %+v", got, err, want)
	}
	if !cert.NotAfter.Equal(ca.Cert.NotAfter) {
		t.Errorf("it ends at %s, and its CA at %s", cert.NotAfter, ca.Cert.NotAfter)
	}
	read, _, err := kubernetesx509.CommonNameUserConversion.User([]*x509.Certificate{cert})
	if err != nil || read.User.GetName() != want.Name || read.User.GetUID() != want.UID {
		t.Errorf("Kubernetes reads %+v (%v)", read, err)
	}
}
