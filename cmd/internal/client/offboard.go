package client

import (
	"context"
	"encoding/json"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// Holding is something of a user's at the gateway that would let them in, or still does.
type Holding struct {
	Kind, Name string
	// End succeeds if it has ended already.
	End func(context.Context) error
}

// HoldingsOf returns what has not ended, in the order in which to end it.
func (c *Client) HoldingsOf(ctx context.Context, user string) (all []Holding, _ error) {
	for _, of := range []struct {
		kind       string
		collection Collection
	}{
		{"session", Sessions(user)}, {"grant", Grants(user)}, {"token", Tokens(user)}, {"certificate", Certificates(user)},
		{"SSH key", SSHKeys(user)}, {"passkey", Passkeys(user)},
	} {
		list, err := c.List(ctx, of.collection)
		if err != nil {
			return nil, err
		}
		for _, item := range list.Items {
			var object struct {
				Metadata metav1.ObjectMeta
				Status   struct {
					Phase     v1.GrantPhase
					ExpiresAt time.Time
					Revoked   bool
				}
			}
			if err := json.Unmarshal(item, &object); err != nil {
				return nil, err
			}
			status, name := object.Status, object.Metadata.Name
			if !status.Revoked && (status.ExpiresAt.IsZero() || time.Now().Before(status.ExpiresAt)) &&
				(status.Phase == "" || status.Phase == v1.GrantPending || status.Phase == v1.GrantActive) {
				all = append(all, Holding{of.kind, name,
					func(ctx context.Context) error { return c.end(ctx, of.collection.resource, name) }})
			}
		}
	}
	return all, nil
}

func (c *Client) end(ctx context.Context, resource, name string) (err error) {
	const reason = "offboarded"
	switch resource {
	case grants:
		_, err = c.DecideGrant(ctx, name, v1.GrantDecisionSpec{Action: v1.GrantRevoke, Comment: reason})
	case "certificates":
		_, _, err = c.RevokeCertificate(ctx, name, reason)
	default:
		err = do(ctx, c.rest.Delete().Resource(resource).Name(name), nil)
	}
	if apierrors.IsNotFound(err) || resource == grants && apierrors.IsConflict(err) {
		return nil
	}
	return err
}

// HasUser reports whether there is a User of a name.
func (c *Client) HasUser(ctx context.Context, name string) (bool, error) {
	err := do(ctx, c.rest.Get().Resource(users).Name(identity.ObjectName(name)), nil)
	if apierrors.IsNotFound(err) {
		return false, nil
	}
	return err == nil, err
}
