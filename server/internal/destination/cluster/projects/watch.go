package projects

import (
	"context"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

const (
	// perWatched is the memory that a watcher takes for each namespace that it sees.
	perWatched = 96
	// maxChanged is how many changed names a watcher remembers. Past that it looks at all again.
	maxChanged = 64
)

// watcher sends the difference between what its client has and what it sees now. It
// has no queue, so a slow client only gets fewer, later, states.
type watcher struct {
	*view
	options *internalversion.ListOptions
	wake    chan struct{}
	events  chan watch.Event
	stop    context.CancelFunc

	// changed is the namespaces to look at again, unless all must be. The mutex of Projects guards both.
	changed    []string
	allChanged bool
	// sent is what the client has, and counted for how many of those there is memory.
	sent    map[string]*corev1.Namespace
	version version
	counted int
}

func (w *watcher) Stop()                          { w.stop() }
func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

// notify takes an empty name for all. The mutex of Projects must be held.
func (w *watcher) notify(name string) {
	if name == "" || len(w.changed) == maxChanged {
		w.allChanged = true
	} else {
		w.changed = append(w.changed, name)
	}
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

// NamespaceChanged tells the watchers who see a namespace.
func (p *Projects) NamespaceChanged(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.watchers {
		// One that the watcher no longer sees went with a change of policy, which wakes it too.
		if p.policy.InProject(w.call.CurrentCaller(), "watch", name) {
			w.notify(name)
		}
	}
}

func (p *Projects) track(w *watcher, open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.watchers[w] = struct{}{}
	if !open {
		delete(p.watchers, w)
	}
}

func (v *view) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	w := &watcher{
		view: v, options: options, wake: make(chan struct{}, 1), events: make(chan watch.Event), sent: map[string]*corev1.Namespace{},
	}
	// Before the first look, so that no change falls in between.
	v.projects.track(w, true)
	v.call.OnRecheck(func(*access.Verdict) error {
		v.projects.mu.Lock()
		defer v.projects.mu.Unlock()
		w.notify("")
		return nil
	})
	events, err := w.compareAll(ctx)
	fresh := options.ResourceVersion == "" || options.ResourceVersion == "0"
	initial := options.SendInitialEvents == nil && fresh || options.SendInitialEvents != nil && *options.SendInitialEvents
	if err == nil && !initial && !fresh && options.ResourceVersion != w.version.String() {
		err = expired()
	}
	if err != nil {
		v.projects.track(w, false)
		return nil, err
	}
	if !initial {
		events = nil
	}
	ctx, w.stop = context.WithCancel(ctx)
	go w.run(ctx, events, initial)
	return w, nil
}

func (w *watcher) run(ctx context.Context, events []watch.Event, initial bool) {
	defer close(w.events)
	defer w.projects.track(w, false)
	for w.send(ctx, events, initial) {
		select {
		case <-ctx.Done():
			return
		case <-w.wake:
		}
		var err error
		initial = false
		if events, err = w.compareChanged(ctx); err != nil {
			w.call.End(err)
			return
		}
	}
}

// compareChanged takes time by what has changed, unless that is the policy.
func (w *watcher) compareChanged(ctx context.Context) (events []watch.Event, _ error) {
	w.projects.mu.Lock()
	changed, all := w.changed, w.allChanged
	w.changed, w.allChanged = nil, false
	w.projects.mu.Unlock()
	if all {
		return w.compareAll(ctx)
	}
	for _, name := range changed {
		var now *corev1.Namespace
		if w.projects.policy.InProject(w.call.CurrentCaller(), w.call.Info.Verb, name) {
			now = w.selected(name, w.options)
		}
		events = w.compare(events, name, now)
	}
	return events, w.countMemory(ctx)
}

func (w *watcher) compareAll(ctx context.Context) (events []watch.Event, _ error) {
	done, err := budget.Turn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	gone := sets.New(slices.Collect(maps.Keys(w.sent))...)
	for _, now := range w.visible(w.options) {
		events = w.compare(events, now.Name, now)
		gone.Delete(now.Name)
	}
	for name := range gone {
		events = w.compare(events, name, nil)
	}
	return events, w.countMemory(ctx)
}

// compare adds the events that bring the client to a namespace's state, which is nil if the client may not see it.
func (w *watcher) compare(events []watch.Event, name string, now *corev1.Namespace) []watch.Event {
	old := w.sent[name]
	switch {
	case old == now:
		return events
	case old == nil:
		events = append(events, watch.Event{Type: watch.Added, Object: now})
	case now == nil:
		events = append(events, watch.Event{Type: watch.Deleted, Object: old}) // As the client last saw it, which tells it nothing new.
	case old.UID != now.UID:
		events = append(events, watch.Event{Type: watch.Deleted, Object: old}, watch.Event{Type: watch.Added, Object: now})
	case old.ResourceVersion != now.ResourceVersion:
		events = append(events, watch.Event{Type: watch.Modified, Object: now})
	}
	w.version += versionOf(now) - versionOf(old)
	w.sent[name] = now
	if now == nil {
		delete(w.sent, name)
	}
	return events
}

func (w *watcher) countMemory(ctx context.Context) error {
	more := len(w.sent) - w.counted
	if more <= 0 {
		return nil
	}
	w.counted += more
	return budget.Take(ctx, more*perWatched)
}

func (w *watcher) send(ctx context.Context, events []watch.Event, initial bool) bool {
	// Without a bookmark a client resumes from an object's own version, and gets 410.
	if w.options.AllowWatchBookmarks && (initial || len(events) > 0) {
		mark := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{ResourceVersion: w.version.String()}}
		if initial {
			mark.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		}
		events = append(events, watch.Event{Type: watch.Bookmark, Object: mark})
	}
	for _, event := range events {
		// Encoding changes an object, and these are the mirror's.
		event.Object = event.Object.DeepCopyObject()
		select {
		case w.events <- event:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
