// Package auditchain is the format by which a change of recorded audit events shows: a hash chain, with signed checkpoints.
//
// It trusts only the CAs that a verifier is given. A history is a row of numbered segments. Each has its own chain, and a key
// that exists only in the memory of the replica that writes it. An export is signed as a whole as well.
package auditchain

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/pki"
)

// Type says what a checkpoint states.
type Type string

// An export is one Export, then each segment's Segment with its Events among the audit events, and then one End.
const (
	Export  Type = "Export"
	Segment Type = "Segment"
	Events  Type = "Events"
	End     Type = "End"
)

// Statement is what a checkpoint signs. Its JSON is a stored format.
type Statement struct {
	Type Type `json:"type"`
	// History tells one database from another.
	History string    `json:"history"`
	Time    time.Time `json:"time"`

	// Since and Until are the period that an Export was asked for, and About is roughly how many events it has.
	Since time.Time `json:"since,omitzero"`
	Until time.Time `json:"until,omitzero"`
	About int64     `json:"about,omitempty"`
	// FormerCAs are those that the gateway of an Export has had before, in DER.
	FormerCAs [][]byte `json:"formerCAs,omitempty"`

	Segment int64  `json:"segment,omitempty"`
	Replica string `json:"replica,omitempty"`
	// After has how many events the segments before a Segment had when it began.
	After map[int64]int64 `json:"after,omitempty"`

	// Count is how many events a segment has so far, and Latest is the time of the last.
	Count  int64     `json:"count,omitempty"`
	Latest time.Time `json:"latest,omitzero"`
	// Hash is the chain's after those events. In an End it is that of all the file's lines before.
	Hash Hash `json:"hash,omitzero"`
	// Dropped counts the events of users that the segment never got, and Unauthenticated those of other callers.
	Dropped         uint64 `json:"dropped,omitempty"`
	Unauthenticated uint64 `json:"droppedUnauthenticated,omitempty"`
	// Closed marks a segment's last checkpoint.
	Closed bool `json:"closed,omitempty"`
}

// Hash is a link of a chain. A chain begins with the zero value.
type Hash [sha256.Size]byte

// Next returns the SHA-256 of this link followed by a line without its line break.
func (h Hash) Next(line []byte) (next Hash) {
	digest := sha256.New()
	digest.Write(h[:])
	digest.Write(line)
	digest.Sum(next[:0])
	return next
}

func (h Hash) String() string { return hex.EncodeToString(h[:]) }

// MarshalText writes hex.
func (h Hash) MarshalText() ([]byte, error) { return []byte(h.String()), nil }

// UnmarshalText reads hex.
func (h *Hash) UnmarshalText(text []byte) error {
	if len(text) != hex.EncodedLen(len(h)) {
		return fmt.Errorf("a hash has %d digits", hex.EncodedLen(len(h)))
	}
	_, err := hex.Decode(h[:], text)
	return err
}

// checkpoint is one line.
type checkpoint struct {
	Kind       string          `json:"kind"`
	APIVersion string          `json:"apiVersion"`
	Signed     json.RawMessage `json:"signed"`
	// Signature is Ed25519's, over exactly the bytes of Signed.
	Signature []byte `json:"signature"`
	// Certificates, in an Export and a Segment, are the key's and then any intermediates, in DER.
	Certificates [][]byte `json:"certificates,omitempty"`
}

// IsCheckpoint tells a checkpoint's line from an event's.
func IsCheckpoint(line []byte) bool { return bytes.HasPrefix(line, []byte(`{"kind":"Checkpoint",`)) }

// Peek returns what a checkpoint states, without checking its signature.
func Peek(line []byte) (Statement, error) {
	_, statement, err := parse(line)
	return statement, err
}

func parse(line []byte) (c checkpoint, statement Statement, err error) {
	if err = json.Unmarshal(line, &c); err == nil {
		err = json.Unmarshal(c.Signed, &statement)
	}
	return c, statement, err
}

// Signer has the key of one segment or one export.
type Signer struct {
	key          ed25519.PrivateKey
	certificates [][]byte
	history      string
}

// NewSigner makes a key, and has a CA certify it.
func NewSigner(ca *pki.CA, history string) (*Signer, error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	cert, err := ca.SignHistoryKey(public, time.Now().AddDate(0, 0, 30))
	if err != nil {
		return nil, err
	}
	s := &Signer{key: private, certificates: [][]byte{cert.Raw}, history: history}
	for _, intermediate := range ca.Intermediates() {
		s.certificates = append(s.certificates, intermediate.Raw)
	}
	return s, nil
}

// Sign returns a checkpoint's line, without a line break.
func (s *Signer) Sign(statement Statement) []byte {
	statement.History, statement.Time = s.history, time.Now().UTC()
	c := checkpoint{Kind: "Checkpoint", APIVersion: v1.GroupVersion().String()}
	c.Signed, _ = json.Marshal(statement) // Plain fields cannot fail.
	c.Signature = ed25519.Sign(s.key, c.Signed)
	if statement.Type == Export || statement.Type == Segment {
		c.Certificates = s.certificates
	}
	line, _ := json.Marshal(c)
	return line
}
