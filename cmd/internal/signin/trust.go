// Package signin gets a first token from a gateway: in the browser, by the device flow, or for a
// workload's ID token. It also decides how that gateway is verified.
//
// It trusts the system's roots, or the CA or the fingerprint that the user names. Nothing secret
// is sent to a server that has not been verified by one of those, and only https pages are opened.
package signin

import (
	"bytes"
	"context"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Fingerprint is that of a certificate's public key, as kubeadm spells it. It outlasts a renewal.
func Fingerprint(cert *x509.Certificate) string {
	sum := sha256.Sum256(cert.RawSubjectPublicKeyInfo)
	return "sha256:" + hex.EncodeToString(sum[:])
}

// parsePin also takes what openssl prints.
func parsePin(text string) ([]byte, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	text = strings.TrimPrefix(strings.TrimPrefix(text, "sha256 fingerprint="), "sha256:")
	pin, err := hex.DecodeString(strings.ReplaceAll(text, ":", ""))
	if err != nil || len(pin) != sha256.Size {
		return nil, errors.New("--fingerprint takes sha256: and 64 hex digits, as `gatehouse fingerprint` prints")
	}
	return pin, nil
}

// CheckPin says what is wrong with the form of a fingerprint.
func CheckPin(fingerprint string) error {
	_, err := parsePin(fingerprint)
	return err
}

// Pinned returns the gateway's place if a CA or a certificate of that fingerprint verifies it. The
// fingerprint is of the public key, or of the whole certificate.
func Pinned(ctx context.Context, gatewayURL, fingerprint string) (client.Place, error) {
	pin, err := parsePin(fingerprint)
	if err != nil {
		return client.Place{}, err
	}
	said, err := client.UnverifiedCA(ctx, gatewayURL)
	if err != nil {
		return client.Place{}, err
	}
	offered, _ := pki.ParseCertificates("the gateway's CA", []byte(said)) // A gateway may name none.
	// A handshake that fails shows the chain that is served.
	var refused *tls.CertificateVerificationError
	if _, err := verifiedCA(ctx, client.Place{URL: gatewayURL}); errors.As(err, &refused) {
		offered = append(offered, refused.UnverifiedCertificates...)
	} else if err == nil && len(offered) == 0 {
		return client.Place{}, errors.New("this gateway is verified by the system's roots, and has no CA to pin; leave --fingerprint out")
	}
	matching := slices.DeleteFunc(offered, func(cert *x509.Certificate) bool {
		key, whole := sha256.Sum256(cert.RawSubjectPublicKeyInfo), sha256.Sum256(cert.Raw)
		return !bytes.Equal(pin, key[:]) && !bytes.Equal(pin, whole[:])
	})
	if len(matching) == 0 {
		// What it has is not shown, since it would be pasted.
		return client.Place{}, fmt.Errorf("the server at %s has no certificate of that fingerprint, "+
			"so it may not be your gateway; check both with an administrator", gatewayURL)
	}
	pinned := client.Place{URL: gatewayURL, CA: string(pki.Encode(matching...))}
	if said, err = verifiedCA(ctx, pinned); err != nil {
		return client.Place{}, fmt.Errorf("the certificate of that fingerprint does not verify the server at %s: %w", gatewayURL, err)
	}
	// Now it is the gateway that speaks. Its whole bundle outlasts its certificate, and a rotation of its CA.
	whole := client.Place{URL: gatewayURL, CA: said}
	if _, err := verifiedCA(ctx, whole); err == nil {
		return whole, nil
	}
	return pinned, nil
}

// FirstVerified returns the first of the places by which the gateway can be verified.
func FirstVerified(ctx context.Context, places ...client.Place) (_ client.Place, err error) {
	for _, place := range places {
		if _, err = verifiedCA(ctx, place); !errors.As(err, new(*tls.CertificateVerificationError)) {
			return place, err
		}
	}
	return client.Place{}, fmt.Errorf("the gateway cannot be verified: %w\nIf it has a CA of its own, get that from an administrator, "+
		"and pass --ca-file FILE or the --fingerprint that `gatehouse fingerprint` prints for them", err)
}

func verifiedCA(ctx context.Context, place client.Place) (string, error) {
	gateway, err := client.Anonymous(place, io.Discard)
	if err != nil {
		return "", err
	}
	info, err := gateway.LoginInfo(ctx)
	return info.CA, err
}

// MarkingFor returns how a login's contexts are marked. The user may reach the gateway by another way than its
// template does, so a mark goes into the server name only if the template has it there and it works from here.
func MarkingFor(ctx context.Context, place client.Place, template client.Template) kubeconfig.Marking {
	if place.ServerName != "" || !kubeconfig.MarksServerNames(template) {
		return kubeconfig.InHost
	}
	place.ServerName = kubeconfig.InServerName.Entry(place.URL, routes.OwnAPIName).TLSServerName
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	if _, err := verifiedCA(ctx, place); err != nil {
		return kubeconfig.InHost
	}
	return kubeconfig.InServerName
}

// Verifies reports whether one CA alone verifies the gateway at a place.
func Verifies(ctx context.Context, place client.Place, ca *x509.Certificate) bool {
	place.CA = string(pki.Encode(ca))
	_, err := verifiedCA(ctx, place)
	return err == nil
}
