package etcd

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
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

func TestTheEmbeddedEtcdRecoversFromAFullQuota(t *testing.T) {
	client, err := Open(t.Context(), Options{
		Dir: t.TempDir(), Prefix: "/p", Log: slog.New(slog.DiscardHandler), History: time.Hour, Quota: 2 << 20,
	})
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	put := func() error {
		return withTimeout(t.Context(), time.Minute, func(ctx context.Context) error {
			_, err := client.Put(ctx, "/p/key", strings.Repeat("x", 64<<10))
			return err
		})
	}
	for i := 0; err == nil && i < 2000; i++ {
		err = put()
	}
	if !apierrors.IsServiceUnavailable(err) || !strings.Contains(err.Error(), "quota") {
		t.Fatalf("filling the store gave %v", err)
	}
	ctx, stop := context.WithCancel(t.Context())
	var maintaining sync.WaitGroup
	maintaining.Go(func() { client.Maintain(ctx) })
	defer maintaining.Wait()
	defer stop()
	for deadline := time.Now().Add(time.Minute); err != nil; time.Sleep(50 * time.Millisecond) {
		err = put()
		if time.Now().After(deadline) {
			t.Fatalf("it still refuses writes: %v", err)
		}
	}
}
