package etcd

import (
	"testing"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

func put(key string, revision int64, size int) []*clientv3.Event {
	return []*clientv3.Event{{Kv: &mvccpb.KeyValue{Key: []byte(key), ModRevision: revision, Value: make([]byte, size)}}}
}

func TestAFeedServesAWatcherEveryChangeOrSaysThatItCannot(t *testing.T) {
	var f Feed
	f.keep("/users/", unstructured.UnstructuredJSONScheme)
	if f.join("/users/", 0) != nil {
		t.Fatal("a feed that follows nothing took a watcher")
	}
	f.Reset(10)
	f.Publish(put("/users/a", 11, 1))
	f.Publish(put("/users/ab", 12, 1))
	f.Publish(put("/sealed/secret", 13, 1))
	if f.join("/users/", 9) != nil || len(f.recent) != 2 {
		t.Fatalf("the feed claims changes from before its start, or keeps %d", len(f.recent))
	}
	all, one := f.join("/users/", 10), f.join("/users/a", 10)
	if changes, _ := f.next(all, 11); len(changes) != 1 || changes[0].key != "/users/ab" {
		t.Fatalf("after 11 came %v", changes)
	}
	changes, changed := f.next(one, 11)
	if changes != nil || changed == nil {
		t.Fatalf("a watch of one key got %v", changes)
	}

	f.Publish(put("/users/b", 14, feedBytes))
	if changes, changed := f.next(all, 11); changes != nil || changed != nil {
		t.Error("a watcher that has fallen behind goes on past a gap")
	}
	if _, changed := f.next(one, 11); changed == nil {
		t.Error("changes of other keys ended a watcher that had missed nothing")
	}
	f.Reset(20)
	<-changed
	if changes, changed := f.next(one, 11); changes != nil || changed != nil {
		t.Error("a watcher goes on though etcd's own watch has missed changes")
	}
}
