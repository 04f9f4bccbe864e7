package console

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"log/slog"
	"time"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// maxRecord bounds one link or session in the store.
const maxRecord = 32 << 10

// Vault keeps sealed values for a time, for every replica.
type Vault interface {
	Keep(ctx context.Context, name string, value []byte, life time.Duration) error
	// Recall returns nil if there is none.
	Recall(ctx context.Context, name string) ([]byte, error)
}

// kind is a sort of record.
type kind string

const (
	link    kind = "console-links"
	session kind = "console-sessions"
)

// nameOf is where a record is kept: under a hash, so that the store's keys open nothing.
func (k kind) nameOf(secret string) string {
	return fmt.Sprintf("%s/%x", k, sha256.Sum256([]byte(secret)))
}

// records keeps links and sessions. Each is found by a secret together with its signature, so
// that a guess never reaches the store.
type records struct {
	vault   Vault
	key     []byte
	issuers string
	log     *slog.Logger
}

func (r records) sign(k kind, secret string) string {
	mac := hmac.New(sha256.New, r.key)
	mac.Write([]byte(string(k) + " " + secret))
	return base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:18])
}

func (r records) put(ctx context.Context, k kind, secret string, value *record) error {
	text, err := json.Marshal(value)
	if err != nil {
		return err
	}
	if len(text) > maxRecord {
		return call.BadRequest("the user's groups and certificates take more than the 32 KiB that a session of the console may have")
	}
	return r.storeError(r.vault.Keep(ctx, k.nameOf(secret), text, time.Until(value.Expires)))
}

// get returns nil for a record that never was, or has ended.
func (r records) get(ctx context.Context, k kind, secret, signature string) (*record, error) {
	if !hmac.Equal([]byte(signature), []byte(r.sign(k, secret))) {
		return nil, nil
	}
	text, err := r.vault.Recall(ctx, k.nameOf(secret))
	if err != nil || len(text) == 0 {
		return nil, r.storeError(err)
	}
	value := &record{}
	if err := json.Unmarshal(text, value); err != nil || !time.Now().Before(value.Expires) {
		return nil, err
	}
	if value.Credential.Kind == identity.IDToken && value.Issuers != r.issuers {
		return nil, nil
	}
	return value, nil
}

// end leaves an empty value, which goes by itself in a second.
func (r records) end(ctx context.Context, k kind, secret string) error {
	return r.storeError(r.vault.Keep(ctx, k.nameOf(secret), nil, 0))
}

func (r records) storeError(err error) error {
	if err == nil {
		return nil
	}
	r.log.Debug("the console cannot use the store", "error", err)
	return call.Unavailable("the gateway's store is out of reach or full; try again")
}
