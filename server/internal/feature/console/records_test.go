package console

import (
	"context"
	"testing"
	"testing/synctest"
	"time"
)

// lateVault forgets nothing, as etcd may for a while when its leader changes.
type lateVault map[string][]byte

func (v lateVault) Keep(_ context.Context, name string, value []byte, _ time.Duration) error {
	v[name] = value
	return nil
}

func (v lateVault) Recall(_ context.Context, name string) ([]byte, error) { return v[name], nil }

func TestARecordEndsOnTimeThoughTheStoreStillHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, value := records{vault: lateVault{}}, &record{}
		value.setExpiry(time.Minute)
		if err := r.put(t.Context(), link, "secret", value); err != nil {
			t.Fatal(err)
		}
		for _, stands := range []bool{true, false} {
			if found, err := r.get(t.Context(), link, "secret", r.sign(link, "secret")); err != nil || (found != nil) != stands {
				t.Fatalf("got %+v, %v", found, err)
			}
			time.Sleep(time.Minute)
		}
	})
}
