// Package budget shares the gateway's memory, file descriptors and CPU among its callers.
//
// It trusts its users to ask before they spend, and to name the right owner. It guarantees that what all callers
// hold stays under one limit, and that whoever holds most gives way first. Strangers, who have proved no identity,
// never take anything from a user. A context without a Claim is the gateway's own work, which is not counted.
package budget

import (
	"fmt"
	"net/netip"
	"sync"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// Owner is whom a cost is counted for: a user, or else the strangers of one network.
type Owner struct {
	User    string
	Network netip.Prefix
	// Agents is set for all of the user's agents together, so that one that loops takes nothing from its owner.
	Agents bool
	// Exempt is for system:admin and the gateway itself, who are counted and never refused.
	Exempt bool
}

// OwnerOf takes a nil caller for one who has not been authenticated. Under --as it returns the real user.
func OwnerOf(caller *identity.Caller, client netip.Addr) Owner {
	if caller == nil || caller.Credential.Kind == identity.Anonymous {
		return Owner{Network: identity.NetworkOf(client)}
	}
	return Owner{User: caller.Real().Name, Agents: caller.Credential.Agent != "", Exempt: caller.Credential.BreakGlass}
}

// IsStranger reports whether the owner has proved no identity.
func (o Owner) IsStranger() bool { return o.User == "" }

func (o Owner) String() string {
	if o.IsStranger() {
		return fmt.Sprintf("the unauthenticated callers at %s", o.Network)
	}
	if o.Agents {
		return fmt.Sprintf("the agents of user %q", o.User)
	}
	return fmt.Sprintf("user %q", o.User)
}

// Limits is what a Budget has to share.
type Limits struct {
	MemoryBytes, Descriptors, Cores int64
	// CountsOverhead is unset where the process has no memory limit to pass. Connections and TakeOverhead then count for little,
	// so that 10,000 watches of any kind fit.
	CountsOverhead bool
	// Unauthenticated bounds the connections that have proved no identity, and UnauthenticatedPerAddress those of one network.
	Unauthenticated, UnauthenticatedPerAddress int64
}

// Budget is all that one gateway's callers share.
type Budget struct {
	Memory, Descriptors *Pool
	limits              Limits

	// heavy has a place for each heavy request that may compute at once, and floods one for each connection of a flood.
	heavy, floods chan struct{}

	mu     sync.Mutex
	queues map[Owner]*queues
}

// New returns a budget of which nothing is spent.
func New(limits Limits) *Budget {
	memory := fmt.Sprintf("the gateway's %d MiB of memory for callers, limits.memoryMiB", limits.MemoryBytes>>20)
	descriptors := fmt.Sprintf("the gateway's %d file descriptors for callers, which follow from its limit on open files",
		limits.Descriptors)
	return &Budget{
		Memory:      newPool(memory, limits.MemoryBytes, limits.MemoryBytes/4, 64<<10),
		Descriptors: newPool(descriptors, limits.Descriptors, min(limits.Unauthenticated, limits.Descriptors/2), 1),
		limits:      limits,
		heavy:       make(chan struct{}, max(limits.Cores/2, 1)),
		floods:      make(chan struct{}, max(limits.Cores/4, 1)),
		queues:      map[Owner]*queues{},
	}
}

func (b *Budget) overhead(bytes int64) int64 {
	if b.limits.CountsOverhead {
		return bytes
	}
	return min(bytes, 1<<10)
}
