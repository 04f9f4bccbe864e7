// Package memorylimit says how much memory the process may have. It trusts the control group and the environment.
package memorylimit

import (
	"math"
	"os"
	"strings"

	"github.com/KimMachineGun/automemlimit/memlimit"
	"k8s.io/apimachinery/pkg/api/resource"
)

// None stands for a limit that is not set.
const None = math.MaxInt64

// OfContainer is the control group's limit in bytes.
func OfContainer() int64 {
	limit, err := memlimit.FromCgroup()
	if err != nil || limit > None {
		return None
	}
	return int64(limit)
}

// OfEnvironment is GOMEMLIMIT in bytes. The runtime's own figure will not do, since `serve` changes that.
func OfEnvironment() int64 {
	limit, err := resource.ParseQuantity(strings.TrimSuffix(os.Getenv("GOMEMLIMIT"), "B"))
	if err != nil {
		return None
	}
	return limit.Value()
}
