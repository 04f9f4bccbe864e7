// Package recordings keeps recorded sessions in etcd.
//
// It trusts the store, and its callers to have authorized them. What a session printed is
// compressed, and sealed under its key's name. Room is claimed before it is used, in a transaction
// with the count of all room, so no number of replicas can exceed a limit; and no recording ever
// gives way to another. A recording is readable up to its last write, whatever became of its writer.
package recordings

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

// The folders below the store's prefix. An ID sorts the newest first, and OWNER and PAYER are hashes of names.
const (
	root = registry.RecordingsFolder + "/"
	// index/ID is a record.
	indexFolder = root + "index/"
	// by-name/NAME holds the ID.
	nameFolder = root + "by-name/"
	// by-user/OWNER/ID is empty.
	userFolder = root + "by-user/"
	// casts/NAME/FROM-TO is those bytes of the text.
	castFolder = root + "casts/"
	// usage/PAYER and usage/all are sums of records' Room.
	usageFolder = root + "usage/"
	everyone    = "all"
	// NAME here is leased by its writer.
	liveFolder = etcd.LiveFolder + root
)

// bytesPerSecond bounds a replica's bulk writes. Every replica's watch carries them, ahead of any
// revocation that comes later.
const bytesPerSecond = 8 << 20

// Archive is the recordings of one store.
type Archive struct {
	client *etcd.Client
	sealer seal.Sealer
	log    *slog.Logger
	// counting keeps this replica's changes of the sums from contending with each other.
	counting *semaphore.Weighted
	bulk     *rate.Limiter
	// packers spares each part a compressor's megabyte.
	packers sync.Pool
}

// New reads nothing.
func New(client *etcd.Client, sealer seal.Sealer, log *slog.Logger) *Archive {
	return &Archive{
		client:   client,
		sealer:   sealer,
		log:      log,
		counting: semaphore.NewWeighted(1),
		bulk:     rate.NewLimiter(bytesPerSecond, bytesPerSecond),
	}
}

// record is the stored description of a recording.
type record struct {
	Name   string             `json:"name"`
	Began  time.Time          `json:"began"`
	Status v1.RecordingStatus `json:"status"`
	// SealedCommand takes the place of Status.Command, which may hold a password.
	SealedCommand []byte `json:"sealedCommand,omitempty"`
	// Saved is when it was last written, and stands for the end of one that was cut off.
	Saved            time.Time `json:"saved"`
	RetentionSeconds int64     `json:"retentionSeconds"`
	// Room is what it counts for against the limits.
	Room int64 `json:"room"`
}

func (r *record) id() string {
	return fmt.Sprintf("%016x-%s", math.MaxInt64-r.Began.UnixNano(), r.Name)
}

// commandLabel is what a record's command is sealed under.
func (r *record) commandLabel() string { return indexFolder + r.id() + "/command" }

func (r *record) owner() string { return ownerOf(r.Status.Session.User) }

// payer is whose limit it counts against. Whoever may make service accounts could otherwise have any number of limits.
func (r *record) payer() string {
	if namespace, _, err := serviceaccount.SplitUsername(r.Status.Session.User); err == nil {
		return ownerOf(serviceaccount.MakeNamespaceGroupName(namespace))
	}
	return r.owner()
}

func ownerOf(user string) string {
	sum := sha256.Sum256([]byte(user))
	return fmt.Sprintf("%x", sum[:16])
}

// decode returns nil for a record that cannot be read, which must not hide the others.
func (a *Archive) decode(kv *mvccpb.KeyValue) *record {
	var r record
	if err := json.Unmarshal(kv.Value, &r); err != nil || string(kv.Key) != a.key(indexFolder, r.id()) {
		a.log.Error("a stored recording cannot be read; delete it in etcd", "key", string(kv.Key), "error", err)
		return nil
	}
	return &r
}

func (a *Archive) put(r *record) clientv3.Op {
	text, _ := json.Marshal(r) // Strings, numbers and this era's times cannot fail.
	return clientv3.OpPut(a.key(indexFolder, r.id()), string(text))
}

func (a *Archive) key(folder, name string) string { return a.client.Prefix + folder + name }

func (a *Archive) get(ctx context.Context, key string, options ...clientv3.OpOption) (*clientv3.GetResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, etcd.CallTimeout)
	defer cancel()
	return a.client.Get(ctx, key, options...)
}

func (a *Archive) commit(ctx context.Context, conditions []clientv3.Cmp, ops ...clientv3.Op) (*clientv3.TxnResponse, error) {
	ctx, cancel := context.WithTimeout(ctx, etcd.CallTimeout)
	defer cancel()
	return a.client.Txn(ctx).If(conditions...).Then(ops...).Commit()
}

// getAll reads some keys at one revision, or with 0 as they are now. An absent one is empty, with no revision.
func (a *Archive) getAll(ctx context.Context, revision int64, keys ...string) ([]*mvccpb.KeyValue, error) {
	ops, found := make([]clientv3.Op, len(keys)), make([]*mvccpb.KeyValue, len(keys))
	for i, key := range keys {
		ops[i], found[i] = clientv3.OpGet(key, clientv3.WithRev(revision)), &mvccpb.KeyValue{Key: []byte(key)}
	}
	reply, err := a.commit(ctx, nil, ops...)
	if err != nil {
		return nil, err
	}
	for i, response := range reply.Responses {
		for _, kv := range response.GetResponseRange().GetKvs() {
			found[i] = kv
		}
	}
	return found, nil
}
