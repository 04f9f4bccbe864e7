package fleet

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/utils/ptr"
)

// Watch follows the stored objects. The clusters of the configuration file come only with the initial events.
func (r resource) Watch(ctx context.Context, options *internalversion.ListOptions) (watch.Interface, error) {
	if err := r.service.writable(ctx, ""); err != nil {
		return nil, err
	}
	stored, err := r.service.Store.Watch(ctx, options)
	if err != nil {
		return nil, err
	}
	events := make(chan watch.Event)
	all := watch.NewProxyWatcher(events)
	send := func(event watch.Event) bool {
		select {
		case events <- event:
			return true
		case <-all.StopChan():
			return false
		}
	}
	go func() {
		defer close(events)
		defer stored.Stop()
		if ptr.Deref(options.SendInitialEvents, options.ResourceVersion == "" || options.ResourceVersion == "0") {
			for _, c := range r.service.configuredAmong(r.service.visible(ctx, options)) {
				send(watch.Event{Type: watch.Added, Object: &c})
			}
		}
		// It ends with the request's context too.
		for event := range stored.ResultChan() {
			if event.Type == watch.Added || event.Type == watch.Modified {
				event.Object = event.Object.DeepCopyObject()
				r.service.present(ctx, event.Object)
			}
			if !send(event) {
				return
			}
		}
	}()
	return all, nil
}
