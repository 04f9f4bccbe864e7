CREATE TABLE history_meta (version BIGINT NOT NULL, id TEXT NOT NULL);
CREATE TABLE history_segments (
	number INTEGER PRIMARY KEY, replica TEXT NOT NULL, started BIGINT NOT NULL, seen BIGINT NOT NULL, closed SMALLINT NOT NULL,
	earliest BIGINT NOT NULL, latest BIGINT NOT NULL, events BIGINT NOT NULL, bytes BIGINT NOT NULL, hash TEXT NOT NULL,
	header TEXT NOT NULL, ca TEXT NOT NULL, ca_mac TEXT NOT NULL);
CREATE TABLE history_checkpoints (id INTEGER PRIMARY KEY, line TEXT NOT NULL);
CREATE TABLE history_callers (
	id INTEGER PRIMARY KEY, user_name TEXT NOT NULL, user_uid TEXT NOT NULL, parts TEXT NOT NULL, replay TEXT NOT NULL);
CREATE TABLE history_kinds (
	id INTEGER PRIMARY KEY, cluster TEXT NOT NULL, verb TEXT NOT NULL, api_group TEXT NOT NULL, resource TEXT NOT NULL, subresource TEXT NOT NULL,
	outcome TEXT NOT NULL, ended SMALLINT NOT NULL, grants TEXT NOT NULL, template TEXT NOT NULL, replay TEXT NOT NULL);
CREATE TABLE history_events (
	id INTEGER PRIMARY KEY, time BIGINT NOT NULL, caller BIGINT NOT NULL, kind BIGINT NOT NULL, object_key BIGINT NOT NULL,
	namespace TEXT NOT NULL, name TEXT NOT NULL, parts TEXT NOT NULL);
CREATE INDEX history_events_by_caller ON history_events (caller);
CREATE INDEX history_events_by_object ON history_events (object_key, namespace);
CREATE TABLE history_minutes (
	minute BIGINT NOT NULL, segment BIGINT NOT NULL, allowed BIGINT NOT NULL, refused BIGINT NOT NULL,
	dropped BIGINT NOT NULL, dropped_since BIGINT NOT NULL, PRIMARY KEY (minute, segment));
CREATE INDEX history_minutes_with_gaps ON history_minutes (minute) WHERE dropped > 0;
