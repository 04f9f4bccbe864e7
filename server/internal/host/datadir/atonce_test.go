package datadir

import (
	"log/slog"
	"os"
	"sync"
	"testing"

	"github.com/gatehouse/gatehouse/internal/pki"
)

func TestReplicasThatStartAtOnceOnASharedFolderGetOneCA(t *testing.T) {
	shared, cas := t.TempDir(), make([]*pki.CA, 8)
	var wg sync.WaitGroup
	for i := range cas {
		dir := Dir(t.TempDir())
		if err := os.Symlink(shared, dir.PKI()); err != nil {
			t.Fatal(err)
		}
		wg.Go(func() {
			var err error
			if cas[i], err = dir.EnsureCA(slog.Default()); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	for i, ca := range cas {
		if !t.Failed() && !ca.Cert.Equal(cas[0].Cert) {
			t.Errorf("replica %d has another CA", i)
		}
	}
}
