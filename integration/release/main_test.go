//go:build release

package release

import (
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
