package approvals

import (
	"maps"
	"slices"
	"sync"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Index is every stored approval, by its name and by its user. Its zero value is empty. Its approvals must not be changed.
type Index struct {
	mu     sync.RWMutex
	byName map[string]*v1.Approval
	byUser map[string]map[string]*v1.Approval
}

// Set adds or replaces an approval, or with nil removes it.
func (x *Index) Set(name string, a *v1.Approval) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.byName == nil {
		x.byName, x.byUser = map[string]*v1.Approval{}, map[string]map[string]*v1.Approval{}
	}
	if old := x.byName[name]; old != nil {
		delete(x.byName, name)
		delete(x.byUser[old.Spec.User], name)
		if len(x.byUser[old.Spec.User]) == 0 {
			delete(x.byUser, old.Spec.User)
		}
	}
	if a == nil {
		return
	}
	if x.byUser[a.Spec.User] == nil {
		x.byUser[a.Spec.User] = map[string]*v1.Approval{}
	}
	x.byName[name], x.byUser[a.Spec.User][name] = a, a
}

func (x *Index) get(name string) *v1.Approval {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.byName[name]
}

func (x *Index) of(user string) []*v1.Approval {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Collect(maps.Values(x.byUser[user]))
}

func (x *Index) all() []*v1.Approval {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return slices.Collect(maps.Values(x.byName))
}

// Pending counts the approvals that wait for people.
func (x *Index) Pending() int {
	return len(slices.DeleteFunc(x.all(), func(a *v1.Approval) bool { return phaseOf(a) != v1.ApprovalPending }))
}
