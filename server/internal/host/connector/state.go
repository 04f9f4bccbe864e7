package connector

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/gatehouse/gatehouse/internal/files/atomicfile"
	"github.com/gatehouse/gatehouse/internal/files/folderlock"
	"github.com/gatehouse/gatehouse/internal/files/textfile"
	"github.com/gatehouse/gatehouse/internal/identity"
)

// stateName is the file in the state folder, and the key in the Secret.
const stateName = "connector.json"

// state is a stored format. A key follows from the seed and a join token, and the seed is stored before any token is used.
// So a connector that dies while it joins has lost nothing, two that share the state agree on the key, and each new token gives a new key.
type state struct {
	Seed string `json:"seed"`
	// Joined and Tried stand for the token of the last join, and for a later one.
	Joined string `json:"joined,omitempty"`
	Tried  string `json:"tried,omitempty"`
}

// key is one that the gateway may know.
type key struct {
	salt      string
	private   ed25519.PrivateKey
	joinToken string
}

// stateStore changes the state's text, which is empty at first, while no other connector does.
type stateStore interface {
	change(ctx context.Context, change func(old []byte) ([]byte, error)) error
}

func (c *connector) changeState(ctx context.Context, change func(*state)) error {
	return c.state.change(ctx, func(old []byte) ([]byte, error) {
		s := state{Seed: rand.Text() + rand.Text()}
		if len(old) > 0 {
			s = state{}
			if json.Unmarshal(old, &s) != nil || len(s.Seed) < 32 {
				return nil, final{errors.New("the connector's state, " + stateName + ", is damaged; " +
					"delete it, and join again with a token from `gatehouse cluster token NAME`")}
			}
		}
		change(&s)
		return json.Marshal(s)
	})
}

// keys returns those to try, the one of the token file first.
func (c *connector) keys(ctx context.Context) (keys []key, _ error) {
	token, err := c.readToken()
	if err != nil {
		return nil, final{err}
	}
	// Not the hash that the gateway shows, so that a stolen seed does not give the next key.
	salt := fmt.Sprintf("%x", sha256.Sum256([]byte("connector key "+token)))
	err = c.changeState(ctx, func(s *state) {
		if token != "" && salt != s.Joined {
			s.Tried = salt
		}
		keys = nil
		for _, known := range slices.Compact([]string{s.Tried, s.Joined}) {
			seed := sha256.Sum256([]byte(s.Seed + " " + known))
			switch k := (key{salt: known, private: ed25519.NewKeyFromSeed(seed[:])}); known {
			case "":
			case salt:
				k.joinToken = token
				keys = slices.Insert(keys, 0, k)
			default:
				keys = append(keys, k)
			}
		}
	})
	if err == nil && len(keys) == 0 {
		err = final{fmt.Errorf("this connector has not joined, and there is no join token in %q; "+
			"give --token-file what `gatehouse cluster add NAME` prints", c.TokenFile)}
	}
	return keys, err
}

// readToken returns none if the file is absent or empty, as it may be after the join.
func (c *connector) readToken() (string, error) {
	text, err := textfile.Read(c.TokenFile)
	if c.TokenFile == "" || errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	token := strings.TrimSpace(string(text))
	if _, isToken := identity.TokenName(token); err == nil && token != "" && !isToken {
		err = fmt.Errorf("%s does not hold a join token, which is one line that begins with %s, as `gatehouse cluster add NAME` prints it",
			c.TokenFile, identity.TokenPrefix)
	}
	return token, err
}

// noteJoined may fail, since the key is among those that are tried anyway.
func (c *connector) noteJoined(ctx context.Context, k key) {
	_ = c.changeState(ctx, func(s *state) {
		if s.Tried == k.salt {
			s.Joined, s.Tried = k.salt, ""
		}
	})
}

// stateDir is a folder.
type stateDir string

func (d stateDir) change(ctx context.Context, change func([]byte) ([]byte, error)) (err error) {
	defer func() {
		if err != nil {
			err = final{fmt.Errorf("--state-dir: %w", err)}
		}
	}()
	if err := os.MkdirAll(string(d), 0o700); err != nil {
		return err
	}
	unlock, err := folderlock.Lock(ctx, time.Minute, string(d))
	if err != nil {
		return err
	}
	defer unlock()
	path := filepath.Join(string(d), stateName)
	old, err := textfile.Read(path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	next, err := change(old)
	if err != nil || bytes.Equal(next, bytes.TrimSpace(old)) {
		return err
	}
	return atomicfile.Write(path, next, 0o600)
}

// stateSecret is a Secret in the connector's namespace, which must exist.
type stateSecret struct {
	api  *apiServer
	name string
}

func (s stateSecret) change(ctx context.Context, change func([]byte) ([]byte, error)) error {
	secrets := s.api.current.Load().core.Secrets(s.api.namespace)
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		secret, err := secrets.Get(ctx, s.name, metav1.GetOptions{})
		if err != nil {
			return fmt.Errorf("--state-secret: %w", err)
		}
		next, err := change(secret.Data[stateName])
		if err != nil || bytes.Equal(next, secret.Data[stateName]) {
			return err
		}
		if secret.Data == nil {
			secret.Data = map[string][]byte{}
		}
		secret.Data[stateName] = next
		_, err = secrets.Update(ctx, secret, metav1.UpdateOptions{})
		return err
	})
}
