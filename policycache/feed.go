package policycache

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"

	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// ErrNotSynced and ErrStale are the two reasons for which Err fails.
var (
	ErrNotSynced = errors.New("the RBAC policy has not been read yet")
	ErrStale     = errors.New("the RBAC policy is out of date")
)

const (
	// minWatchDuration is how long a watch must last to count as working: client-go
	// reports some failures as a watch that ends at once.
	minWatchDuration = time.Second
	// listTimeout bounds one page, so that a server that hangs is asked again.
	listTimeout = time.Minute
	// limitedPageSize lets whoever limits a mirror limit each reply too.
	limitedPageSize = 100
	// tooMuchPause follows a kind that has passed its limit at once, so that it takes little CPU either.
	tooMuchPause = 30 * time.Second
)

// feed is the state of one kind's list and watch.
type feed struct {
	resource   string
	example    runtime.Object
	namespaced bool
	bindings   bool
	// maxBytes is zero for no limit.
	maxBytes int
	// crowded is the last namespace to have passed its share of that.
	crowded atomic.Pointer[string]

	// confirmed is the last moment at which the kind was known to be current.
	confirmed atomic.Pointer[time.Time]
	// watching is set while a watch is open that has lasted for minWatchDuration.
	watching atomic.Bool
	failure  atomic.Pointer[error]
}

func (c *Cache) initFeeds() {
	c.feeds = [4]feed{
		{resource: "clusterroles", example: &rbacv1.ClusterRole{}},
		{resource: "roles", example: &rbacv1.Role{}, namespaced: true},
		{resource: "clusterrolebindings", example: &rbacv1.ClusterRoleBinding{}, bindings: true},
		{resource: "rolebindings", example: &rbacv1.RoleBinding{}, namespaced: true, bindings: true},
	}
}

func (f *feed) confirm() { f.confirmed.Store(new(time.Now())) }

// Err returns nil while the cache may decide requests.
func (c *Cache) Err() error {
	var stale error
	for i := range c.feeds {
		if err := c.feeds[i].err(c.maxStaleness); errors.Is(err, ErrNotSynced) {
			return err
		} else if err != nil {
			stale = err
		}
	}
	return stale
}

func (f *feed) err(maxStaleness time.Duration) error {
	if f.watching.Load() {
		return nil
	}
	switch confirmed := f.confirmed.Load(); {
	case confirmed == nil:
		return ErrNotSynced
	case time.Since(*confirmed) > maxStaleness+minWatchDuration:
		return ErrStale
	}
	return nil
}

// HasBeenRead reports whether every kind has been listed, however long ago.
func (c *Cache) HasBeenRead() bool { return !errors.Is(c.Err(), ErrNotSynced) }

// Age is how long ago every kind was last known to be current: zero while all are watched.
func (c *Cache) Age() (age time.Duration) {
	for i := range c.feeds {
		if confirmed := c.feeds[i].confirmed.Load(); confirmed != nil && !c.feeds[i].watching.Load() {
			age = max(age, time.Since(*confirmed))
		}
	}
	return age
}

// LastFailure returns why a list or watch is failing, or nil. It may name
// addresses and accounts, so it is for the operator.
func (c *Cache) LastFailure() error {
	for i := range c.feeds {
		if err := c.feeds[i].failure.Load(); err != nil {
			return *err
		}
	}
	return nil
}

// Component is what the client that is given to Run must be allowed.
func Component() component.Component {
	return component.Component{Name: "policy-cache", Rules: []rbacv1.PolicyRule{
		component.Rule("list watch", rbacv1.GroupName, "roles rolebindings clusterroles clusterrolebindings"),
	}}
}

// Run mirrors the policy behind a client for rbac.authorization.k8s.io/v1 until
// the context ends. It outlasts any outage.
func (c *Cache) Run(ctx context.Context, client rest.Interface) {
	var running sync.WaitGroup
	for i := range c.feeds {
		f := &c.feeds[i]
		running.Go(func() { f.run(ctx, client, feedStore{c, f}) })
	}
	running.Wait()
}

func (f *feed) run(ctx context.Context, client rest.Interface, store cache.ReflectorStore) {
	api := cache.NewListWatchFromClient(client, f.resource, metav1.NamespaceAll, fields.Everything())
	f.failure.Store(nil)
	// The reflector's own loop backs off to a minute, during which every request to a
	// cluster that is back would still be refused.
	wait.JitterUntilWithContext(ctx, func(ctx context.Context) {
		round, end := context.WithCancelCause(ctx)
		defer end(nil)
		began, allowed := time.Now(), newAllowance(store, f, end)
		reflector := cache.NewReflectorWithOptions(&source{feed: f, api: api, allowed: allowed}, f.example, allowed,
			cache.ReflectorOptions{Name: f.resource})
		_ = reflector.ListAndWatchWithContext(round) // The source has recorded it.
		if tooMuch := context.Cause(round); tooMuch != nil && ctx.Err() == nil && time.Since(began) < tooMuchPause {
			f.failure.Store(&tooMuch)
			sleep.For(ctx, tooMuchPause)
		}
	}, 500*time.Millisecond, 1, true)
}

// source lists and watches one kind, and records on the feed how that goes.
type source struct {
	feed    *feed
	api     *cache.ListWatch
	allowed *allowance
	// pageSize shrinks while the objects are too large for the usual one.
	pageSize int64
}

// IsWatchListSemanticsUnSupported keeps the reflector to a list and then a
// watch, so that an open watch always follows a complete state.
func (*source) IsWatchListSemanticsUnSupported() bool { return true }

func (s *source) List(options metav1.ListOptions) (runtime.Object, error) {
	return s.ListWithContext(context.Background(), options)
}

func (s *source) Watch(options metav1.ListOptions) (watch.Interface, error) {
	return s.WatchWithContext(context.Background(), options)
}

func (s *source) ListWithContext(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	ctx, cancel := context.WithTimeout(ctx, listTimeout)
	defer cancel()
	// Any other version may come from a lagging cache and bring a deleted binding back.
	options.ResourceVersion = ""
	list, err := s.page(ctx, options)
	if err == nil {
		err = s.allowed.takePage(list)
	}
	if err != nil {
		s.feed.failure.Store(new(fmt.Errorf("listing %s: %w", s.feed.resource, err)))
	}
	return list, err
}

// page asks for fewer objects, down to one, if their reply is refused as too large.
func (s *source) page(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	if s.feed.maxBytes == 0 {
		return s.api.ListWithContext(ctx, options)
	}
	for options.Limit = cmp.Or(s.pageSize, limitedPageSize); ; options.Limit = max(1, options.Limit/4) {
		list, err := s.api.ListWithContext(ctx, options)
		if options.Limit == 1 || !errors.Is(err, component.ErrReplyTooLarge) {
			s.pageSize = min(2*options.Limit, limitedPageSize)
			return list, err
		}
	}
}

func (s *source) WatchWithContext(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	w, err := s.api.WatchWithContext(ctx, options)
	if err != nil {
		failure := fmt.Errorf("watching %s: %w", s.feed.resource, err)
		s.feed.failure.Store(&failure)
		// Flattened, or the reflector would retry it under its own long back-off.
		return nil, errors.New(failure.Error())
	}
	s.feed.failure.Store(nil)
	return s.feed.track(w), nil
}

func (f *feed) track(w watch.Interface) watch.Interface {
	tracked := &trackedWatch{Interface: w, feed: f}
	time.AfterFunc(minWatchDuration, tracked.markEstablished)
	return tracked
}

// trackedWatch keeps feed.watching true to the watch. The reflector stops every
// watch that ends.
type trackedWatch struct {
	watch.Interface
	feed *feed

	mu                   sync.Mutex
	established, stopped bool
}

func (w *trackedWatch) markEstablished() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if !w.stopped {
		w.established = true
		w.feed.watching.Store(true)
	}
}

func (w *trackedWatch) Stop() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.established && !w.stopped {
		w.feed.confirm()
		w.feed.watching.Store(false)
	}
	w.stopped = true
	w.Interface.Stop()
}
