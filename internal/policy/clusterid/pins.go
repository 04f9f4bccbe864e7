package clusterid

import (
	"cmp"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/types"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// Pin is the one cluster that a token or a grant was made for.
type Pin struct {
	Name string
	// UID is empty if the cluster did not tell it, and in format 1 may be. The pin is then for the cluster
	// that had the name at the time Made.
	UID  types.UID
	Made time.Time
}

// UIDForPin returns the UID to store with a new token or grant. It is empty for a name that has never told one.
func (d *Directory) UIDForPin(name string) (types.UID, error) {
	if d == nil {
		return "", nil
	}
	uid, _ := d.Served.ClusterUID(name)
	if uid == "" && len(d.records(name)) > 0 {
		return "", apierrors.NewServiceUnavailable(fmt.Sprintf(
			"the gateway cannot tell which cluster %q is now, since it has not read that cluster's UID; `gatehouse doctor` says why", name))
	}
	return uid, nil
}

// Opens reports whether a pin counts under the name target: under its own name while that leads to its
// cluster, and after a rename under whatever does.
func (d *Directory) Opens(pin Pin, target string) bool {
	uid := d.Resolve(pin)
	if uid == "" {
		return target == pin.Name
	}
	told, _ := d.Served.ClusterUID(target)
	return told == uid && (target == pin.Name || !d.leadsTo(pin.Name, uid))
}

// Replaced reports whether a pin's name is known to lead to another cluster now.
func (d *Directory) Replaced(pin Pin) bool {
	uid := d.Resolve(pin)
	if uid == "" {
		return false
	}
	told, _ := d.Served.ClusterUID(pin.Name)
	return told != "" && told != uid
}

// CurrentName returns a name under which a pin counts, and otherwise its own with false.
func (d *Directory) CurrentName(pin Pin) (name string, counts bool) {
	if d.Opens(pin, pin.Name) {
		return pin.Name, true
	}
	for _, name := range d.Served.ClusterNames() {
		if d.Opens(pin, name) {
			return name, true
		}
	}
	return pin.Name, false
}

// Resolve returns the UID of a pin's cluster, or none if the pin must go by its name.
func (d *Directory) Resolve(pin Pin) types.UID {
	if d == nil {
		return ""
	}
	if pin.UID != "" {
		return pin.UID
	}
	// The newest that is older than the pin, or else the oldest.
	var newestBefore, oldest Record
	for _, r := range d.records(pin.Name) {
		if r.First.Before(pin.Made) && r.First.After(newestBefore.First) {
			newestBefore = r
		}
		if oldest.UID == "" || r.First.Before(oldest.First) {
			oldest = r
		}
	}
	return cmp.Or(newestBefore.UID, oldest.UID)
}

// OfGrant returns a grant's pin.
func OfGrant(g *v1.Grant) Pin {
	return Pin{g.Spec.Cluster, g.Status.ClusterUID, g.CreationTimestamp.Time}
}
