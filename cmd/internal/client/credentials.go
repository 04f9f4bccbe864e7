package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilerrors "k8s.io/apimachinery/pkg/util/errors"
	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/pki"
)

const tokens = "accesstokens"

// Tokens is one user's tokens, or with no user all that the caller may see.
func Tokens(user string) Collection { return byField(tokens, "spec.user", user) }

// TokenRequest asks for a token. Zero fields take the gateway's defaults.
type TokenRequest struct {
	User, Description, Agent string
	TTL, InactivityTimeout   time.Duration
	Scopes, Clusters         []string
	// Login asks for a login in place of a token.
	Login bool
}

// CreateToken returns a new token's record, with its secret.
func (c *Client) CreateToken(ctx context.Context, request TokenRequest) (*v1.AccessToken, error) {
	asked := &v1.AccessToken{Spec: v1.AccessTokenSpec{
		User: request.User, Description: request.Description, Scopes: request.Scopes, Clusters: request.Clusters, Login: request.Login,
		Agent: request.Agent, TTL: optionalTTL(request.TTL), InactivityTimeout: optionalTTL(request.InactivityTimeout),
	}}
	created := &v1.AccessToken{}
	return created, do(ctx, c.rest.Post().Resource(tokens).Body(asked), created)
}

// RevokeToken revokes a token, given as itself or by its name, and returns that name and
// whether it had been revoked before.
func (c *Client) RevokeToken(ctx context.Context, tokenOrName string) (string, bool, error) {
	tokenOrName = strings.TrimSpace(tokenOrName)
	name, ok := identity.TokenName(tokenOrName)
	if !ok {
		name = strings.TrimPrefix(strings.ToLower(tokenOrName), string(identity.Token)+":")
		if !identity.IsHash(name) {
			// The error does not repeat the text, which may be most of a secret.
			return "", false, errors.New("that is neither a whole token nor the 64-digit name of one; " +
				"`gatehouse token list` shows the names")
		}
	}
	var status metav1.Status
	err := do(ctx, c.rest.Delete().Resource(tokens).Name(name), &status)
	if apierrors.IsNotFound(err) {
		err = fmt.Errorf("there is no token %s that you may revoke: it never existed, or has expired or gone with its user. "+
			"If it was a login's, what it opened lasts until that login is revoked; `gatehouse token list` shows the logins", name)
	}
	return name, status.Message != "", err
}

// RevokeOwnToken revokes the token in a kubeconfig with that token itself. One that no longer works is no error.
func RevokeOwnToken(ctx context.Context, kubeconfigText []byte) error {
	config, err := clientcmd.RESTConfigFromKubeConfig(kubeconfigText)
	if err != nil {
		return err
	}
	gateway, err := connect(config, io.Discard)
	if err == nil {
		_, _, err = gateway.RevokeToken(ctx, config.BearerToken)
	}
	return utilerrors.FilterOut(err, apierrors.IsUnauthorized)
}

// IssueCertificate returns a kubeconfig with a new key and certificate for a user.
func (c *Client) IssueCertificate(ctx context.Context, user string, ttl time.Duration) ([]byte, time.Time, error) {
	template, err := c.Template(ctx)
	if err != nil {
		return nil, time.Time{}, err
	}
	key, keyPEM, err := pki.NewKey()
	if err != nil {
		return nil, time.Time{}, err
	}
	request, err := pki.NewRequest(key)
	if err != nil {
		return nil, time.Time{}, err
	}
	asked := &v1.CertificateRequest{Spec: v1.CertificateRequestSpec{Request: string(request), TTL: optionalTTL(ttl)}}
	issued := &v1.CertificateRequest{}
	post := c.rest.Post().Resource(users).Name(identity.ObjectName(user)).SubResource("certificate")
	if err := do(ctx, post.Body(asked), issued); err != nil {
		return nil, time.Time{}, err
	}
	config, err := kubeconfig.WithCredential(template, user,
		&clientcmdapi.AuthInfo{ClientCertificateData: []byte(issued.Status.Certificate), ClientKeyData: keyPEM})
	return config, issued.Status.ExpiresAt.Time, err
}
