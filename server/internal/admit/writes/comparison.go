package writes

import (
	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// ForComparison returns the answer to whether a write may create, to be compared with package access.
func ForComparison(in *call.Call) authz.Decision {
	_, decision, _ := askCreation(in)
	return decision
}
