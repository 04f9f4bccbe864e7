package lookup

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

func TestASlowStoreHoldsAFlushUpOnlyBriefly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const each = 100 * time.Millisecond
		u := Usage{Write: func(context.Context, string, time.Time) error { time.Sleep(each); return nil }}
		for i := range maxWrites {
			u.Note(&v1.AccessToken{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}})
		}
		began := time.Now()
		if err := u.Flush(t.Context(), false); err != nil || time.Since(began) > maxFlushTime+2*each {
			t.Errorf("%v, after %s", err, time.Since(began))
		}
	})
}

func TestUsesAreBoundedAndThoseThatKeepATokenAliveAreNeverLost(t *testing.T) {
	synctest.Test(t, testBoundedUses)
}

func testBoundedUses(t *testing.T) {
	var mu sync.Mutex
	var failure error
	written := map[string]bool{}
	u := Usage{Write: func(_ context.Context, name string, _ time.Time) error {
		mu.Lock()
		defer mu.Unlock()
		if failure == nil {
			written[name] = true
		}
		return failure
	}}
	token := func(name string) *v1.AccessToken { return &v1.AccessToken{ObjectMeta: metav1.ObjectMeta{Name: name}} }
	for i := range maxUses + 10 {
		u.Note(token(strconv.Itoa(i)))
	}
	lapsing := token("lapsing")
	lapsing.Spec.InactivityTimeout = &metav1.Duration{Duration: time.Hour}
	u.Note(lapsing)
	if len(u.tokens) != maxUses+1 || u.Last(lapsing).IsZero() {
		t.Fatalf("%d are held, and the last use is %v", len(u.tokens), u.Last(lapsing))
	}

	failure = errors.New("etcd is away")
	if err := u.Flush(t.Context(), false); !errors.Is(err, failure) {
		t.Fatal(err)
	}
	failure = nil
	if err := u.Flush(t.Context(), false); err != nil || !written["lapsing"] || len(written) != maxWrites+1 {
		t.Fatalf("%v; %d were written, the one that can lapse: %v", err, len(written), written["lapsing"])
	}
	if err := u.Flush(t.Context(), true); err != nil || len(written) != maxUses+1 {
		t.Fatalf("%v; %d were written in all", err, len(written))
	}
	u.Flush(t.Context(), false)
	if len(u.tokens) != 1 {
		t.Errorf("%d are still held", len(u.tokens))
	}
}
