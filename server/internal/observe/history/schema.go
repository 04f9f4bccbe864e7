package history

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// schemaVersion grows with any change that an older version would misread. Each has a fixture.
const schemaVersion = 1

// idBits is the low part of a row's ID, which counts within the segment whose number is the high part. Times are in microseconds
// since 1970.
const idBits = 20

func firstID(segment int64) int64 { return segment << idBits }

// schema has ROW_ID for a key that SQLite orders its table by.
const schema = `
CREATE TABLE history_meta (version BIGINT NOT NULL, id TEXT NOT NULL);
CREATE TABLE history_segments (
	number ROW_ID, replica TEXT NOT NULL, started BIGINT NOT NULL, seen BIGINT NOT NULL, closed SMALLINT NOT NULL,
	earliest BIGINT NOT NULL, latest BIGINT NOT NULL, events BIGINT NOT NULL, bytes BIGINT NOT NULL, hash TEXT NOT NULL,
	header TEXT NOT NULL, ca TEXT NOT NULL, ca_mac TEXT NOT NULL);
CREATE TABLE history_checkpoints (id ROW_ID, line TEXT NOT NULL);
CREATE TABLE history_callers (
	id ROW_ID, user_name TEXT NOT NULL, user_uid TEXT NOT NULL, parts TEXT NOT NULL, replay TEXT NOT NULL);
CREATE TABLE history_kinds (
	id ROW_ID, cluster TEXT NOT NULL, verb TEXT NOT NULL, api_group TEXT NOT NULL, resource TEXT NOT NULL, subresource TEXT NOT NULL,
	outcome TEXT NOT NULL, ended SMALLINT NOT NULL, grants TEXT NOT NULL, template TEXT NOT NULL, replay TEXT NOT NULL);
CREATE TABLE history_events (
	id ROW_ID, time BIGINT NOT NULL, caller BIGINT NOT NULL, kind BIGINT NOT NULL, object_key BIGINT NOT NULL,
	namespace TEXT NOT NULL, name TEXT NOT NULL, parts TEXT NOT NULL);
CREATE INDEX history_events_by_caller ON history_events (caller);
CREATE INDEX history_events_by_object ON history_events (object_key, namespace);
CREATE TABLE history_minutes (
	minute BIGINT NOT NULL, segment BIGINT NOT NULL, allowed BIGINT NOT NULL, refused BIGINT NOT NULL,
	dropped BIGINT NOT NULL, dropped_since BIGINT NOT NULL, PRIMARY KEY (minute, segment));
CREATE INDEX history_minutes_with_gaps ON history_minutes (minute) WHERE dropped > 0`

// prepare returns the history's ID, and makes its tables if there are none.
func (d *database) prepare(ctx context.Context) (id string, err error) {
	rowID := "BIGINT PRIMARY KEY"
	if !d.postgres {
		rowID = "INTEGER PRIMARY KEY"
		if err := createPrivately(d.file); err != nil {
			return "", err
		}
	}
	err = d.transact(ctx, func(tx querier) (err error) {
		if err := d.lock(ctx, tx); err != nil {
			return err
		}
		if id, err = d.readID(ctx, tx); err != nil || id != "" {
			return err
		}
		for statement := range strings.SplitSeq(strings.ReplaceAll(schema, "ROW_ID", rowID), ";") {
			if _, err := d.exec(ctx, tx, statement, nil); err != nil {
				return err
			}
		}
		id = rand.Text()
		return d.insert(ctx, tx, "history_meta", "version, id", values{schemaVersion, id})
	})
	return id, err
}

// createPrivately comes before SQLite, which would let everyone read the file.
func createPrivately(file string) error {
	if !isAbsent(file) {
		return nil // Closing it here would release the locks that SQLite holds on it.
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
		return err
	}
	return os.WriteFile(file, nil, 0o600)
}

// readID is empty if there are no tables yet. It refuses a database that this version cannot use.
func (d *database) readID(ctx context.Context, on querier) (id string, _ error) {
	query := "SELECT COUNT(*) > 0, 'UTF8' FROM sqlite_master WHERE name = 'history_meta'"
	if d.postgres {
		query = "SELECT to_regclass('history_meta') IS NOT NULL, current_setting('server_encoding')"
	}
	var exists bool
	var encoding string
	switch err := d.each(ctx, on, query, nil, values{&exists, &encoding}, nil); {
	case err != nil:
		return "", err
	case encoding != "UTF8" && encoding != "SQL_ASCII":
		return "", fmt.Errorf("the database has the encoding %s, which cannot hold every name; create one with ENCODING 'UTF8'", encoding)
	case !exists:
		return "", nil
	}
	var version int
	err := d.each(ctx, on, "SELECT version, id FROM history_meta", nil, values{&version, &id}, nil)
	if err == nil && version != schemaVersion {
		err = fmt.Errorf("the database has schema %d, and this version of Gatehouse knows only %d; run the version that wrote it",
			version, schemaVersion)
	}
	return id, err
}
