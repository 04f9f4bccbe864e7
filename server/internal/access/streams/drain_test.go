package streams

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

func TestStreamsDrainEvenlyAndShellsLast(t *testing.T) {
	for streams, seconds := range map[int]int{10: 1, 1000: 10, 20000: 10} {
		synctest.Test(t, func(t *testing.T) {
			var r Registry
			began, ends := time.Now(), make([]time.Duration, streams)
			for i := range streams {
				c := call.New(httptest.NewRecorder(), httptest.NewRequestWithContext(t.Context(), http.MethodGet, "/", nil))
				c.Verdict.RunAs.Caller = &identity.Caller{User: &user.DefaultInfo{Name: "alice"}}
				if i == 0 {
					c.Access.Action.Upgrade = call.SPDY
				}
				if err := r.Add(c, r.Mark(), nil); err != nil {
					t.Fatal(err)
				}
				context.AfterFunc(c.Context(), func() {
					ends[i] = time.Since(began)
					c.Finish()
				})
			}
			r.Close(t.Context(), 10*time.Second)
			closes := map[time.Duration]int{}
			for _, end := range ends {
				closes[end.Truncate(time.Second)]++
				if end > ends[0] {
					t.Fatalf("a watch ended at %s, after the shell at %s", end, ends[0])
				}
			}
			for second := range seconds {
				if got := closes[time.Duration(second)*time.Second]; got != streams/seconds {
					t.Errorf("of %d streams, %d ended in second %d", streams, got, second)
				}
			}
		})
	}
}
