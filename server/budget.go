package server

import (
	"runtime"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/memorylimit"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

const (
	// assumedMemoryLimit stands in where the process has none.
	assumedMemoryLimit = 512 << 20
	// leastDescriptorReserve is for the store's files, the listeners, and the gateway's own connections.
	leastDescriptorReserve = 64
)

// newBudget gives callers half of the memory limit and seven eighths of the limit on open files.
func newBudget(settings config.Limits) *budget.Budget {
	limits := budget.Limits{
		MemoryBytes: int64(settings.MemoryMiB) << 20, CountsOverhead: true, Cores: int64(runtime.GOMAXPROCS(0)),
		Unauthenticated:           int64(settings.UnauthenticatedConnections),
		UnauthenticatedPerAddress: int64(settings.UnauthenticatedConnectionsPerAddress),
	}
	switch memory := min(memorylimit.OfContainer(), memorylimit.OfEnvironment()); {
	case limits.MemoryBytes > 0:
	case memory != memorylimit.None:
		limits.MemoryBytes = max(memory/2, config.LeastMemoryMiB<<20)
	default:
		limits.MemoryBytes, limits.CountsOverhead = assumedMemoryLimit/2, false
	}
	files := openFileLimit()
	limits.Descriptors = max(files-max(files/8, leastDescriptorReserve), 8)
	return budget.New(limits)
}

// newOpsBudget is for opsListen, where everyone is a stranger. Its connections come out of the reserve.
func newOpsBudget() *budget.Budget {
	const connections = leastDescriptorReserve / 2
	return budget.New(budget.Limits{
		MemoryBytes: 16 << 20, Descriptors: 2 * connections, Unauthenticated: connections, UnauthenticatedPerAddress: connections,
	})
}

func (s scrape) budget(resource, unit string, pool *budget.Pool) {
	limit, users, strangers := pool.Usage()
	s.gauge("budget_limit_"+unit, "What all callers together may hold.", float64(limit))
	for callers, usage := range map[string]budget.Usage{"users": users, "unauthenticated": strangers} {
		s.gauge("budget_used_"+unit, "What callers hold.", float64(usage.Used), "callers", callers)
		labels := []string{"resource", resource, "callers", callers}
		s.counter("budget_refusals_total", "How often a caller asked for more than there was room for.", usage.Refusals, labels...)
		s.counter("budget_evictions_total", "Requests and connections that were ended to make room.", usage.Evictions, labels...)
	}
}
