// Package tunnel carries the gateway's connections to a cluster that it cannot reach, over a
// websocket that the cluster's connector has opened, and between replicas.
//
// It trusts replicas, and a connector only with its own cluster. It moves bytes and reads none:
// the gateway's TLS runs through it to the API server. Only the gateway opens streams, a stream
// names no address, and a replica relays only to a connector that is attached to itself. No stream
// waits for another's reader, and each holds at most Window bytes.
package tunnel

import (
	"bufio"
	"crypto/ed25519"
	"encoding/base64"
	"encoding/json"
	"io"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
)

// Subprotocol names this version of the protocol. Connectors outlive releases of the gateway, so
// the messages below may only gain fields.
//
// The gateway sends a Challenge, the connector a Hello, and the gateway a Welcome, each as a text message.
// Binary messages then carry yamux. The first stream carries Notices both ways, one JSON value a line.
// For each further stream the connector dials its API server, and answers with one line: empty, or why that failed.
const Subprotocol = "connector.v1.gatehouse.auth"

const (
	// HandshakeTimeout bounds the first three messages together.
	HandshakeTimeout = 15 * time.Second
	// maxHandshakeBytes bounds each of those, and maxNoticeBytes a later one.
	maxHandshakeBytes, maxNoticeBytes = 4 << 10, 128 << 10
)

// Challenge is new for each tunnel, so a Hello that is overheard opens no other.
type Challenge struct {
	Nonce string `json:"nonce"`
}

// Hello says which connector this is.
type Hello struct {
	// Key is an Ed25519 public key, and Signature its proof for the challenge.
	Key       []byte `json:"key"`
	Signature []byte `json:"signature"`
	// JoinToken counts only if the gateway does not know the key.
	JoinToken string `json:"joinToken,omitempty"`
	// ClusterUID is that of the namespace kube-system.
	ClusterUID types.UID `json:"clusterUID"`
	// Lost is the ID of this connector's last tunnel, if that has failed.
	Lost string `json:"lost,omitempty"`
}

func (c Challenge) signed() []byte { return []byte(Subprotocol + " " + c.Nonce) }

// Sign completes a Hello with the proof of a key.
func (c Challenge) Sign(hello *Hello, key ed25519.PrivateKey) {
	hello.Key, hello.Signature = key[ed25519.SeedSize:], ed25519.Sign(key, c.signed())
}

// ProvedKey returns a Hello's key as a Cluster's status spells it, or "" if the proof is wrong.
func (c Challenge) ProvedKey(hello *Hello) string {
	if len(hello.Key) != ed25519.PublicKeySize || !ed25519.Verify(hello.Key, c.signed(), hello.Signature) {
		return ""
	}
	return "ed25519:" + base64.RawURLEncoding.EncodeToString(hello.Key)
}

// Welcome accepts a connector, unless it has a Refusal.
type Welcome struct {
	Refusal *metav1.Status `json:"refusal,omitempty"`
	Cluster string         `json:"cluster,omitempty"`
	// ID is the tunnel's.
	ID string `json:"id,omitempty"`
	// PingInterval is how often the connector must show that it is there.
	PingInterval metav1.Duration `json:"pingInterval,omitzero"`
}

// Notice is a message on an open tunnel. The connector's first has Credentials.
type Notice struct {
	Credentials *Credentials `json:"credentials,omitempty"`
	// Leaving says that the sender is shutting down. The tunnel still carries what has begun.
	Leaving bool `json:"leaving,omitempty"`
}

// Credentials is all that a connector tells the gateway about the way to its API server. It has no
// room for an address, a file's path or a credential plugin.
type Credentials struct {
	// CA and ServerName verify the API server. Without a CA, the system's roots do.
	CA         []byte `json:"ca,omitempty"`
	ServerName string `json:"serverName"`
	// Tokens are short-lived, and by component.
	Tokens map[string]string `json:"tokens"`
}

// readLines passes on each JSON value of a stream, until that ends or one cannot be read.
func readLines[T any](from io.Reader, maxBytes int, each func(*T)) {
	lines := bufio.NewScanner(from)
	lines.Buffer(nil, maxBytes)
	for lines.Scan() {
		value := new(T)
		if json.Unmarshal(lines.Bytes(), value) != nil {
			return
		}
		each(value)
	}
}
