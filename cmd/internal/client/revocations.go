package client

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/x509"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/tools/clientcmd"
	certutil "k8s.io/client-go/util/cert"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// Certificates is the certificates that the gateway issued, to one user or to all.
func Certificates(user string) Collection { return byField("certificates", "status.user", user) }

// RevokeCertificate revokes a certificate, given as a file or a fingerprint. It returns
// the revocation, and whether it had been there before.
func (c *Client) RevokeCertificate(ctx context.Context, which, reason string) (_ *v1.CertificateRevocation, already bool, _ error) {
	revocation, err := revocationOf(which)
	if err != nil {
		return nil, false, err
	}
	revocation.Spec.Reason = reason
	err = do(ctx, c.rest.Post().Resource("certificaterevocations").Body(revocation), nil)
	if apierrors.IsAlreadyExists(err) {
		return revocation, true, nil
	}
	return revocation, false, err
}

// DenyNode refuses a node of one cluster by its name, since nobody has a list of the
// certificates that it has renewed. unknown is set if the cluster says that it has no such node.
func (c *Client) DenyNode(ctx context.Context, cluster, node, reason string) (_ *v1.DenyRule, unknown bool, _ error) {
	node = strings.TrimPrefix(node, "system:node:")
	if len(validation.IsDNS1123Subdomain(node)) > 0 {
		return nil, false, fmt.Errorf("%q is not a node's name", node)
	}
	target, err := c.ClusterClient(ctx, cluster)
	if err != nil {
		return nil, false, err
	}
	// Both names may hold dots.
	sum := sha256.Sum256([]byte(target.Name + "/" + node))
	name := fmt.Sprintf("node-%s-%x", strings.TrimRight(node[:min(len(node), 200)], "."), sum[:6])
	all := []string{rbacv1.VerbAll}
	_, lookErr := target.Core.Nodes().Get(ctx, node, metav1.GetOptions{})
	unknown = apierrors.IsNotFound(lookErr)
	rule := &v1.DenyRule{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: v1.DenyRuleSpec{
		Subjects: []rbacv1.Subject{{Kind: rbacv1.UserKind, Name: "system:node:" + node}},
		Clusters: []string{target.Name},
		Rules:    []rbacv1.PolicyRule{{Verbs: all, APIGroups: all, Resources: all}, {Verbs: all, NonResourceURLs: all}},
		Message:  cmp.Or(reason, "this node has been shut out"),
	}}
	if err = do(ctx, c.rest.Post().Resource("denyrules").Body(rule), nil); !apierrors.IsAlreadyExists(err) {
		return rule, unknown, err
	}
	// The one that is there may have been edited into something milder.
	var there v1.DenyRule
	if err := do(ctx, c.rest.Get().Resource("denyrules").Name(rule.Name), &there); err != nil {
		return nil, false, err
	}
	there.Spec = rule.Spec
	return rule, unknown, do(ctx, c.rest.Put().Resource("denyrules").Name(rule.Name).Body(&there), nil)
}

func revocationOf(which string) (*v1.CertificateRevocation, error) {
	// As the audit log and openssl print it.
	fingerprint := strings.TrimPrefix(strings.ToLower(strings.TrimSpace(which)), string(identity.Certificate)+":")
	fingerprint = strings.ReplaceAll(strings.TrimPrefix(fingerprint, "sha256 fingerprint="), ":", "")
	if identity.IsHash(fingerprint) {
		return &v1.CertificateRevocation{ObjectMeta: metav1.ObjectMeta{Name: fingerprint}}, nil
	}
	text, err := textfile.Read(which)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("%q is neither a file nor a SHA-256 fingerprint; `gatehouse cert list` shows those", which)
	} else if err != nil {
		return nil, err
	}
	cert, err := clientCertificate(text, filepath.Dir(which))
	if err != nil {
		return nil, fmt.Errorf("%s: %w", which, err)
	}
	revocation := &v1.CertificateRevocation{ObjectMeta: metav1.ObjectMeta{Name: pki.Fingerprint(cert)}}
	revocation.Spec.ExpiresAt = new(metav1.NewTime(cert.NotAfter))
	if name := cert.Subject.CommonName; identity.CheckText(name) == nil && len(name) <= 253 {
		revocation.Spec.User = name
	}
	return revocation, nil
}

// clientCertificate finds the one client certificate of a PEM file or a kubeconfig.
func clientCertificate(text []byte, dir string) (*x509.Certificate, error) {
	certs, err := certutil.ParseCertsPEM(text)
	if err != nil {
		config, err := kubeconfig.Decode(text)
		if err != nil || config.Contexts[config.CurrentContext] == nil || clientcmd.ResolveConfigPaths(config, dir) != nil {
			return nil, errors.New("it is neither a PEM certificate nor a kubeconfig with a current context")
		}
		switch user := config.AuthInfos[config.Contexts[config.CurrentContext].AuthInfo]; {
		case user != nil && user.ClientCertificate != "":
			certs, err = pki.ReadCertificates(user.ClientCertificate)
		case user != nil && len(user.ClientCertificateData) > 0:
			certs, err = certutil.ParseCertsPEM(user.ClientCertificateData)
		default:
			err = errors.New("its current context has no client certificate; for a token, use `gatehouse token revoke`")
		}
		if err != nil {
			return nil, err
		}
	}
	if certs[0].IsCA {
		return nil, errors.New("it begins with a CA's certificate; to distrust a CA, take it out of the gateway's configuration")
	}
	return certs[0], nil
}
