package passkeys

import (
	"errors"
	"fmt"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/go-webauthn/webauthn/protocol"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Index is every stored passkey, by its user. Its zero value is empty.
type Index struct {
	// ConsoleURL is the console's origin, or empty if this replica has none. It is set before any request.
	ConsoleURL string

	mu     sync.RWMutex
	byName map[string]*v1.Passkey
	// byUser has slices that are replaced, and never changed.
	byUser map[types.UID][]*v1.Passkey
}

// Set adds or replaces a passkey, or with nil removes it. It returns the user whose touches may have changed.
func (x *Index) Set(name string, key *v1.Passkey) (affectedUser string) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byName == nil {
		x.byName, x.byUser = map[string]*v1.Passkey{}, map[types.UID][]*v1.Passkey{}
	}
	if old := x.byName[name]; old != nil {
		uid := old.Status.UserUID
		x.byUser[uid] = slices.DeleteFunc(slices.Clone(x.byUser[uid]), func(k *v1.Passkey) bool { return k == old })
		if len(x.byUser[uid]) == 0 {
			delete(x.byUser, uid)
		}
		delete(x.byName, name)
		affectedUser = old.Spec.User
	}
	if key != nil && key.DeletionTimestamp == nil && key.Status.UserUID != "" {
		x.byName[name], x.byUser[key.Status.UserUID] = key, append(slices.Clip(x.byUser[key.Status.UserUID]), key)
	}
	return affectedUser
}

func (x *Index) of(user types.UID) []*v1.Passkey {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byUser[user]
}

// usable returns a user's passkeys that work under the console's present host.
func (x *Index) usable(user types.UID) []*v1.Passkey {
	host, _ := HostOf(x.ConsoleURL)
	return slices.DeleteFunc(slices.Clone(x.of(user)), func(k *v1.Passkey) bool { return k.Status.Host != host })
}

// LastTouch returns when a credential was last verified with a passkey that its user still has, or zero.
func (x *Index) LastTouch(credential *identity.Credential) (last time.Time) {
	id := credential.ID()
	for _, key := range x.of(credential.UserUID) {
		for _, touch := range key.Status.Touches {
			if touch.Credential == id && touch.At.After(last) {
				last = touch.At.Time
			}
		}
	}
	return last
}

// HostOf returns the name that passkeys are bound to under a console's URL, or why none can work.
func HostOf(consoleURL string) (string, error) {
	address, err := url.Parse(consoleURL)
	if err != nil || address.Host == "" {
		return "", errors.New("passkeys need the console, and this gateway has none; an administrator must set console.listen")
	}
	if err := protocol.ValidateRPID(address.Hostname()); err != nil {
		return "", fmt.Errorf("passkeys need a domain name or localhost, and the console is at %s; "+
			"an administrator must set console.externalURL", consoleURL)
	}
	return address.Hostname(), nil
}

// WhyNoTouch says what keeps a user from touching a passkey, with the cure. It is empty if nothing does.
func (x *Index) WhyNoTouch(user types.UID) string {
	_, err := HostOf(x.ConsoleURL)
	switch {
	case user == "":
		return "passkeys need a credential that is bound to a User, such as one from `gatehouse login`"
	case err != nil && (x.ConsoleURL != "" || len(x.of(user)) == 0):
		return err.Error()
	case err != nil, len(x.usable(user)) > 0:
		return "" // With a key and no console, another replica has the console.
	case len(x.of(user)) > 0:
		return "the user's passkeys are for another host than the console's; they must run `gatehouse passkey add`"
	}
	return "the user has no passkey; they must run `gatehouse passkey add`"
}

// HowToTouch tells a caller how to verify their credential. Its link signs nobody in, so it is safe in a log.
func (x *Index) HowToTouch(caller *identity.Caller) string {
	if why := x.WhyNoTouch(caller.Credential.UserUID); why != "" {
		return "But " + why
	}
	if x.ConsoleURL == "" {
		return "Run `gatehouse passkey verify`, and then repeat the request"
	}
	return fmt.Sprintf("Run `gatehouse passkey verify`, or open %s/#/%s and then repeat the request",
		x.ConsoleURL, routes.VerifyPage+caller.Credential.ID())
}
