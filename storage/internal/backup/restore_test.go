package backup

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

type keys = map[string]string

// place is one prefix of a real etcd.
type place struct {
	t      *testing.T
	client *etcd.Client
}

func (p place) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatal(err)
	}
}

// begun returns a place as a gateway's first start leaves it.
func (p place) begun(t *testing.T, name string) place {
	p = p.empty(t, name)
	p.put(keys{"format": "1", "lineage": fmt.Sprintf(`{"id":%q}`, p.client.Prefix)})
	return p
}

func (p place) empty(t *testing.T, name string) place {
	return place{t, &etcd.Client{Client: p.client.Client, Prefix: "/" + strings.ReplaceAll(t.Name(), "/", "-") + "-" + name + "/"}}
}

// put deletes the keys whose value is empty.
func (p place) put(all keys) {
	for key, value := range all {
		op := clientv3.OpPut(p.client.Prefix+key, value)
		if value == "" {
			op = clientv3.OpDelete(p.client.Prefix + key)
		}
		_, err := p.client.Do(p.t.Context(), op)
		p.check(err)
	}
}

func (p place) backup() []byte {
	var file bytes.Buffer
	taken, err := Take(p.t.Context(), p.client)
	p.check(err)
	p.check(taken.Write(&file))
	return file.Bytes()
}

var errCut = errors.New("cut off")

// try fails after so many records, unless that is negative. It returns the log.
func (p place) try(file []byte, options Options, after int) (string, error) {
	from, err := backupfile.Read(bytes.NewReader(file))
	p.check(err)
	all := from.Records
	from.Records = func(yield func(backupfile.Record, error) bool) {
		for record, err := range all {
			after--
			if after == -1 {
				err = errCut
			}
			if !yield(record, err) {
				return
			}
		}
	}
	options.SealKey, options.Preserve = make([]byte, 32), func(*backupfile.Backup) error { return nil }
	if options.Begun == nil {
		options.Begun = func() error { return nil }
	}
	var log strings.Builder
	err = Restore(p.t.Context(), p.client, from, options, slog.New(slog.NewTextHandler(&log, nil)))
	return log.String(), err
}

// restore reports whether it warned.
func (p place) restore(file []byte, options Options) bool {
	p.t.Helper()
	log, err := p.try(file, options, -1)
	p.check(err)
	return strings.Contains(log, "come back")
}

// holds compares everything, and expects each token's copy.
func (p place) holds(want keys) {
	p.t.Helper()
	got, full := keys{}, keys{"format": "1"}
	for record, err := range p.client.Scan(p.t.Context(), etcd.Range{}) {
		p.check(err)
		got[record.Key] = string(record.Value)
	}
	for key, value := range want {
		if name, ok := strings.CutPrefix(key, "accesstokens/"); ok && value != "" {
			full["accesstokens-by-user/u/"+name] = value
		}
		if value != "" {
			full[key] = value
		}
	}
	delete(got, "lineage")
	if diff := cmp.Diff(full, got); diff != "" {
		p.t.Fatal(diff)
	}
}

func object(name, uid string) string {
	return fmt.Sprintf(`{"metadata":{"name":%q,"uid":%q},"spec":{"user":"u"}}`, name, uid)
}

func tokens(names ...string) keys {
	all := keys{}
	for _, name := range names {
		all["accesstokens/"+name] = object(name, name)
	}
	return all
}

func with(layers ...keys) keys {
	all := keys{}
	for _, layer := range layers {
		maps.Copy(all, layer)
	}
	return all
}

func TestRestore(t *testing.T) {
	client, err := etcd.Open(t.Context(), etcd.Options{Dir: t.TempDir(), Prefix: "/unused", History: time.Hour, Log: slog.Default()})
	root := place{t, client}
	root.check(err)
	t.Cleanup(client.Close)
	for name, test := range map[string]func(*testing.T, place){
		"keeps revocations, however it is interrupted": keepsRevocations,
		"takes absence as deletion only if it knows":   knowsWhatItHasHad,
		"keeps leases and the secrets that open":       keepsLeases,
		"revives no login, and no provider's word":     revivesNoLogin,
		"revives no grant, session or deleted cast":    revivesNothingOfPeoples,
		"leaves no later part of a deleted recording":  leavesNoOrphanParts,
		"gives way to a second restore":                givesWay,
		"reads one revision across pages":              readsOneRevision,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, root)
		})
	}
}

func revivesNothingOfPeoples(t *testing.T, root place) {
	sealer, err := seal.New(make([]byte, 32))
	root.check(err)
	p := root.begun(t, "store")
	p.put(keys{
		"grants/revoked": "active", "grants/deleted": "active", "recordings/casts/kept": "a", "recordings/casts/deleted": "b",
		"sealed/console-sessions/1": string(sealer.Seal("console-sessions/1", []byte("signed out since"))),
	})
	file := p.backup()
	p.put(keys{
		"grants/revoked":            "revoked",
		"grants/deleted":            "",
		"recordings/casts/deleted":  "",
		"recordings/casts/new":      "c",
		"sealed/console-sessions/1": "",
	})
	p.restore(file, Options{})
	p.holds(keys{"grants/revoked": "revoked", "recordings/casts/kept": "a", "recordings/casts/new": "c"})
	elsewhere := root.empty(t, "elsewhere")
	elsewhere.restore(file, Options{})
	elsewhere.holds(keys{"recordings/casts/kept": "a", "recordings/casts/deleted": "b"})
}

func leavesNoOrphanParts(t *testing.T, root place) {
	first, second := root.begun(t, "first"), root.empty(t, "second")
	kept := keys{"recordings/by-name/kept": "1", "recordings/casts/kept/0-1": "a"}
	first.put(with(kept, keys{"recordings/by-name/deleted": "2", "recordings/casts/deleted/0-1": "b"}))
	second.restore(first.backup(), Options{})
	second.put(keys{"recordings/by-name/deleted": "", "recordings/casts/deleted/0-1": ""})
	first.put(keys{"recordings/casts/kept/1-2": "c", "recordings/casts/deleted/1-2": "d"})
	second.restore(first.backup(), Options{})
	second.holds(with(kept, keys{"recordings/casts/kept/1-2": "c"}))
}

func revivesNoLogin(t *testing.T, root place) {
	const login = `{"metadata":{"name":"%s","uid":"1"},"spec":{"login":true,"user":"u"}}`
	const user = `{"metadata":{"uid":"1"},"spec":{"identity":{"issuer":"i","subject":"%s"}}%s}`
	sealer, err := seal.New(make([]byte, 32))
	root.check(err)
	confirmed := fmt.Sprintf(user, "a", `,"status":{"groups":["old"],"series":"1"}`)
	p := root.begun(t, "store")
	p.put(keys{
		"accesstokens/ended":      fmt.Sprintf(login, "ended"),
		"accesstokens/open":       fmt.Sprintf(login, "open"),
		"users/refused":           confirmed,
		"users/relinked":          confirmed,
		"users/linked":            `{"metadata":{"uid":"1"},"spec":{}}`,
		"sealed/refresh-tokens/1": string(sealer.Seal("refresh-tokens/1", []byte("rotated since"))),
	})
	file, refused, bare := p.backup(), fmt.Sprintf(user, "a", `,"status":{"refusal":"locked"}`), fmt.Sprintf(user, "a", "")
	p.put(keys{
		"accesstokens/ended":      "",
		"sealed/refresh-tokens/1": "",
		"users/refused":           refused,
		"users/relinked":          fmt.Sprintf(user, "b", `,"status":{"series":"2"}`),
	})
	p.put(keys{"users/linked": refused})
	for range 2 {
		p.restore(file, Options{Undelete: true})
		p.holds(keys{
			"users/linked":      refused,
			"accesstokens/open": fmt.Sprintf(login, "open"),
			"users/refused":     refused,
			"users/relinked":    bare,
		})
	}
	elsewhere := root.empty(t, "elsewhere")
	elsewhere.restore(file, Options{})
	elsewhere.holds(keys{"users/linked": `{"metadata":{"uid":"1"},"spec":{}}`, "users/refused": bare, "users/relinked": bare})
}

func keepsRevocations(t *testing.T, root place) {
	const sshKey = `{"metadata":{"uid":"1"},"status":{"fingerprint":"SHA256:AAAA"}}`
	const disabled = `{"metadata":{"uid":"2"},"spec":{"disabled":true}}`
	saved := with(tokens("deleted", "ending", "kept", "revoked", "used"), keys{
		"users/deleted": object("", "1"), "users/renewed": object("", "1"), "users/damaged": object("", "1"),
		"users/disabled": `{"metadata":{"uid":"2"},"spec":{"groups":["old"]}}`, "users/enabled": disabled,
		"sshkeys/deleted": sshKey, "denyrules/edited": `"old"`, "denyrules/lifted": `"old"`, "certificaterevocations/lifted": "{}",
		"clusterroles/edited": "old", "clusterroles/deleted": "old", "revoked-accesstokens/old": "old1",
	})
	revocations := keys{
		"accesstokens/deleted": "", "accesstokens/revoked": "", "users/deleted": "", "sshkeys/deleted": "", "users/stranger": disabled,
		"accesstokens/used": `{"metadata":{"name":"used","uid":"used"},"spec":{"user":"u"},` +
			`"status":{"lastUsedAt":"2020-01-01T00:00:00Z"}}`,
		"revoked-accesstokens/rev":   "revoked",
		"revoked-accesstokens/old":   "old1 old2",
		"denyrules/edited":           `"new"`,
		"denyrules/node":             `"new"`,
		"certificaterevocations/new": "{}", "certificates/new": "{}", "live/message": "mine",
	}
	undone := with(tokens("later"), keys{
		"accesstokens/ending":           `{"metadata":{"uid":"ending","deletionTimestamp":"2020-01-01T00:00:00Z"}}`,
		"accesstokens-by-user/u/orphan": "{}",
		"users/renewed":                 object("", "2"),
		"users/damaged":                 "{",
		"users/disabled":                disabled,
		"users/enabled":                 object("", "2"),
		"users/later":                   object("", "1"),
		"denyrules/lifted":              "", "certificaterevocations/lifted": "", "clusterroles/edited": "new", "clusterroles/deleted": "",
	})
	want := with(saved, revocations, keys{
		"accesstokens/ending": "",
		"users/renewed":       "",
		"users/disabled":      `{"metadata":{"uid":"2"},"spec":{"disabled":true,"groups":["old"]}}`,
	})
	p := root.begun(t, "store")
	p.put(saved)
	file := p.backup()
	p.put(with(revocations, undone))
	for after := 1; after < 17; after += 3 {
		// Keys to remove fill the batches, so that the attempts write a part.
		p.many("b", 200)
		p.many("t", 200)
		if _, err := p.try(file, Options{}, after); !errors.Is(err, errCut) || !strings.Contains(err.Error(), "Run the restore again") {
			t.Fatalf("after %d records: %v", after, err)
		}
		if _, err := Take(t.Context(), p.client); err == nil || !strings.Contains(err.Error(), "has not finished") {
			t.Fatalf("a half restored store gave %v", err)
		}
	}
	for range 2 {
		if p.restore(file, Options{}) {
			t.Error("it warned, though the store knew everything")
		}
		p.holds(want)
	}
	p.restore(file, Options{Undelete: true})
	want = with(want, tokens("deleted", "ending"), keys{
		"users/deleted":          object("", "1"),
		"users/renewed":          object("", "1"),
		"sshkeys/deleted":        sshKey,
		"sshkeys-by-hash/000000": sshKey,
	})
	p.holds(want)
	p.restore(file, Options{DropTokens: true})
	maps.DeleteFunc(want, func(key, _ string) bool { return strings.HasPrefix(key, "accesstokens/") })
	p.holds(want)
}

// many adds a number of keys, a multiple of 100.
func (p place) many(folder string, count int) {
	for i := 0; i < count; {
		var ops []clientv3.Op
		for ; len(ops) < 100; i++ {
			ops = append(ops, clientv3.OpPut(fmt.Sprintf("%s%s/%05d", p.client.Prefix, folder, i), "v"))
		}
		_, err := p.client.Txn(p.t.Context()).Then(ops...).Commit()
		p.check(err)
	}
}

func knowsWhatItHasHad(t *testing.T, root place) {
	p := root.begun(t, "first")
	p.put(with(tokens("a", "b"), keys{"denyrules/old": "{}"}))
	older := p.backup()
	p.put(tokens("c"))
	newer := p.backup()
	everything := with(tokens("a", "b", "c"), keys{"denyrules/old": "{}"})

	for _, other := range []place{root.empty(t, "empty"), root.begun(t, "begun")} {
		if !other.restore(newer, Options{}) {
			t.Error("a new store gave no warning")
		}
		other.holds(everything)
	}

	// Neither a finished restore of an older backup revokes what that lacks, nor an interrupted one.
	p.restore(older, Options{})
	p.put(keys{"accesstokens/a": ""})
	everything["accesstokens/a"] = ""
	p.restore(newer, Options{})
	p.holds(everything)
	p.many("b", 200)
	if _, err := p.try(older, Options{}, 2); !errors.Is(err, errCut) {
		t.Fatal(err)
	}
	p.put(keys{"accesstokens/c": ""})
	p.restore(newer, Options{})
	p.holds(everything)

	// Moving back undoes nothing that the successor did, and keeps what the old store did meanwhile.
	successor := root.empty(t, "successor")
	successor.restore(p.backup(), Options{})
	changes := with(tokens("d"), keys{"denyrules/old": ""})
	successor.put(changes)
	p.put(keys{"denyrules/late": "{}"})
	p.restore(successor.backup(), Options{})
	p.holds(with(everything, changes, keys{"denyrules/late": "{}"}))
}

func keepsLeases(t *testing.T, root place) {
	p, other := root.begun(t, "from"), root.begun(t, "to")
	sealer, err := seal.New(make([]byte, 32))
	p.check(err)
	old, renewed, only := sealer.Seal("a", []byte("old")), sealer.Seal("a", []byte("renewed")), sealer.Seal("b", []byte("only"))
	keep := func(p place, key string, value []byte, life time.Duration) {
		p.check(p.client.Keep(t.Context(), key, value, life))
	}
	keep(p, "sealed/a", old, time.Hour)
	keep(p, "sealed/b", only, time.Hour)
	keep(p, "spent/a", []byte("x"), time.Hour)
	keep(other, "sealed/a", renewed, 2*time.Hour)
	keep(other, "sealed/b", []byte("of another key"), 2*time.Hour)
	keep(other, "spent/b", []byte("x"), time.Hour)
	taken, err := Take(t.Context(), p.client)
	p.check(err)
	all := taken.Records
	taken.Records = func(yield func(backupfile.Record, error) bool) {
		all(yield)
		yield(backupfile.Record{Key: "spent/expired", Value: []byte("x"), Expires: time.Unix(1, 0)}, nil)
	}
	var file bytes.Buffer
	p.check(taken.Write(&file))
	other.restore(file.Bytes(), Options{})
	other.holds(keys{"sealed/a": string(renewed), "sealed/b": string(only), "spent/a": "x", "spent/b": "x"})
	for record, err := range restorable(other.client.Scan(t.Context(), etcd.Range{Folder: "s"})) {
		if left := time.Until(record.Expires); err != nil || left < 30*time.Minute || left > 90*time.Minute && record.Key != "sealed/a" {
			t.Errorf("%s has %s left (%v)", record.Key, left, err)
		}
	}
}

func givesWay(t *testing.T, root place) {
	first, second, p := root.begun(t, "first"), root.begun(t, "second"), root.empty(t, "store")
	first.put(tokens("first"))
	second.put(tokens("second"))
	_, err := p.try(first.backup(), Options{Begun: func() error { p.restore(second.backup(), Options{}); return nil }}, -1)
	if err == nil || !strings.Contains(err.Error(), "let only one run") {
		t.Errorf("the overtaken restore gave %v", err)
	}
	p.holds(tokens("second"))
}

func readsOneRevision(t *testing.T, root place) {
	const count = 10_100
	p := root.begun(t, "store")
	p.many("users", count)
	taken, err := Take(t.Context(), p.client)
	p.check(err)
	read := 0
	for record, err := range taken.Records {
		p.check(err)
		if record.Key != fmt.Sprintf("users/%05d", read) || string(record.Value) != "v" {
			t.Fatalf("record %d is %s: %s", read, record.Key, record.Value)
		}
		read++
		if read == 1 {
			p.put(keys{"users/10050": "", "users/10051": "changed", "users/new": "v"})
		}
	}
	if read != count {
		t.Errorf("%d records, want %d", read, count)
	}
}
