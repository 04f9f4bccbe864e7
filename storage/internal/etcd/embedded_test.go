package etcd

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
)

func TestTheEmbeddedEtcdCompactsItsHistory(t *testing.T) {
	client, err := Open(t.Context(), Options{Dir: t.TempDir(), Prefix: "/p", Log: slog.Default(), History: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	first, err := client.Put(t.Context(), "/p/key", "1")
	if err != nil {
		t.Fatal(err)
	}
	client.Put(t.Context(), "/p/key", "2")
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(50 * time.Millisecond) {
		if _, err = client.Get(t.Context(), "/p/key", clientv3.WithRev(first.Header.Revision)); errors.Is(err, rpctypes.ErrCompacted) {
			return
		}
	}
	t.Fatalf("the old revision is still there (%v)", err)
}
