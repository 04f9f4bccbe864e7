// Package clusterid knows a cluster by the UID of its namespace kube-system, whatever it is called.
//
// It trusts each cluster to tell its UID, and the store to remember which names have led to which.
// What takes access away follows a cluster through any change of names, and in doubt binds. What
// gives access stays with the one cluster that it was made for, and in doubt does not count.
// A nil Directory goes by names alone.
package clusterid

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Record says that a name has led to a cluster. Its JSON is a stored format.
type Record struct {
	Name string    `json:"name"`
	UID  types.UID `json:"uid"`
	// First is when the configuration was read in which the name first led there. It is the same
	// for names that were configured together.
	First time.Time `json:"first"`
	// Latest is when the name last turned to this cluster, from another or from none.
	Latest time.Time `json:"latest"`
	// Left is when a configuration without the name was read, and zero once the name is back.
	Left time.Time `json:"left,omitzero"`
	// Returned is when the configuration was read in which the name last came back to this cluster.
	Returned time.Time `json:"returned,omitzero"`
}

// Served is the clusters that are in force.
type Served interface {
	ClusterNames() []string
	// ClusterUID returns no UID for a cluster that has not told it since the gateway started.
	ClusterUID(name string) (uid types.UID, served bool)
}

// Directory is every Record, read without a lock.
type Directory struct {
	Served Served
	// Object, if set, returns the Cluster object of a name, or nil.
	Object func(name string) *v1.Cluster

	writing sync.Mutex
	// byName has each name's []Record, ordered by Latest.
	byName sync.Map
}

// Set adds a record, or replaces the one for the same name and UID.
func (d *Directory) Set(record Record) {
	d.writing.Lock()
	defer d.writing.Unlock()
	next := slices.DeleteFunc(slices.Clone(d.records(record.Name)), func(r Record) bool { return r.UID == record.UID })
	next = append(next, record)
	slices.SortFunc(next, func(a, b Record) int { return cmp.Or(a.Latest.Compare(b.Latest), cmp.Compare(a.UID, b.UID)) })
	d.byName.Store(record.Name, next)
}

func (d *Directory) objectOf(name string) *v1.Cluster {
	if d == nil || d.Object == nil {
		return nil
	}
	return d.Object(name)
}

// NameOf returns a served name that leads to a cluster, or "".
func (d *Directory) NameOf(uid types.UID) string {
	for _, name := range d.Served.ClusterNames() {
		if d.leadsTo(name, uid) {
			return name
		}
	}
	return ""
}

// Unrecorded returns the records that the served clusters call for, and that the directory lacks.
// configured is when their configuration was read.
func (d *Directory) Unrecorded(configured time.Time) (missing []Record) {
	for _, name := range d.Served.ClusterNames() {
		if object := d.objectOf(name); object != nil && object.Spec.TTL != nil {
			continue // A short-lived cluster leaves nothing behind.
		}
		uid, _ := d.Served.ClusterUID(name)
		record, found := d.find(name, uid)
		// Replicas that start together agree on the earliest of their times.
		earlier := !found || configured.Before(record.First)
		turned := d.lastKnown(name).UID != uid
		// A replica with an older configuration does not undo a removal.
		returned := found && (turned || !record.Left.IsZero() && configured.After(record.Left))
		if uid == "" || !earlier && !turned && !returned {
			continue
		}
		if returned {
			record.Left, record.Returned = time.Time{}, configured
		}
		record.Name, record.UID = name, uid
		if earlier {
			record.First = configured
		}
		if turned {
			// After the one before it, even if that came from a replica whose clock is ahead.
			record.Latest = later(time.Now(), d.lastKnown(name).Latest.Add(time.Nanosecond))
		}
		missing = append(missing, record)
	}
	for _, name := range d.names() {
		record := d.lastKnown(name)
		_, served := d.Served.ClusterUID(name)
		if !served && record.Left.IsZero() && configured.After(later(record.First, record.Returned)) {
			record.Left = configured
			missing = append(missing, record)
		}
	}
	return missing
}

// names returns every name that has led to a cluster.
func (d *Directory) names() (names []string) {
	for key := range d.byName.Range {
		name, _ := key.(string)
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}

func (d *Directory) records(name string) []Record {
	found, _ := d.byName.Load(name)
	records, _ := found.([]Record)
	return records
}

func (d *Directory) find(name string, uid types.UID) (Record, bool) {
	for _, record := range d.records(name) {
		if record.UID == uid {
			return record, true
		}
	}
	return Record{}, false
}

func (d *Directory) lastKnown(name string) Record {
	if records := d.records(name); len(records) > 0 {
		return records[len(records)-1]
	}
	return Record{}
}

// leadsTo reports whether a name is served and leads to a cluster. One that is out of reach is taken to be unchanged.
func (d *Directory) leadsTo(name string, uid types.UID) bool {
	told, served := d.Served.ClusterUID(name)
	return served && cmp.Or(told, d.lastKnown(name).UID) == uid
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}
