package datadir

import (
	"log/slog"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/gatehouse/gatehouse/internal/pki"
)

func TestTheCAsKeyIsNeverReplaced(t *testing.T) {
	dir := Dir(t.TempDir())
	first, err := dir.EnsureCA(slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	certFile, keyFile := dir.CAFiles()

	os.Remove(certFile) // As after a crash between the two writes.
	second, err := dir.EnsureCA(slog.Default())
	if err != nil || first.Cert.CheckSignatureFrom(second.Cert) != nil || first.Cert.Subject.String() != second.Cert.Subject.String() {
		t.Fatalf("the CA changed (%v)", err)
	}

	os.Remove(keyFile)
	if _, err := dir.EnsureCA(slog.Default()); err == nil || !strings.Contains(err.Error(), "ca.key") || !Absent(keyFile) {
		t.Fatalf("a certificate without its key gave %v", err)
	}
}

func TestTheServingCertificateIsReissuedOnlyWhenItMustBe(t *testing.T) {
	dir := Dir(t.TempDir())
	ca, _ := dir.EnsureCA(slog.Default())
	certFile, keyFile := dir.ServingFiles()
	reissued := func(hosts ...string) bool {
		t.Helper()
		before, _ := os.ReadFile(certFile)
		if err := dir.EnsureServing(ca, hosts); err != nil {
			t.Fatal(err)
		}
		after, _ := os.ReadFile(certFile)
		return string(before) != string(after)
	}
	if !reissued("a") || reissued("a") || !reissued("a", "::1") || reissued("a", "::1") || !reissued("a") {
		t.Error("it does not follow its hosts")
	}
	key, keyPEM, _ := pki.NewKey()
	os.WriteFile(keyFile, keyPEM, secret)
	if !reissued("a") {
		t.Error("it was kept beside another key")
	}
	ending, _ := ca.SignServer(key.Public(), []string{"a"}, time.Now().Add(30*24*time.Hour))
	os.WriteFile(keyFile, keyPEM, secret)
	os.WriteFile(certFile, pki.Encode(ending), public)
	if !reissued("a") {
		t.Error("it was kept near its end")
	}
}
