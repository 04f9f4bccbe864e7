package standalone

import (
	"crypto/tls"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

func TestDeclarationsThatShareACAAreAppliedAtOnce(t *testing.T) {
	t.Parallel()
	h := NewHost(t)
	var wg sync.WaitGroup
	results := make([]lab.Result, 4)
	for i := range results {
		// An RSA key takes long enough for the runs to overlap.
		declaration := fmt.Sprintf("authorities: [{name: ca, keyType: rsa-3072}]\nclients: [{name: c%d, user: u}]", i)
		path := filepath.Join(h.Dir, fmt.Sprint(i, ".yaml"))
		Check(t, os.WriteFile(path, []byte(declaration), 0o600))
		wg.Go(func() { results[i] = Account{}.CLI(t, "pki", "apply", "-f", path) })
	}
	wg.Wait()
	for i, result := range results {
		OK(t, result)
		Check(t, h.Certs(fmt.Sprintf("c%d.crt", i))[0].CheckSignatureFrom(h.Certs("ca.crt")[0]))
	}
	Must(tls.LoadX509KeyPair(h.Path("ca.crt"), h.Path("ca.key")))(t)
}
