package backup

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

const (
	// spentFolder holds the challenges that have been used.
	spentFolder = "spent"
	// consoleSecrets begins the names of the console's links and sessions, and of invitations to enroll a passkey there.
	consoleSecrets = "console-"
)

// merger decides each key from its record in the backup and the current one. Deciding a key
// again from the result gives that result, which is what makes a restore repeatable.
type merger struct {
	options                    Options
	sealer                     seal.Sealer
	revoked, deletedRecordings map[string]bool
	// The store has had every key that the backup's store had made by the revision known.
	known int64
	// The backup comes from a successor of this store, which took over at the revision superseded.
	superseded int64
	tally
}

func newMerger(ctx context.Context, client *etcd.Client, state etcd.State, from backupfile.Header, options Options) (_ *merger, err error) {
	m := &merger{
		options:           options,
		revoked:           map[string]bool{},
		known:             state.Seen()[from.Lineage.ID],
		superseded:        from.Lineage.Ancestors[state.Lineage.ID],
		deletedRecordings: map[string]bool{},
		tally:             tally{kept: map[string]int{}, leftOut: map[string]int{}},
	}
	if m.sealer, err = seal.New(options.SealKey); err != nil {
		return nil, err
	}
	for record, err := range client.Scan(ctx, etcd.Range{Folder: registry.RevokedTokensFolder + "/"}) {
		if err != nil {
			return nil, err
		}
		for _, hash := range strings.Fields(string(record.Value)) {
			m.revoked[hash] = true
		}
	}
	return m, nil
}

// facts is what decides the fate of an object that gives access.
type facts struct {
	Metadata struct {
		UID               string
		DeletionTimestamp *time.Time
	}
	Spec struct {
		Disabled, Login bool
		Identity        v1.Identity
	}
	Status struct {
		LastUsedAt time.Time
		Refusal    string
		JoinToken  struct{ UsedAt time.Time }
	}
}

// factsOf gives no UID for a record that is absent or cannot be read.
func factsOf(record *backupfile.Record) (f facts) {
	if record == nil || json.Unmarshal(record.Value, &f) != nil {
		return facts{}
	}
	return f
}

// patched leaves the fields alone that this version does not know.
func patched(record *backupfile.Record, patch string) (*backupfile.Record, bool) {
	changed := *record
	var err error
	changed.Value, err = jsonpatch.MergePatch(record.Value, []byte(patch))
	return &changed, err == nil
}

// merge returns what a key is to hold, or nil. Either argument may be nil.
func (m *merger) merge(saved, current *backupfile.Record) *backupfile.Record {
	either := cmp.Or(saved, current)
	if either == nil {
		return nil
	}
	wanted := saved
	switch folder, name, _ := strings.Cut(either.Key, "/"); folder {
	case registry.UsersResource:
		wanted = withCurrentStatus(m.user(m.unlessDeleted(folder, saved, current), current), current)
	case registry.ClustersResource:
		wanted = withCurrentJoin(m.unlessDeleted(folder, saved, current), current)
	case registry.SSHKeysResource, registry.FleetBindingsResource, registry.GrantPoliciesResource:
		wanted = m.unlessDeleted(folder, saved, current)
	case registry.PasskeysResource:
		// The store's has the later count of signatures.
		wanted = m.unlessDeleted(folder, saved, current)
		if wanted != nil && factsOf(current).Metadata.UID != "" {
			wanted = current
		}
	case registry.TokensResource:
		wanted = m.token(name, saved, current)
	case registry.RevocationsResource, registry.DenyRulesResource:
		// A damaged one gives way to the backup's, and without one goes on refusing.
		if m.unknownToBackup(current) && (saved == nil || json.Valid(current.Value) && !bytes.Equal(saved.Value, current.Value)) {
			wanted = current
			m.kept[folder]++
		}
	case registry.RevokedTokensFolder:
		wanted = either
		if saved != nil && current != nil {
			wanted = &backupfile.Record{Key: either.Key, Value: []byte(etcd.JoinRecent(string(saved.Value), string(current.Value)))}
		}
	case registry.CertificatesResource, spentFolder, registry.ClusterNamesFolder:
		// A certificate works without its record, which is how an administrator finds it. And the
		// rules of both stores must go on binding the clusters that they were written for.
		wanted = either
	case registry.GrantsResource, registry.ApprovalsResource:
		// The backup cannot know of a later revocation or use, and these are soon asked for again.
		wanted = current
		if current == nil {
			m.leftOut[folder]++
		}
	case registry.RecordingsFolder:
		wanted = m.recording(name, saved, current)
	case seal.Folder:
		// A provider may take a refresh token that has been rotated since for a stolen one, and a browser may have signed out.
		wanted = current
		if !strings.HasPrefix(name, registry.RefreshTokens) && !strings.HasPrefix(name, consoleSecrets) &&
			!strings.HasPrefix(name, registry.ApprovalsResource+"/") {
			wanted = m.secret(name, saved, current)
		}
	}
	if wanted == nil && saved == nil {
		m.removed++
	}
	return wanted
}

// recording leaves out what the store has had and has no more, since it may have been deleted for what it showed.
// A recording's name comes before its parts, which may be newer.
func (m *merger) recording(key string, saved, current *backupfile.Record) *backupfile.Record {
	folder, rest, _ := strings.Cut(key, "/")
	name, _, _ := strings.Cut(rest, "/")
	switch {
	case current != nil:
		return current
	case folder == "casts" && m.deletedRecordings[name]:
		return nil
	case m.options.Undelete || m.known == 0 || saved.Created > m.known:
		return saved
	case folder == "by-name":
		m.deletedRecordings[name] = true
		m.leftOut[registry.RecordingsFolder]++
	}
	return nil
}

// unknownToBackup reports whether a record changed after the backup's store took over from this one.
// That store knew every earlier change, and may have undone it on purpose.
func (m *merger) unknownToBackup(current *backupfile.Record) bool {
	return current != nil && current.Modified > m.superseded
}

// unlessDeleted takes an object's absence as its deletion only if the store has had it.
func (m *merger) unlessDeleted(folder string, saved, current *backupfile.Record) *backupfile.Record {
	if saved == nil || m.options.Undelete {
		return saved
	}
	was, is := factsOf(saved).Metadata, factsOf(current).Metadata
	gone := current == nil || is.UID != "" && is.UID != was.UID
	if gone && m.known > 0 && saved.Created <= m.known || is.UID == was.UID && is.DeletionTimestamp != nil && was.DeletionTimestamp == nil {
		m.leftOut[folder]++
		if gone {
			m.missing++
		}
		return nil
	}
	return saved
}

// user keeps a name disabled, since that shuts out credentials of every source.
func (m *merger) user(saved, current *backupfile.Record) *backupfile.Record {
	if is := factsOf(current); !m.unknownToBackup(current) || !is.Spec.Disabled ||
		is.Metadata.DeletionTimestamp != nil || factsOf(saved).Spec.Disabled {
		return saved
	}
	m.kept[registry.UsersResource]++
	if saved != nil {
		if disabled, ok := patched(saved, `{"spec":{"disabled":true}}`); ok {
			return disabled
		}
	}
	return current
}

// withCurrentStatus takes nothing that a provider said from the backup, since it may have refused the user since.
func withCurrentStatus(wanted, current *backupfile.Record) *backupfile.Record {
	was, is := factsOf(wanted), factsOf(current)
	// A refusal is a revocation, which holds even if the backup is from before the user was linked.
	if is.Status.Refusal != "" && is.Metadata.UID == was.Metadata.UID {
		was.Spec.Identity = is.Spec.Identity
	}
	if was.Spec.Identity == (v1.Identity{}) {
		return wanted
	}
	id, _ := json.Marshal(was.Spec.Identity) // Strings cannot fail.
	withoutStatus, ok := patched(wanted, `{"spec":{"identity":`+string(id)+`},"status":null}`)
	if !ok {
		return nil
	}
	var now struct {
		Status json.RawMessage `json:"status"`
	}
	if is.Metadata.UID == was.Metadata.UID && is.Spec.Identity == was.Spec.Identity &&
		json.Unmarshal(current.Value, &now) == nil && now.Status != nil {
		if confirmed, ok := patched(withoutStatus, `{"status":`+string(now.Status)+`}`); ok {
			return confirmed
		}
	}
	return withoutStatus
}

// withCurrentJoin takes a cluster's TTL, connector key and join token from the store, if that has the cluster. Otherwise it
// drops a token that was unused, since the backup cannot know whether it has been used since.
func withCurrentJoin(wanted, current *backupfile.Record) *backupfile.Record {
	if wanted == nil {
		return nil
	}
	var now struct {
		Spec   struct{ TTL json.RawMessage }
		Status json.RawMessage
	}
	patches := []string{`{"status":{"joinToken":null}}`}
	switch was := factsOf(wanted); {
	case was.Metadata.UID != "" && factsOf(current).Metadata.UID == was.Metadata.UID && json.Unmarshal(current.Value, &now) == nil:
		patches = []string{`{"status":null}`,
			fmt.Sprintf(`{"spec":{"ttl":%s},"status":%s}`, cmp.Or(string(now.Spec.TTL), "null"), cmp.Or(string(now.Status), "null"))}
	case !was.Status.JoinToken.UsedAt.IsZero():
		return wanted
	}
	for _, patch := range patches {
		var ok bool
		if wanted, ok = patched(wanted, patch); !ok {
			return nil
		}
	}
	return wanted
}

func (m *merger) token(name string, saved, current *backupfile.Record) *backupfile.Record {
	// The backup cannot know of a later logout, and signing in again is cheap.
	if factsOf(saved).Spec.Login && current == nil {
		m.leftOut[registry.TokensResource]++
		return nil
	}
	// A token that is still there is in the list only if its deletion failed, or waits for a finalizer.
	if saved != nil && (m.options.DropTokens || m.revoked[name] && (current == nil || factsOf(current).Metadata.DeletionTimestamp != nil)) {
		m.leftOut[registry.TokensResource]++
		return nil
	}
	saved = m.unlessDeleted(registry.TokensResource, saved, current)
	if saved == nil || current == nil {
		return saved
	}
	// Or a token in daily use would lapse by its inactivity timeout.
	if used := factsOf(current).Status.LastUsedAt; used.After(factsOf(saved).Status.LastUsedAt) {
		if fresh, ok := patched(saved, fmt.Sprintf(`{"status":{"lastUsedAt":%q}}`, used.UTC().Format(time.RFC3339))); ok {
			return fresh
		}
	}
	return saved
}

// secret picks the one that lasts longer, of those that the gateway will be able to open.
func (m *merger) secret(name string, saved, current *backupfile.Record) (wanted *backupfile.Record) {
	for _, record := range []*backupfile.Record{current, saved} {
		if record == nil {
			continue
		}
		if _, err := m.sealer.Open(name, record.Value); err == nil && (wanted == nil || record.Expires.After(wanted.Expires)) {
			wanted = record
		}
	}
	if wanted == nil && saved != nil {
		m.leftOut[seal.Folder]++
	}
	return wanted
}
