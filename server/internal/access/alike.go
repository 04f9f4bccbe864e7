package access

import (
	"net/netip"
	"strconv"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/condition"
	"github.com/gatehouse/gatehouse/internal/routes"
)

// Distinctions is what some replays can tell requests apart by, of an object's name and of the time. Requests that differ
// in nothing else get the same verdict, so that a month's are decided in seconds. A decision that comes to
// depend on a name or on the time in a new way must be added here.
type Distinctions struct {
	replays []*Replay
	names   map[*Policy]sets.Set[string]
	hours   []*condition.Set
	// minute is the last that was asked about, and met says which hours hold in it.
	minute time.Time
	met    string
}

// NewDistinctions comes after any change of the replays' rules.
func NewDistinctions(replays ...*Replay) *Distinctions {
	d := &Distinctions{replays: replays, names: map[*Policy]sets.Set[string]{}}
	for _, r := range replays {
		for _, rule := range r.rules.Deny.All() {
			if unless := rule.Spec.Unless; unless != nil && len(unless.Hours) > 0 {
				d.hours = append(d.hours, condition.Compile(&v1.Conditions{Hours: unless.Hours}))
			}
		}
	}
	return d
}

// OfTime is the same for two times at which the same hours hold.
func (d *Distinctions) OfTime(at time.Time) string {
	if minute := at.Truncate(time.Minute); d.hours != nil && !minute.Equal(d.minute) {
		d.minute, d.met = minute, ""
		for i, hours := range d.hours {
			if hours.Met(at, netip.Addr{}) {
				d.met += strconv.Itoa(i) + " "
			}
		}
	}
	return d.met
}

// NameMatters is false only if any other name would get the same verdict. The replays must have their policies like live.
func (d *Distinctions) NameMatters(live *Policy, action *Action, name string) bool {
	// A proxy's name has a port, a service goes by paths too, and a token may read itself.
	if action.Subresource == "proxy" || action.Verb == "proxy" || action.Resource == "namespaces" ||
		live.Target.Cluster == routes.OwnAPIName {
		return true
	}
	if d.names[live] == nil {
		d.names[live] = d.namesIn(live)
	}
	return d.names[live].Has(name)
}

func (d *Distinctions) namesIn(live *Policy) sets.Set[string] {
	names := sets.New[string]()
	add := func(rules []rbacv1.PolicyRule) {
		for _, rule := range rules {
			names.Insert(rule.ResourceNames...)
		}
	}
	for _, r := range d.replays {
		for _, rule := range r.rules.Deny.All() {
			add(rule.Spec.Rules)
		}
		for _, role := range r.policies[live].RBAC.ClusterRoles() {
			add(role.Rules)
		}
		for _, binding := range r.policies[live].RBAC.AllBindings() {
			rules, _ := binding.Rules()
			add(rules)
		}
	}
	return names
}
