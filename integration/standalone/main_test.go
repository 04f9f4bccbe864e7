package standalone

import (
	"testing"

	"github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestMain(m *testing.M) { harness.MainWithoutControlPlane(m) }
