package lifecycle

import (
	"context"
	"errors"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// ReaperComponent is what the reaper may do on the own API. It updates only to tie an
// object, or to take off its finalizers.
func ReaperComponent() component.Component {
	return component.Component{
		Name:  "namespace-reaper",
		Rules: []rbacv1.PolicyRule{component.Rule("list update delete", rbacv1.GroupName, "roles rolebindings")},
	}
}

// Run follows the namespaces until the context ends.
func (d *DefaultCluster) Run(ctx context.Context) {
	if d.core == nil {
		return
	}
	d.mirror.OnChange = func(namespace string) {
		d.onChange(namespace)
		d.wake()
	}
	d.mirror.Run(ctx, d.core.RESTClient())
}

func (l *Lifecycle) wake() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

// Reap tidies after each change until the context ends. One replica is enough.
func (l *Lifecycle) Reap(ctx context.Context) {
	for pause := time.Second; ; {
		select {
		case <-ctx.Done():
			return
		case <-l.changed:
		case <-time.After(pause):
		}
		began, defaultCluster := time.Now(), l.current.Load()
		pause = 2 * time.Second
		if defaultCluster.mirror.Err() != nil {
			continue
		}
		if err := defaultCluster.reap(ctx, metav1.NamespaceAll); err == nil {
			pause = time.Minute
		} else if ctx.Err() == nil {
			l.failures.Do(func() {
				l.log.Warn("could not delete the objects of namespaces that are gone; they count for nothing", "error", err)
			})
		}
		// What is left over counts for nothing, so there is no hurry.
		sleep.For(ctx, min(10*time.Since(began), 10*time.Second))
	}
}

// reap deletes what is left from namespaces that are gone, and gives a namespaceRef to what has none.
// The cluster is asked after the objects have been read, so its word is the later one.
func (d *DefaultCluster) reap(ctx context.Context, namespace string) error {
	var errs []error
	for _, resource := range []string{"rolebindings", "roles"} {
		list, err := d.own().RESTClient().Get().Namespace(namespace).Resource(resource).Do(ctx).Get()
		if err != nil {
			return err
		}
		states := map[string]state{}
		err = meta.EachListItem(list, func(item runtime.Object) error {
			object, err := meta.Accessor(item)
			if err != nil || !d.needsLookUp(object, namespace != metav1.NamespaceAll) {
				return err
			}
			now, known := states[object.GetNamespace()]
			if !known {
				if now, err = d.lookUp(ctx, object.GetNamespace()); err != nil {
					return err
				}
				states[object.GetNamespace()] = now
			}
			// Whoever changed it has had it judged by the hook, or it comes up again.
			if err := d.reconcileObject(ctx, resource, item, object, now); !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				errs = append(errs, err)
			}
			return nil
		})
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

// needsLookUp spares the cluster a question about every object in every pass.
func (d *DefaultCluster) needsLookUp(object metav1.Object, distrustMirror bool) bool {
	t := namespaceRefOf(object)
	if t.namespaceUID == "" {
		return d.mirror.Get(object.GetNamespace()) != nil
	}
	return distrustMirror || !d.hasNamespace(object.GetNamespace(), t.namespaceUID)
}

// reconcileObject gives an object its first namespaceRef, or deletes it if its namespace is gone.
func (d *DefaultCluster) reconcileObject(ctx context.Context, resource string, item runtime.Object, object metav1.Object, now state) error {
	client, namespace, name := d.own().RESTClient(), object.GetNamespace(), object.GetName()
	update := func() error {
		return client.Put().Namespace(namespace).Resource(resource).Name(name).Body(item).Do(ctx).Into(item)
	}
	if namespaceRefOf(object).namespaceUID == "" && now.namespaceUID != "" {
		now.writeTo(object)
		return update()
	}
	if !now.isGone(namespaceRefOf(object)) {
		return nil
	}
	if len(object.GetFinalizers()) > 0 {
		object.SetFinalizers(nil)
		if err := update(); err != nil {
			return err
		}
	}
	d.log.Info("deleting an object of a namespace that is gone", "resource", resource, "namespace", namespace, "name", name)
	return client.Delete().Namespace(namespace).Resource(resource).Name(name).
		Body(metav1.NewRVDeletionPrecondition(object.GetResourceVersion())).Do(ctx).Error()
}
