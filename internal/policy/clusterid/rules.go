package clusterid

import (
	"cmp"
	"slices"
	"time"

	"github.com/gatehouse/gatehouse/internal/routes"
)

// Binds reports whether a rule for some clusters, or with none for all, holds under the name target.
//
// It holds under the names that it lists. It also holds on each cluster to which one of those has led
// since the rule was created: under every name once the listed one has gone or leads elsewhere, and until
// then under the names that were added later. So a cluster may have several names with different rules.
// A rule of the configuration file has no time of creation, and is read by the names of today.
func (d *Directory) Binds(names []string, created time.Time, target string) bool {
	if len(names) == 0 || slices.Contains(names, target) {
		return true
	}
	if d == nil || target == routes.OwnAPIName {
		return false
	}
	for _, name := range names {
		records := d.records(name)
		for i, record := range records {
			if d.leadsTo(name, record.UID) {
				if d.isLaterName(target, record, created) {
					return true
				}
				continue
			}
			leftBefore := created.IsZero() || i+1 < len(records) && records[i+1].Latest.Before(created)
			if !leftBefore && d.mayBe(target, record) {
				return true
			}
		}
	}
	return false
}

// isLaterName reports whether target leads to a record's cluster too, and came, or came back, after both that record and a rule.
func (d *Directory) isLaterName(target string, record Record, created time.Time) bool {
	own, found := d.find(target, record.UID)
	unrecorded := !found || !own.Left.IsZero()
	return d.leadsTo(target, record.UID) && (unrecorded || later(own.First, own.Returned).After(later(record.First, created)))
}

// FormerNames returns the other names that target's cluster has had since a time, and whose rules hold under target.
// taken reports whether the name target has led to another cluster too.
func (d *Directory) FormerNames(target string, since time.Time) (names []string, taken bool) {
	if d == nil {
		return nil, false
	}
	for _, name := range d.names() {
		left := d.lastKnown(name).Left
		if name != target && (left.IsZero() || left.After(since)) && d.Binds([]string{name}, since, target) {
			names = append(names, name)
		}
	}
	return names, len(d.records(target)) > 1
}

// mayBe reports whether target is a record's cluster. One that does not tell its UID may be any that no other name leads to.
func (d *Directory) mayBe(target string, record Record) bool {
	told, _ := d.Served.ClusterUID(target)
	return cmp.Or(told, d.lastKnown(target).UID) == record.UID ||
		told == "" && d.NameOf(record.UID) == ""
}

// SameCluster returns the other served names that lead to the same cluster as one does.
func (d *Directory) SameCluster(name string) []string {
	if d == nil {
		return nil
	}
	uid, _ := d.Served.ClusterUID(name)
	return slices.DeleteFunc(d.Served.ClusterNames(), func(other string) bool {
		return uid == "" || other == name || !d.leadsTo(other, uid)
	})
}
