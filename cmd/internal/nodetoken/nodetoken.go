// Package nodetoken manages a cluster's bootstrap tokens, with which nodes ask for their first
// certificate.
//
// It trusts the cluster, and acts there as the caller. A token is a Secret in kube-system; its
// secret part is returned once, and enters no list, URL or error.
package nodetoken

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	bootstraputil "k8s.io/cluster-bootstrap/token/util"
	"k8s.io/cluster-bootstrap/util/secrets"
)

// A token is short-lived because whoever has it can join as any node, an existing one included.
const (
	DefaultTTL = time.Hour
	MaxTTL     = 24 * time.Hour
)

// Token is what may be shown of one.
type Token struct {
	ID string `json:"id"`
	// Expires is as the cluster has it; empty means never.
	Expires     string   `json:"expires,omitempty"`
	Expired     bool     `json:"expired"`
	Groups      []string `json:"groups"`
	Description string   `json:"description,omitempty"`
}

// Request asks for a token.
type Request struct {
	TTL         time.Duration
	Groups      []string
	Description string
}

// Tokens is those of one cluster.
type Tokens struct{ secrets coreclient.SecretInterface }

// In returns a cluster's tokens.
func In(core coreclient.CoreV1Interface) Tokens { return Tokens{core.Secrets(metav1.NamespaceSystem)} }

// Create returns a new token's description, and the token itself.
func (t Tokens) Create(ctx context.Context, request Request) (Token, string, error) {
	if request.TTL < time.Second || request.TTL > MaxTTL {
		return Token{}, "", fmt.Errorf("a node token lasts from 1s to %s, since whoever has it can join as any node", MaxTTL)
	}
	for _, group := range request.Groups {
		if bootstraputil.ValidateBootstrapGroupName(group) != nil {
			return Token{}, "", fmt.Errorf("the group %q must have the form %s:NAME, in lower case",
				group, bootstrapapi.BootstrapDefaultGroup)
		}
	}
	token, err := bootstraputil.GenerateBootstrapToken()
	if err != nil {
		return Token{}, "", err
	}
	id, secret, _ := strings.Cut(token, ".")
	data := map[string]string{
		bootstrapapi.BootstrapTokenIDKey:               id,
		bootstrapapi.BootstrapTokenSecretKey:           secret,
		bootstrapapi.BootstrapTokenUsageAuthentication: "true",
		bootstrapapi.BootstrapTokenExpirationKey:       time.Now().Add(request.TTL).UTC().Format(time.RFC3339),
		bootstrapapi.BootstrapTokenDescriptionKey:      request.Description,
	}
	if len(request.Groups) > 0 {
		data[bootstrapapi.BootstrapTokenExtraGroupsKey] = strings.Join(request.Groups, ",")
	}
	created, err := t.secrets.Create(ctx, &corev1.Secret{
		ObjectMeta: metav1.ObjectMeta{Name: bootstraputil.BootstrapTokenSecretName(id)},
		Type:       bootstrapapi.SecretTypeBootstrapToken,
		StringData: data,
	}, metav1.CreateOptions{})
	if err != nil {
		return Token{}, "", err
	}
	return describe(id, created), token, nil
}

func describe(id string, secret *corev1.Secret) Token {
	groups, _ := secrets.GetGroups(secret) // With a bad one the token is refused, and has none.
	return Token{
		ID: id, Expires: secrets.GetData(secret, bootstrapapi.BootstrapTokenExpirationKey), Expired: secrets.HasExpired(secret, time.Now()),
		Groups: groups, Description: secrets.GetData(secret, bootstrapapi.BootstrapTokenDescriptionKey),
	}
}

// List returns every bootstrap token, those of other tools too.
func (t Tokens) List(ctx context.Context) ([]Token, error) {
	found, err := t.secrets.List(ctx, metav1.ListOptions{FieldSelector: "type=" + string(bootstrapapi.SecretTypeBootstrapToken)})
	if err != nil {
		return nil, err
	}
	tokens := []Token{}
	for i := range found.Items {
		if id, ok := secrets.ParseName(found.Items[i].Name); ok {
			tokens = append(tokens, describe(id, &found.Items[i]))
		}
	}
	return tokens, nil
}

// Revoke takes a token or its ID, and returns the ID.
func (t Tokens) Revoke(ctx context.Context, which string) (string, error) {
	which = strings.TrimSpace(which)
	id, _, _ := strings.Cut(which, ".")
	// Not repeated in the error: it may be most of a secret.
	if !bootstraputil.IsValidBootstrapToken(which) && !bootstraputil.IsValidBootstrapTokenID(which) {
		return "", errors.New("that is neither a node token nor its ID, the six characters before the dot; " +
			"`gatehouse node-token list` shows those")
	}
	err := t.secrets.Delete(ctx, bootstraputil.BootstrapTokenSecretName(id), metav1.DeleteOptions{})
	if apierrors.IsNotFound(err) && !apierrors.IsUnexpectedServerError(err) && strings.Contains(err.Error(), id) {
		err = fmt.Errorf("the cluster has no node token %s: it never existed, or has been revoked or cleaned up", id)
	}
	return id, err
}
