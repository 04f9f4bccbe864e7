package etcd

import (
	"context"
	"errors"
	"strconv"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/apiserver/pkg/storage"

	"github.com/gatehouse/gatehouse/internal/budget"
)

// watcherMemory is what a watcher takes beyond any other request: a goroutine, and the deep stack of its handler.
const watcherMemory = 16 << 10

// Watch serves a caller from the feed. Only the gateway's own parts get a watch on etcd, since each of those can
// hold all of etcd's history. A caller who resumes from further back than the feed must list again.
func (s timeoutStorage) Watch(ctx context.Context, key string, opts storage.ListOptions) (watch.Interface, error) {
	from, err := s.Versioner().ParseResourceVersion(opts.ResourceVersion)
	if err != nil {
		return nil, err
	}
	sendsInitial := opts.SendInitialEvents == nil && from == 0 || opts.SendInitialEvents != nil && *opts.SendInitialEvents
	w := &watcher{feed: &s.client.Feed, predicate: opts.Predicate, after: int64(from)} //nolint:gosec // Too large ones are refused below.
	if from > 0 || !sendsInitial {
		if w.after, err = s.checkRevision(ctx, w.after, from > 0); err != nil {
			return nil, err
		}
	}
	if _, _, counted := budget.Spender(ctx); !counted {
		return s.Interface.Watch(ctx, key, opts)
	}
	if err := budget.TakeOverhead(ctx, watcherMemory); err != nil {
		return nil, err
	}
	w.forgetInitial = budget.Scope(ctx)
	if sendsInitial {
		if w.initial, w.after, err = s.initialEvents(ctx, key, opts); err != nil {
			return nil, err
		}
	}
	name := s.client.Prefix + strings.TrimPrefix(key, "/")
	if opts.Recursive {
		name = strings.TrimSuffix(name, "/") + "/"
	}
	w.topic = w.feed.join(name, w.after)
	if w.topic == nil {
		return nil, apierrors.NewResourceExpired("the resource version is older than the changes that the gateway keeps; list again")
	}
	w.events = make(chan watch.Event)
	ctx, w.stop = context.WithCancel(ctx)
	go w.run(ctx)
	return w, nil
}

// checkRevision returns the revision that was given, or else the store's. It refuses one from before a restore, or
// another store's: etcd would go on from that number as if nothing had happened.
func (s timeoutStorage) checkRevision(ctx context.Context, revision int64, given bool) (int64, error) {
	err := withTimeout(ctx, CallTimeout, func(ctx context.Context) error {
		reply, err := s.client.Get(ctx, s.client.FormatKey())
		switch {
		case err != nil:
		case !given:
			revision = reply.Header.GetRevision()
		case revision < 0 || revision > reply.Header.GetRevision() || len(reply.Kvs) > 0 && revision < reply.Kvs[0].ModRevision:
			return apierrors.NewResourceExpired("the resource version is from before the gateway's store was made or restored; list again")
		}
		return err
	})
	return revision, err
}

// initialEvents adds each object that exists, and returns the revision at which that was so.
func (s timeoutStorage) initialEvents(ctx context.Context, key string, opts storage.ListOptions) (events []watch.Event, _ int64, _ error) {
	list, whole := s.resource.NewList(), opts.Predicate
	whole.Limit, whole.Continue = 0, ""
	if err := s.GetList(ctx, key, storage.ListOptions{Predicate: whole, Recursive: opts.Recursive}, list); err != nil {
		return nil, 0, err
	}
	version, err := meta.NewAccessor().ResourceVersion(list)
	revision, parseErr := strconv.ParseInt(version, 10, 64)
	err = errors.Join(err, parseErr, meta.EachListItem(list, func(item runtime.Object) error {
		events = append(events, watch.Event{Type: watch.Added, Object: item})
		return nil
	}))
	if opts.SendInitialEvents != nil && opts.Predicate.AllowWatchBookmarks {
		end := s.resource.New()
		err = errors.Join(err, meta.NewAccessor().SetResourceVersion(end, version), storage.AnnotateInitialEventsEndBookmark(end))
		events = append(events, watch.Event{Type: watch.Bookmark, Object: end})
	}
	return events, revision, err
}

// watcher follows one topic of the feed. If it falls behind it ends, and its client resumes from its last event.
type watcher struct {
	feed      *Feed
	topic     *topic
	predicate storage.SelectionPredicate
	// after is the revision up to which all has been sent, once initial has.
	after         int64
	initial       []watch.Event
	forgetInitial func()

	events chan watch.Event
	stop   context.CancelFunc
}

func (w *watcher) Stop()                          { w.stop() }
func (w *watcher) ResultChan() <-chan watch.Event { return w.events }

func (w *watcher) run(ctx context.Context) {
	defer close(w.events)
	defer w.feed.leave(w.topic)
	for _, event := range w.initial {
		w.send(ctx, event)
	}
	w.initial = nil
	w.forgetInitial()
	for ctx.Err() == nil {
		changes, changed := w.feed.next(w.topic, w.after)
		if changes == nil && changed == nil {
			return
		}
		for _, c := range changes {
			event, err := w.eventFor(c)
			if err != nil {
				w.send(ctx, watch.Event{Type: watch.Error, Object: &apierrors.NewResourceExpired(err.Error()).ErrStatus})
				return
			} else if event.Object != nil {
				w.send(ctx, event)
			}
			w.after = c.revision
		}
		if changed != nil {
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	}
}

func (w *watcher) send(ctx context.Context, event watch.Event) {
	select {
	case w.events <- event:
	case <-ctx.Done():
	}
}

// eventFor returns no object for a change that the watcher's selectors hide. Encoding changes an object, so it gets a copy.
func (w *watcher) eventFor(c *change) (watch.Event, error) {
	o, err := c.objects()
	selects := func(object runtime.Object) bool {
		if object == nil {
			return false
		}
		matches, err := w.predicate.Matches(object)
		return err == nil && matches
	}
	switch now, before := selects(o.now), selects(o.before); {
	case err != nil:
	case now && before:
		return watch.Event{Type: watch.Modified, Object: o.now.DeepCopyObject()}, nil
	case now:
		return watch.Event{Type: watch.Added, Object: o.now.DeepCopyObject()}, nil
	case before:
		return watch.Event{Type: watch.Deleted, Object: o.before.DeepCopyObject()}, nil
	}
	return watch.Event{}, err
}

// decodeEvent gives both objects the event's revision, from which a client resumes.
func decodeEvent(codec runtime.Codec, event *clientv3.Event) (o objects, err error) {
	decode := func(value []byte) (runtime.Object, error) {
		object, err := runtime.Decode(codec, value)
		if err != nil {
			return nil, errors.New("a stored object cannot be read, or etcd has dropped its previous state; list again")
		}
		return object, storage.APIObjectVersioner{}.UpdateObject(object, uint64(event.Kv.ModRevision)) //nolint:gosec // It is positive.
	}
	if event.Type == clientv3.EventTypePut {
		o.now, err = decode(event.Kv.Value)
	}
	if err == nil && !event.IsCreate() {
		o.before, err = decode(event.PrevKv.GetValue())
	}
	return o, err
}
