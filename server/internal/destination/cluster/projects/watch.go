package projects

import (
	"context"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/gatehouse/gatehouse/server/internal/access"
)

// watcher sends the difference between what its client has and what it sees now. It
// has no queue, so a slow client only gets fewer, later, states.
type watcher struct {
	*view
	options *internalversion.ListOptions
	wake    chan struct{}
	events  chan watch.Event
	stop    context.CancelFunc
}

func (w *watcher) Stop()                          { w.stop() }
func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) notify() {
	select {
	case w.wake <- struct{}{}:
	default:
	}
}

func (p *Projects) namespaceChanged(name string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for w := range p.watchers {
		// One that the watcher no longer sees went with a change of policy, which wakes it too.
		if p.policy.InProject(w.call.CurrentCaller(), "watch", name) {
			w.notify()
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
	w := &watcher{view: v, options: options, wake: make(chan struct{}, 1), events: make(chan watch.Event)}
	// Before the first look, so that no change falls in between.
	v.projects.track(w, true)
	v.call.OnRecheck(func(*access.Verdict) error {
		w.notify()
		return nil
	})
	seen, version := v.visible(options)
	fresh := options.ResourceVersion == "" || options.ResourceVersion == "0"
	initial := options.SendInitialEvents == nil && fresh || options.SendInitialEvents != nil && *options.SendInitialEvents
	if !initial && !fresh && options.ResourceVersion != version {
		v.projects.track(w, false)
		return nil, expired()
	}
	ctx, w.stop = context.WithCancel(ctx)
	go func() {
		defer close(w.events)
		defer v.projects.track(w, false)
		had := seen
		if initial {
			had = nil
		}
		for w.send(ctx, had, seen, version, initial) {
			select {
			case <-ctx.Done():
				return
			case <-w.wake:
			}
			had, initial = seen, false
			seen, version = v.visible(options)
		}
	}()
	return w, nil
}

func (w *watcher) send(ctx context.Context, had, has []*corev1.Namespace, version string, initial bool) bool {
	gone := make(map[string]*corev1.Namespace, len(had))
	for _, n := range had {
		gone[n.Name] = n
	}
	var events []watch.Event
	note := func(kind watch.EventType, n *corev1.Namespace) {
		events = append(events, watch.Event{Type: kind, Object: n.DeepCopy()})
	}
	for _, n := range has {
		switch old := gone[n.Name]; {
		case old == nil:
			note(watch.Added, n)
		case old.UID != n.UID:
			note(watch.Deleted, old)
			note(watch.Added, n)
		case old.ResourceVersion != n.ResourceVersion:
			note(watch.Modified, n)
		}
		delete(gone, n.Name)
	}
	for _, n := range gone {
		note(watch.Deleted, n) // As the client last saw it, which tells it nothing new.
	}
	// Without a bookmark a client resumes from an object's own version, and gets 410.
	if w.options.AllowWatchBookmarks && (initial || len(events) > 0) {
		mark := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{ResourceVersion: version}}
		if initial {
			mark.Annotations = map[string]string{metav1.InitialEventsAnnotationKey: "true"}
		}
		note(watch.Bookmark, mark)
	}
	for _, event := range events {
		select {
		case w.events <- event:
		case <-ctx.Done():
			return false
		}
	}
	return true
}
