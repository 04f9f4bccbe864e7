package recordings

import (
	"cmp"
	"context"
	"iter"
	"path"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/recorded"
)

const (
	// A page of one user's is read in a transaction, of which etcd takes 128 operations.
	indexPage, userPage = 1000, 100

	cutOff = "the gateway stopped or lost its store, so the end is missing"
)

// entry is a record, and what it means at the revision at which it was read.
type entry struct {
	*record
	recording *v1.Recording
}

func (e entry) expired() bool {
	end := e.recording.Status.ExpiresAt
	return !end.IsZero() && !end.After(time.Now())
}

func (a *Archive) describe(ctx context.Context, r *record, revision int64) (entry, error) {
	status := r.Status
	if r.SealedCommand != nil {
		// Under another seal key the recording still lists, and reading its cast names the cause.
		command, _ := a.sealer.Open(r.commandLabel(), r.SealedCommand)
		status.Command = string(command)
	}
	if status.EndedAt.IsZero() {
		live, err := a.getAll(ctx, revision, a.key(liveFolder, r.Name))
		if err != nil {
			return entry{}, err
		}
		if live[0].ModRevision == 0 {
			status.EndedAt, status.Incomplete = metav1.NewTime(r.Saved), cutOff
		}
	}
	if !status.EndedAt.IsZero() {
		status.ExpiresAt = metav1.NewTime(status.EndedAt.Add(time.Duration(r.RetentionSeconds) * time.Second))
	}
	return entry{r, &v1.Recording{
		ObjectMeta: metav1.ObjectMeta{Name: r.Name, CreationTimestamp: metav1.NewTime(r.Began)},
		Status:     status,
	}}, nil
}

// find returns a nil record if there is none.
func (a *Archive) find(ctx context.Context, name string) (_ *record, revision int64, _ error) {
	id, err := a.get(ctx, a.key(nameFolder, name))
	if err != nil || len(id.Kvs) == 0 {
		return nil, 0, err
	}
	revision = id.Header.GetRevision()
	found, err := a.getAll(ctx, revision, a.key(indexFolder, string(id.Kvs[0].Value)))
	if err != nil {
		return nil, 0, err
	}
	return a.decode(found[0]), revision, nil
}

// Get returns nil if there is no such recording. One is gone when it expires, even before it is swept.
func (a *Archive) Get(ctx context.Context, name string) (*v1.Recording, error) {
	r, revision, err := a.find(ctx, name)
	if r == nil {
		return nil, err
	}
	e, err := a.describe(ctx, r, revision)
	if err != nil || e.expired() {
		return nil, err
	}
	return e.recording, nil
}

// List returns a page.
func (a *Archive) List(ctx context.Context, q recorded.Query) (*v1.RecordingList, error) {
	list, last := &v1.RecordingList{Items: []v1.Recording{}}, ""
	for e, err := range a.scan(ctx, q.User, q.Continue, 0) {
		switch {
		case err != nil:
			return nil, err
		case e.expired() || !q.Wants(e.recording):
		case q.Limit > 0 && len(list.Items) == q.Limit:
			list.Continue = last
			return list, nil
		default:
			list.Items, last = append(list.Items, *e.recording), e.id()
		}
	}
	return list, nil
}

// scan reads the records after an ID, of one user or of all, at a revision or with 0 as they are now.
func (a *Archive) scan(ctx context.Context, user, after string, revision int64) iter.Seq2[entry, error] {
	return func(yield func(entry, error) bool) {
		for more := true; more; {
			var page []*mvccpb.KeyValue
			var err error
			if page, revision, more, err = a.page(ctx, user, after, revision); err != nil {
				yield(entry{}, err)
				return
			}
			for _, kv := range page {
				after = path.Base(string(kv.Key))
				if r := a.decode(kv); r != nil {
					if e, err := a.describe(ctx, r, revision); !yield(e, err) || err != nil {
						return
					}
				}
			}
		}
	}
}

func (a *Archive) page(ctx context.Context, user, after string, revision int64) (_ []*mvccpb.KeyValue, readAt int64, more bool, _ error) {
	folder, limit := a.key(indexFolder, ""), int64(indexPage)
	if user != "" {
		folder, limit = a.key(userFolder, ownerOf(user)+"/"), userPage
	}
	reply, err := a.get(ctx, folder+after+"\x00",
		clientv3.WithRange(clientv3.GetPrefixRangeEnd(folder)), clientv3.WithLimit(limit), clientv3.WithRev(revision))
	if err != nil {
		return nil, 0, false, err
	}
	revision = cmp.Or(revision, reply.Header.GetRevision())
	if user == "" || len(reply.Kvs) == 0 {
		return reply.Kvs, revision, reply.More, nil
	}
	keys := make([]string, len(reply.Kvs))
	for i, kv := range reply.Kvs {
		keys[i] = a.key(indexFolder, path.Base(string(kv.Key)))
	}
	records, err := a.getAll(ctx, revision, keys...)
	return records, revision, reply.More, err
}
