package lookup

import (
	"context"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/gatehouse/gatehouse/storage/internal/etcd"
)

// Table is a folder of the store that is held whole, because the absence of an entry
// allows something and so must be known without a look-up.
type Table struct {
	// Prefix begins its keys.
	Prefix string
	// Set is called with each entry, in order, and with nil for one that is gone.
	Set func(name string, value []byte)

	names map[string]bool
}

func (t *Table) set(name string, value []byte) {
	if t.names == nil {
		t.names = map[string]bool{}
	}
	if value == nil {
		delete(t.names, name)
	} else {
		t.names[name] = true
	}
	t.Set(name, value)
}

// load brings the table to a revision. New entries come before old ones go.
func (t *Table) load(ctx context.Context, client *etcd.Client, revision int64) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	reply, err := client.Get(ctx, t.Prefix, clientv3.WithPrefix(), clientv3.WithRev(revision))
	if err != nil {
		return err
	}
	listed := map[string]bool{}
	for _, kv := range reply.Kvs {
		name := string(kv.Key[len(t.Prefix):])
		listed[name] = true
		t.set(name, append([]byte{}, kv.Value...))
	}
	for name := range t.names {
		if !listed[name] {
			t.set(name, nil)
		}
	}
	return nil
}

// WaitFor reports whether a revision is followed within a second.
func (f *Follower) WaitFor(revision int64) bool {
	for began := time.Now(); f.seen.Load() < revision && time.Since(began) < time.Second; {
		time.Sleep(200 * time.Microsecond)
	}
	return f.seen.Load() >= revision
}
