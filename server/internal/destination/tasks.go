package destination

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
)

// task is something of a destination's that runs for as long as that is in force.
type task interface{ Run(context.Context) }

func (s *Set) tasks() []task {
	tasks := []task{s.DefaultCluster}
	for _, c := range s.Clusters {
		tasks = append(tasks, c)
	}
	for _, service := range s.Services {
		if t, ok := service.(task); ok {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// Tasks runs the destinations' mirrors, renewals and file watches. It is for one goroutine.
type Tasks struct {
	stops map[task]context.CancelFunc
	sync.WaitGroup
}

// NewTasks runs nothing yet.
func NewTasks() *Tasks { return &Tasks{stops: map[task]context.CancelFunc{}} }

// Start runs those tasks of a Set that are not running yet.
func (r *Tasks) Start(ctx context.Context, s *Set) { r.start(ctx, s.tasks()) }

func (r *Tasks) start(ctx context.Context, wanted []task) {
	for _, t := range wanted {
		if r.stops[t] == nil {
			ctx, stop := context.WithCancel(ctx) //nolint:gosec // StopAllBut calls it.
			r.stops[t] = stop
			r.Go(func() { t.Run(ctx) })
		}
	}
}

// StopAllBut stops the tasks that a Set does not have.
func (r *Tasks) StopAllBut(s *Set) { r.stopAllBut(s.tasks()) }

func (r *Tasks) stopAllBut(wanted []task) {
	kept := sets.New(wanted...)
	for t, stop := range r.stops {
		if !kept.Has(t) {
			stop()
			delete(r.stops, t)
		}
	}
}

// AwaitReplacements spares the callers of a changed cluster a moment of 503.
func (s *Set) AwaitReplacements(ctx context.Context, old *Set) {
	for _, c := range s.Clusters {
		if was := old.Cluster(c.Config.Name); was != nil && was != c {
			select {
			case <-ctx.Done():
			case <-c.Tried():
			}
		}
	}
	if s.DefaultCluster != old.DefaultCluster {
		s.DefaultCluster.WaitForFirstTry(ctx, 10*time.Second)
	}
}
