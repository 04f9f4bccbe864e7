// Package backupfile reads and writes backups: lines of JSON, gzipped, that end in a checksum.
//
// It trusts nothing that it reads. The checksum finds damage and not forgery, so a backup must
// be guarded like the CA's key that it holds. It keeps one line in memory at a time, a backup
// that is cut or damaged never ends without an error, and no error quotes its content.
package backupfile

import (
	"iter"
	"maps"
	"time"
)

const (
	kind = "GatehouseBackup"
	// version is that of the file. A field can be added within it if older readers may ignore that.
	version = 1
)

// Backup is a store at one revision.
type Backup struct {
	Header
	// Records are in the order of their keys, and can be read once. They count only if they end
	// without an error.
	Records iter.Seq2[Record, error]
}

// Header is what a backup says of itself.
type Header struct {
	// Format is the store's.
	Format int       `json:"format"`
	Time   time.Time `json:"time"`
	Origin
	// Keys is at least the number of records.
	Keys int64 `json:"keys"`
	// PKI holds files of the folder pki, by name.
	PKI map[string][]byte `json:"pki,omitempty"`
}

// Record is one key.
type Record struct {
	// Key is without the store's prefix.
	Key   string
	Value []byte
	// Created is the revision that made the key. Modified, which last changed it, is not kept in a file.
	Created, Modified int64
	// Expires is zero unless the key has a lease.
	Expires time.Time
}

// Lineage tells a store that has deleted something from one that never had it.
type Lineage struct {
	// ID is new for each store, and after each restore.
	ID string `json:"id,omitempty"`
	// Ancestors has, by ID, the revision up to which this store continues another.
	Ancestors map[string]int64 `json:"ancestors,omitempty"`
}

// Origin is a moment in a store's life.
type Origin struct {
	Lineage  Lineage `json:"lineage"`
	Revision int64   `json:"revision"`
}

// Seen returns, by ID, the revision up to which each store's changes have gone into this one.
func (o Origin) Seen() map[string]int64 {
	seen := map[string]int64{}
	maps.Copy(seen, o.Lineage.Ancestors)
	seen[o.Lineage.ID] = o.Revision
	delete(seen, "")
	return seen
}

type firstLine struct {
	Kind    string `json:"kind"`
	Version int    `json:"version"`
	Header
}

// line is a record, or with SHA256 the end.
type line struct {
	Key     string    `json:"key,omitempty"`
	Text    string    `json:"text,omitempty"`
	Base64  []byte    `json:"base64,omitempty"`
	Created int64     `json:"created,omitempty"`
	Expires time.Time `json:"expires,omitzero"`
	SHA256  string    `json:"sha256,omitempty"`
}
