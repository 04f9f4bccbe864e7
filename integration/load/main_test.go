package load

import (
	"os"
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestMain(m *testing.M) {
	if os.Getenv(abuserVariable) != "" {
		runAbuser()
		return
	}
	harness.Main(m)
}
