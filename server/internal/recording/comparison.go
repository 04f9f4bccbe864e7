package recording

import (
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// ForComparison returns what Run would make of a call, to be compared with package access.
func ForComparison(c *call.Call, settings *config.Config, onCall bool) (refused, recorded, required bool) {
	route, at := routeOf(c, settings)
	n := needOf(settings.Recording.Rules, c.Caller, at)
	return route == detour && (n.required || onCall), route == shell && (n.recorded || onCall), route == shell && (n.required || onCall)
}
