package pkiplan

import (
	"bytes"
	"crypto"
	"crypto/x509"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/pki"
	"github.com/gatehouse/gatehouse/internal/reconcile"
)

// leaf is a certificate to be had.
type leaf struct {
	*Item
	key    string
	signer *signer
	usage  x509.ExtKeyUsage
	// fields compares what is particular to its kind.
	fields func(*x509.Certificate) []reconcile.Field
	sign   func(crypto.PublicKey, time.Time) (*x509.Certificate, error)
}

// pair is a leaf as it will be.
type pair struct {
	chain []*x509.Certificate
	key   crypto.Signer
}

func (p *planner) server(s *Server) error {
	signer, err := p.signerOf(s.Authority)
	if err != nil {
		return err
	}
	_, err = p.leaf(leaf{&s.Item, s.key(), signer, x509.ExtKeyUsageServerAuth,
		func(cert *x509.Certificate) []reconcile.Field {
			hosts := slices.Clone(cert.DNSNames)
			for _, ip := range cert.IPAddresses {
				hosts = append(hosts, ip.String())
			}
			return []reconcile.Field{{Name: "hosts", Found: fmt.Sprintf("%q", normalHosts(hosts)), Wanted: fmt.Sprintf("%q", s.Hosts)}}
		},
		func(key crypto.PublicKey, until time.Time) (*x509.Certificate, error) {
			return signer.ca.SignServer(key, s.Hosts, until)
		},
	})
	return err
}

func (p *planner) client(c *Client) error {
	signer, err := p.signerOf(c.Authority)
	if err != nil {
		return err
	}
	issued, err := p.leaf(leaf{&c.Item, c.key(), signer, x509.ExtKeyUsageClientAuth,
		func(cert *x509.Certificate) []reconcile.Field {
			return []reconcile.Field{
				// The one who holds the key would be both.
				{Name: "user", Found: fmt.Sprintf("%q", cert.Subject.CommonName), Wanted: quote(c.User), Immutable: true},
				{Name: "groups", Found: fmt.Sprintf("%q", asSet(cert.Subject.Organization)), Wanted: fmt.Sprintf("%q", c.Groups)},
			}
		},
		func(key crypto.PublicKey, until time.Time) (*x509.Certificate, error) {
			return signer.ca.SignClient(key, pki.Subject{Name: c.User, Groups: c.Groups}, until)
		},
	})
	if err != nil || c.Kubeconfig == nil {
		return err
	}
	return p.kubeconfig(c, issued)
}

func (p *planner) leaf(l leaf) (pair, error) {
	certFile, chain, certErr := p.findCertificates(l.file(".crt"))
	keyFile, key, keyErr := p.findKey(l.file(".key"))
	is, err := pair{chain, key}, errors.Join(certErr, keyErr)
	var reasons []string
	if err == nil {
		reasons, err = l.compare(is, certFile.path, keyFile.path)
	}
	if err != nil && (!p.Unattended || certFile == nil || keyFile == nil) {
		return pair{}, err
	} else if err != nil {
		key, is.key, reasons = nil, nil, []string{err.Error()}
	}
	content := certFile.content
	if len(reasons) > 0 {
		if is, err = l.issue(is.key); err != nil {
			return pair{}, fmt.Errorf("%s: %w", certFile.path, err)
		}
		content = pki.Encode(is.chain...)
	}
	// A certificate that has lost its key goes first, or a run that stops would leave a mismatch.
	if key == nil && certFile.exists && !p.Unattended {
		p.want(wanted{item: l.key, place: l.Place, found: certFile, reasons: reasons})
		certFile = &found{path: certFile.path}
	}
	p.wantKey(l.key, l.Place, keyFile, is.key, key)
	p.want(wanted{l.key, l.Place, certFile, content, public, reasons})
	return is, nil
}

func (l leaf) issue(key crypto.Signer) (_ pair, err error) {
	if err := l.signer.mustSign(); err != nil {
		return pair{}, err
	}
	if key == nil {
		if key, err = pki.GenerateKey(l.KeyType); err != nil {
			return pair{}, err
		}
	}
	cert, err := l.sign(key.Public(), time.Now().Add(l.Lifetime.Duration()))
	return pair{append([]*x509.Certificate{cert}, l.signer.ca.Intermediates()...), key}, err
}

// compare returns why a certificate must be issued, if it must.
func (l leaf) compare(is pair, certFile, keyFile string) ([]string, error) {
	var fields []reconcile.Field
	if is.key != nil {
		fields = append(fields, reconcile.Field{Name: "keyType", Found: pki.KeyType(is.key.Public()), Wanted: l.KeyType, Immutable: true})
	}
	anew := fmt.Sprintf("to issue it again, delete that file and %s", keyFile)
	if len(is.chain) == 0 {
		if _, err := reconcile.Compare(fields...); err != nil {
			return nil, fmt.Errorf("%s: %w; delete that file", keyFile, err)
		}
		return []string{"a new certificate"}, nil
	}
	cert := is.chain[0]
	signs := func(ca *x509.Certificate) bool { return cert.CheckSignatureFrom(ca) == nil }
	switch {
	case cert.IsCA:
		return nil, fmt.Errorf("%s is a CA, and a CA is never replaced unasked; give this item another name or dir", certFile)
	case is.key != nil && pki.CertificateOf(is.chain[:1], is.key) == nil:
		return nil, fmt.Errorf("%w; restore them, or delete both to issue it again", mismatch(keyFile, certFile))
	case !slices.ContainsFunc(l.signer.known, signs):
		return nil, fmt.Errorf("%s: authority is immutable: it was signed by %q, which is not in %s; "+
			"if that CA is lost, restore it; %s", certFile, cert.Issuer.CommonName, l.signer.file, anew)
	}
	reasons, err := reconcile.Compare(append(fields, l.fields(cert)...)...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w; %s", certFile, err, anew)
	}
	ca, life := l.signer.ca, l.Lifetime.Duration()
	for _, check := range []struct {
		holds  bool
		reason string
	}{
		{is.key == nil, "its key is lost"},
		{!slices.Contains(cert.ExtKeyUsage, l.usage), "it is for another use"},
		{ca != nil && !signs(ca.Cert), "the CA has been rotated"},
		{ca != nil && signs(ca.Cert) && !bytes.Equal(cert.RawIssuer, ca.Cert.RawSubject), "the CA has another name"},
		{ca != nil && !slices.EqualFunc(is.chain[1:], ca.Intermediates(), (*x509.Certificate).Equal), "its chain differs"},
		// A renewal that its CA's end would cut short gains nothing.
		{
			pki.NeedsRenewal(cert, life) && (ca == nil || cert.NotAfter.Before(ca.Cert.NotAfter)),
			"it ends on " + cert.NotAfter.UTC().Format(time.DateOnly),
		},
		{time.Until(cert.NotAfter) > life+time.Hour, "it outlasts its lifetime of " + string(l.Lifetime)},
	} {
		if check.holds {
			reasons = append(reasons, check.reason)
		}
	}
	return reasons, nil
}

// kubeconfig has everything inline, so that one write changes all of it.
func (p *planner) kubeconfig(c *Client, issued pair) (err error) {
	var trusted []*x509.Certificate
	var signer *signer
	if c.Kubeconfig.CAFile != "" {
		trusted, err = pki.ReadCertificates(c.Kubeconfig.CAFile)
	} else if signer, err = p.signerOf(c.Kubeconfig.Trust); err != nil {
		return err
	} else {
		trusted = signer.trusted
	}
	key, keyErr := pki.EncodeKey(issued.key)
	file, findErr := p.find(c.file(".kubeconfig"))
	if err := errors.Join(err, keyErr, findErr); err != nil {
		return err
	}
	content, err := clientcmd.Write(clientcmdapi.Config{
		Clusters: map[string]*clientcmdapi.Cluster{
			c.Name: {Server: c.Kubeconfig.Server, CertificateAuthorityData: pki.Encode(trusted...)},
		},
		AuthInfos:      map[string]*clientcmdapi.AuthInfo{c.User: {ClientCertificateData: pki.Encode(issued.chain...), ClientKeyData: key}},
		Contexts:       map[string]*clientcmdapi.Context{c.Name: {Cluster: c.Name, AuthInfo: c.User}},
		CurrentContext: c.Name,
	})
	if err != nil {
		return err
	}
	var reasons []string
	if file.exists {
		if reasons, err = compareKubeconfig(file, content, c); err != nil {
			return err
		} else if len(reasons) == 0 {
			content = file.content
		}
	}
	p.want(wanted{c.key(), c.Place, file, content, secret, reasons})
	return nil
}

func compareKubeconfig(file *found, want []byte, c *Client) ([]string, error) {
	text, _ := textfile.ReadFrom(bytes.NewReader(file.content))
	config, err := kubeconfig.Decode(text)
	if err != nil {
		// The parser's words could quote a credential.
		return nil, fmt.Errorf("%s is no valid kubeconfig, and what it holds would be lost; move it away", file.path)
	}
	if len(config.AuthInfos) > 1 || len(config.AuthInfos) == 1 && config.Contexts[c.Name] == nil {
		return nil, fmt.Errorf("%s holds other credentials, which would be lost; move it away", file.path)
	}
	if normal, err := clientcmd.Write(*config); err == nil && bytes.Equal(normal, want) {
		return nil, nil
	}
	if cluster := config.Clusters[c.Name]; cluster != nil && cluster.Server != c.Kubeconfig.Server {
		return reconcile.Compare(reconcile.Field{Name: "server", Found: cluster.Server, Wanted: c.Kubeconfig.Server})
	}
	return []string{"its certificate, its trust or a setting differs"}, nil
}
