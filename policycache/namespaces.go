package policycache

import (
	"context"
	"fmt"
	"iter"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
)

// Namespaces mirrors a cluster's namespaces, from which the project list is served.
// It has the Cache's bounds, and its objects must not be changed.
type Namespaces struct {
	// OnChange, if set before Run, is called with the name of each that has changed.
	OnChange func(name string)
	// OnRelabel is called before that, if a namespace stays and has other labels.
	OnRelabel func(name string)

	byName       syncMap[string, *corev1.Namespace]
	feed         feed
	maxStaleness time.Duration
}

// NewNamespaces returns an empty mirror, which Run fills.
func NewNamespaces(maxStaleness time.Duration) *Namespaces {
	return &Namespaces{maxStaleness: maxStaleness, feed: feed{resource: "namespaces", example: &corev1.Namespace{}}}
}

// Run mirrors the namespaces behind a client for the core group until the context ends.
func (n *Namespaces) Run(ctx context.Context, client rest.Interface) {
	n.feed.run(ctx, client, namespaceStore{n})
}

// Err returns nil while the mirror may be used, and otherwise why not, for the operator.
func (n *Namespaces) Err() error {
	err := n.feed.err(n.maxStaleness)
	if failure := n.feed.failure.Load(); err != nil && failure != nil {
		return *failure
	}
	return err
}

// Get returns a namespace, or nil.
func (n *Namespaces) Get(name string) *corev1.Namespace { return n.byName.load(name) }

// Names yields every namespace's name.
func (n *Namespaces) Names() iter.Seq[string] {
	return func(yield func(string) bool) {
		n.byName.each(func(name string, _ *corev1.Namespace) bool { return yield(name) })
	}
}

// namespaceStore is what client-go's reflector writes to.
type namespaceStore struct{ *Namespaces }

func (s namespaceStore) Add(object any) error    { return s.Update(object) }
func (s namespaceStore) Update(object any) error { return s.apply(object, true) }
func (s namespaceStore) Delete(object any) error { return s.apply(object, false) }
func (namespaceStore) Resync() error             { return nil }

func (s namespaceStore) Replace(objects []any, _ string) error {
	listed := make(map[string]bool, len(objects))
	for _, object := range objects {
		if namespace, ok := object.(*corev1.Namespace); ok {
			listed[namespace.Name] = true
			s.set(namespace.Name, namespace)
		}
	}
	for name := range s.Names() {
		if !listed[name] {
			s.set(name, nil)
		}
	}
	s.feed.confirm()
	return nil
}

func (s namespaceStore) apply(object any, exists bool) error {
	namespace, ok := object.(*corev1.Namespace)
	switch {
	case !ok:
		return fmt.Errorf("unexpected %T among namespaces", object)
	case exists:
		s.set(namespace.Name, namespace)
	default:
		s.set(namespace.Name, nil)
	}
	return nil
}

func (s namespaceStore) set(name string, namespace *corev1.Namespace) {
	old := s.Get(name)
	s.byName.store(name, namespace)
	if s.OnRelabel != nil && old != nil && (namespace == nil || !maps.Equal(old.Labels, namespace.Labels)) {
		s.OnRelabel(name)
	}
	if s.OnChange != nil {
		s.OnChange(name)
	}
}
