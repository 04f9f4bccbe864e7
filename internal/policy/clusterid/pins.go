package clusterid

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Pin is the one cluster that a token or a grant was made for.
type Pin struct {
	Name string
	// UID is untold if the cluster had not told it, and empty if the first release made the pin. It is then
	// for the cluster that had the name at the time Made.
	UID  types.UID
	Made time.Time
}

// A pin has one of these where its cluster's UID could not be read. They are stored, so none may change.
const (
	// untold is for a name whose cluster has never told its UID.
	untold types.UID = "unknown"
	// lost matches no cluster. An untold pin resolves to it if the configuration was read again before the first
	// UID was known, since the name may lead to another cluster by then.
	lost types.UID = "lost"
	// assumed goes before the last UID of a name whose cluster was out of reach. The name may have led elsewhere
	// by then, so the pin follows no rename.
	assumed = "assumed:"
	// ofObject goes before the UID of a Cluster object, in place of its cluster's. So a cluster that is removed
	// and added anew is another, and none of the configuration file can take its place.
	ofObject = "object:"
)

func (p Pin) isOfObject() bool { return strings.HasPrefix(string(p.UID), ofObject) }

// UIDForPin returns the UID to store with a new token or grant.
func (d *Directory) UIDForPin(name string) types.UID {
	if d == nil {
		return ""
	}
	if object := d.objectOf(name); object != nil {
		return ofObject + object.UID
	}
	told, _ := d.Served.ClusterUID(name)
	if last := d.lastKnown(name).UID; told == "" && last != "" {
		return assumed + last
	}
	return cmp.Or(told, untold)
}

// Opens reports whether a pin counts under the name target: under its own name while that leads to its
// cluster, and after a rename under whatever does.
func (d *Directory) Opens(pin Pin, target string) bool {
	if object := d.objectOf(target); object != nil || pin.isOfObject() {
		return object != nil && pin.UID == ofObject+object.UID
	}
	uid := d.Resolve(pin)
	if uid == "" {
		return target == pin.Name
	}
	told, _ := d.Served.ClusterUID(target)
	switch uid {
	case untold:
		return target == pin.Name && told == ""
	case assumed + told:
		return target == pin.Name
	}
	return told == uid && (target == pin.Name || !d.leadsTo(pin.Name, uid))
}

// Replaced reports whether a pin's name is known to lead to another cluster now, or its Cluster object is gone.
func (d *Directory) Replaced(pin Pin) bool {
	if pin.isOfObject() {
		return !d.Opens(pin, pin.Name)
	}
	uid := d.Resolve(pin)
	if uid == "" || uid == untold {
		return false
	}
	told, _ := d.Served.ClusterUID(pin.Name)
	return told != "" && told != uid && assumed+told != uid
}

// CurrentName returns a name under which a pin counts, and otherwise its own with false.
func (d *Directory) CurrentName(pin Pin) (name string, counts bool) {
	if d.Opens(pin, pin.Name) {
		return pin.Name, true
	} else if pin.isOfObject() {
		return pin.Name, false
	}
	for _, name := range d.Served.ClusterNames() {
		if d.Opens(pin, name) {
			return name, true
		}
	}
	return pin.Name, false
}

// Resolve returns the UID of a pin's cluster, or what stands for one. It is empty if the pin must go by its name.
func (d *Directory) Resolve(pin Pin) types.UID {
	if d == nil {
		return ""
	}
	records := d.records(pin.Name)
	if pin.UID != "" && pin.UID != untold || len(records) == 0 {
		return pin.UID
	}
	oldest := slices.MinFunc(records, func(a, b Record) int { return a.First.Compare(b.First) })
	if pin.UID == untold {
		// The name's first cluster, if that was configured already. A time of creation is cut to whole seconds.
		if oldest.First.Truncate(time.Second).After(pin.Made) {
			return lost
		}
		return oldest.UID
	}
	// The newest that is older than the pin, or else the oldest.
	var newestBefore Record
	for _, r := range records {
		if r.First.Before(pin.Made) && r.First.After(newestBefore.First) {
			newestBefore = r
		}
	}
	return cmp.Or(newestBefore.UID, oldest.UID)
}

// OfGrant returns a grant's pin.
func OfGrant(g *v1.Grant) Pin {
	return Pin{g.Spec.Cluster, g.Status.ClusterUID, g.CreationTimestamp.Time}
}
