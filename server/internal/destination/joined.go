package destination

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/lazy"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster"
)

// joinedClusters is those of the Cluster objects. They come and go with the store, apart from any reload.
type joinedClusters struct {
	// routes has each cluster's call.Route by its name, and is read without a lock.
	routes sync.Map
	sorted lazy.Index[[]*cluster.Cluster]
	// changed holds a signal while Run has not seen the last change.
	changed chan struct{}
}

// route returns the zero Route for a name that no object has.
func (j *joinedClusters) route(name string) call.Route {
	found, _ := j.routes.Load(name)
	route, _ := found.(call.Route)
	return route
}

func (j *joinedClusters) all() []*cluster.Cluster {
	return j.sorted.Get(func() (all []*cluster.Cluster) {
		for _, found := range j.routes.Range {
			route, _ := found.(call.Route)
			all = append(all, clusterOf(route))
		}
		slices.SortFunc(all, func(a, b *cluster.Cluster) int { return strings.Compare(a.Config.Name, b.Config.Name) })
		return all
	})
}

func clusterOf(route call.Route) *cluster.Cluster {
	c, _ := route.Destination.(*cluster.Cluster)
	return c
}

func routeTo(c *cluster.Cluster) call.Route {
	return call.Route{Destination: c, Identities: c.Identities, Name: routes.Clusters + "/" + c.Config.Name}
}

// SetObject puts a Cluster object in force, or with nil removes it. It reports whether the name now has another destination, or none.
// It does not block, and must be called by one goroutine at a time.
func (r *Registry) SetObject(name string, object *v1.Cluster) (replaced bool) {
	if object != nil && object.DeletionTimestamp != nil {
		object = nil
	}
	old := clusterOf(r.joined.route(name))
	if old != nil && (object == nil || old.Object().UID != object.UID) {
		r.Tunnels.Remove(old.Object().UID)
	}
	var next *cluster.Cluster
	if object != nil {
		object.Name, object.Annotations, object.ManagedFields = name, nil, nil
		link := r.Tunnels.Admit(object.UID, object.Status.ConnectorKey)
		if old != nil && old.Update(object) {
			return false
		}
		next = cluster.NewJoined(object, link, r.Clusters)
	}
	r.joined.sorted.Change(func() {
		if next == nil {
			r.joined.routes.Delete(name)
		} else {
			r.joined.routes.Store(name, routeTo(next))
		}
	})
	select {
	case r.joined.changed <- struct{}{}:
	default:
	}
	return old != next
}

// Object returns the Cluster object of a name that is served by a connector, or nil.
func (r *Registry) Object(name string) *v1.Cluster {
	if c := r.Current().Cluster(name); c != nil {
		return c.Object()
	}
	return nil
}

// Joined returns the clusters of all Cluster objects, in the order of their names. The slice must not be changed.
func (r *Registry) Joined() []*cluster.Cluster { return r.joined.all() }

// RunJoined runs those clusters until the context ends. changed is called after each change of which there are.
func (r *Registry) RunJoined(ctx context.Context, changed func()) {
	tasks := NewTasks()
	defer tasks.Wait()
	for {
		var wanted []task
		for _, c := range r.Joined() {
			wanted = append(wanted, c)
		}
		tasks.start(ctx, wanted)
		tasks.stopAllBut(wanted)
		changed()
		// A thousand objects that come at once cost a few rounds.
		sleep.For(ctx, 50*time.Millisecond)
		select {
		case <-ctx.Done():
			return
		case <-r.joined.changed:
		}
	}
}

// CheckNames refuses a Set in which the configuration file would take a Cluster object's name from it.
func (r *Registry) CheckNames(s *Set) (faults error) {
	for _, entry := range s.Config.Clusters {
		if r.joined.route(entry.Name).Destination != nil {
			faults = errors.Join(faults, fmt.Errorf("%s.name: a Cluster object is called %q; choose another name, "+
				"or run `gatehouse cluster remove %[2]s` while the file does not have it", entry.Key, entry.Name))
		}
	}
	return faults
}
