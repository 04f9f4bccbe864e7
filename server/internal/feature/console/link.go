package console

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"golang.org/x/time/rate"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const (
	linkLife = 5 * time.Minute
	// linkMark comes before a link's code. Browsers send no fragment, in a request or as a Referer.
	linkMark = "/#link="
)

// issuedLink is the answer to a request for a link.
type issuedLink struct {
	URL       string    `json:"url"`
	User      string    `json:"user"`
	ExpiresAt time.Time `json:"expiresAt"`
}

// linkLimit bounds what one user can have the store keep, since every session begins as a link.
type linkLimit struct {
	users *lru.Cache[string, *rate.Limiter]
}

func newLinkLimit() *linkLimit {
	users, _ := lru.New[string, *rate.Limiter](10_000) // It fails only for a size of 0.
	return &linkLimit{users}
}

func (l *linkLimit) allow(user string) bool {
	fresh := rate.NewLimiter(rate.Every(time.Minute), 30)
	if known, found, _ := l.users.PeekOrAdd(user, fresh); found {
		return known.Allow()
	}
	return fresh.Allow()
}

// IssueLink answers a call on the gateway's own API with a link that signs its caller in, once.
func (c *Console) IssueLink(asked *call.Call) error {
	switch credential := asked.Caller().Credential; {
	case asked.Caller().Impersonator != nil:
		return call.Forbidden("user %q cannot get a link to the console under --as", asked.Caller().Real().Name)
	case asked.Request.Header.Get("Origin") != "":
		// A browser presents a client certificate unasked, for a pod's page too.
		return call.Forbidden("a web page cannot get a link to the console; run `gatehouse console`")
	case slices.Contains([]identity.Kind{identity.Anonymous, identity.ClusterToken, identity.Loopback, identity.SSHKey}, credential.Kind):
		return call.Forbidden("a credential of the kind %q cannot sign in to the console", credential.Kind)
	case !c.links.allow(asked.Caller().User.Name):
		return apierrors.NewTooManyRequests(fmt.Sprintf("user %q has signed in to the console too often; wait a minute",
			asked.Caller().User.Name), 0)
	}
	caller, err := c.options.Recheck(asked)
	if err != nil {
		return err
	}
	value := &record{User: storedUser(*caller.User), Credential: storedCredential(caller.Credential), Issuers: c.options.Issuers}
	if caller.Credential.Kind == identity.Certificate {
		for _, cert := range asked.Request.TLS.PeerCertificates {
			value.Certificates = append(value.Certificates, cert.Raw)
		}
	}
	value.setExpiry(linkLife)
	secret := rand.Text()
	if err := c.records.put(asked.Context(), link, secret, value); err != nil {
		return err
	}
	asked.Writer().Header().Set("Cache-Control", "no-store")
	writeJSON(asked.Writer(), http.StatusCreated, issuedLink{
		URL:       c.options.URL + linkMark + secret + "." + c.records.sign(link, secret),
		User:      caller.User.Name,
		ExpiresAt: value.Expires.UTC().Truncate(time.Second),
	})
	return nil
}

// setExpiry sets the record's end, which is never after its credential's.
func (r *record) setExpiry(life time.Duration) {
	r.Expires = time.Now().Add(life)
	if end := r.Credential.Expires; !end.IsZero() && end.Before(r.Expires) {
		r.Expires = end
	}
}

func invalidLink() error {
	return apierrors.NewUnauthorized("this link has been used, has expired or is incomplete; `gatehouse console` gives a new one")
}

// readLink returns what a link stands for, and its secret.
func (c *Console) readLink(ctx context.Context, code string) (*record, string, error) {
	secret, signature, _ := strings.Cut(code, ".")
	value, err := c.records.get(ctx, link, secret, signature)
	if err == nil && value == nil {
		err = invalidLink()
	}
	return value, secret, err
}

// redeemLink returns what a link stands for, to the first who asks on any replica.
func (c *Console) redeemLink(ctx context.Context, code string) (*record, error) {
	value, secret, err := c.readLink(ctx, code)
	if err != nil {
		return nil, err
	}
	// Twice as long, for a replica whose clock is behind.
	if first, err := c.options.ClaimOnce(ctx, link.nameOf(secret), 2*linkLife); err != nil {
		return nil, c.records.storeError(err)
	} else if !first {
		return nil, invalidLink()
	}
	return value, c.records.end(ctx, link, secret)
}

// describeLink spends nothing. Any page can lead a browser to a link, so its user is asked first.
func (s site) describeLink(w http.ResponseWriter, r *http.Request) error {
	asked, err := readJSON[struct{ Code string }](r)
	if err != nil {
		return err
	}
	value, _, err := s.readLink(r.Context(), asked.Code)
	if err == nil {
		writeJSON(w, http.StatusOK, map[string]string{"user": value.User.Name})
	}
	return err
}

func (s site) followLink(w http.ResponseWriter, r *http.Request) error {
	asked, err := readJSON[struct{ Code string }](r)
	if err != nil {
		return err
	}
	value, err := s.redeemLink(r.Context(), asked.Code)
	if err != nil {
		return err
	}
	return s.beginSession(w, r, value)
}
