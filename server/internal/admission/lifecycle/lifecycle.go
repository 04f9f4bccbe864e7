// Package lifecycle ties the namespaced objects of the gateway's store to the default
// cluster's namespaces.
//
// It trusts that cluster. An object records the cluster and its namespace's UID; a binding
// counts only while that namespace exists; and an object is deleted only once the very
// cluster that it records has said that its namespace is gone. No answer, another
// cluster's answer, and a mirror's silence all delete nothing.
package lifecycle

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apiserver/pkg/admission"
	"k8s.io/apiserver/pkg/warning"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	rbacclient "k8s.io/client-go/kubernetes/typed/rbac/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/admission/admit"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

const lookUpTimeout = 5 * time.Second

// Component is what the hook may do on the default cluster.
func Component() component.Component {
	return component.Component{Name: "namespace-lifecycle", Rules: []rbacv1.PolicyRule{component.Rule("get list watch", "", "namespaces")}}
}

// Lifecycle is the hook and its reaper. SetDefaultCluster must be called before it is used.
type Lifecycle struct {
	own      func() rbacclient.RbacV1Interface
	onChange func(namespace string)

	current      atomic.Pointer[DefaultCluster]
	maxStaleness time.Duration
	changed      chan struct{}
	log          *slog.Logger
	failures     rate.Sometimes
}

// DefaultCluster is the default cluster of one configuration. A decision in several steps uses the same one
// throughout, even if a reload replaces it meanwhile.
type DefaultCluster struct {
	*Lifecycle
	cluster string
	core    coreclient.CoreV1Interface
	mirror  *policycache.Namespaces
}

// New connects to nothing. own returns ReaperComponent's client of the own API, which is built
// later, since this hook is a part of it. onChange gets each namespace that has changed, and must not block.
func New(maxStaleness time.Duration, own func() rbacclient.RbacV1Interface, onChange func(namespace string), log *slog.Logger) *Lifecycle {
	return &Lifecycle{
		own: own, onChange: onChange, maxStaleness: maxStaleness,
		changed: make(chan struct{}, 1), log: log, failures: rate.Sometimes{Interval: time.Minute},
	}
}

// NewDefaultCluster takes the default cluster's name, and its Component's client. With no default
// cluster both are empty, and objects belong to no namespace's life.
func (l *Lifecycle) NewDefaultCluster(cluster string, core coreclient.CoreV1Interface) *DefaultCluster {
	return &DefaultCluster{Lifecycle: l, cluster: cluster, core: core, mirror: policycache.NewNamespaces(l.maxStaleness)}
}

// SetDefaultCluster puts a default cluster in force.
func (l *Lifecycle) SetDefaultCluster(defaultCluster *DefaultCluster) {
	l.current.Store(defaultCluster)
	l.wake()
}

// Err returns nil while it is known which namespaces exist.
func (l *Lifecycle) Err() error { return l.current.Load().err() }

// HasNamespace reports whether a namespace is known to be the one of a UID.
func (l *Lifecycle) HasNamespace(namespace, uid string) bool {
	return l.current.Load().hasNamespace(namespace, uid)
}

// Admit ties an object to its namespace, over whatever its writer put there.
func (l *Lifecycle) Admit(ctx context.Context, a admission.Attributes, _ admission.ObjectInterfaces) error {
	return l.current.Load().admit(ctx, a)
}

// Hook is its entry in the chain. It binds the administrator too, who needs no namespaced
// object to get back in, and whom an outage does not hold up.
func (l *Lifecycle) Hook() admit.Hook {
	return admit.Hook{
		Name:        config.LifecycleHook,
		Plugin:      l,
		BindsAdmin:  true,
		MutatesLast: true,
		Discreet:    true,
		Selects: func(r admit.Request) admit.Interest {
			if r.Cluster == routes.OwnAPIName && r.Namespace != "" {
				return admit.Enforce
			}
			return admit.None
		},
	}
}

func (d *DefaultCluster) err() error {
	if d.core == nil {
		return nil
	}
	return d.mirror.Err()
}

// WaitForFirstTry returns once the mirror has been read, that has failed, or a time has passed.
func (d *DefaultCluster) WaitForFirstTry(ctx context.Context, limit time.Duration) {
	_ = wait.PollUntilContextTimeout(ctx, 5*time.Millisecond, limit, true, func(context.Context) (bool, error) {
		return !errors.Is(d.err(), policycache.ErrNotSynced), nil
	})
}

func (d *DefaultCluster) hasNamespace(namespace, uid string) bool {
	if d.core == nil {
		return true
	}
	current := d.mirror.Get(namespace)
	return current != nil && string(current.UID) == uid && d.mirror.Err() == nil
}

// namespaceRef is what an object records. Its zero value is that of an object from a time without
// a default cluster.
type namespaceRef struct{ cluster, clusterUID, namespaceUID string }

func namespaceRefOf(object metav1.Object) namespaceRef {
	a := object.GetAnnotations()
	return namespaceRef{a[v1.ClusterAnnotation], a[v1.ClusterUIDAnnotation], a[v1.NamespaceUIDAnnotation]}
}

func (t namespaceRef) writeTo(object metav1.Object) {
	annotations := object.GetAnnotations()
	if annotations == nil {
		annotations = map[string]string{}
	}
	for key, value := range map[string]string{
		v1.ClusterAnnotation:      t.cluster,
		v1.ClusterUIDAnnotation:   t.clusterUID,
		v1.NamespaceUIDAnnotation: t.namespaceUID,
	} {
		annotations[key] = value
		if value == "" {
			delete(annotations, key)
		}
	}
	object.SetAnnotations(annotations)
}

// state is the cluster's word on a namespace. The UID is empty if there is none.
type state struct {
	namespaceRef
	terminating bool
}

// isGone reports whether the cluster that an object records has said that its namespace is gone. A cluster is
// known by its UID, whatever the configuration calls it.
func (s state) isGone(t namespaceRef) bool {
	return t.namespaceUID != "" && t.clusterUID == s.clusterUID && t.namespaceUID != s.namespaceUID
}

// lookUp asks the cluster, since the mirror may be behind.
func (d *DefaultCluster) lookUp(ctx context.Context, name string) (state, error) {
	ctx, cancel := context.WithTimeout(ctx, lookUpTimeout)
	defer cancel()
	s := state{namespaceRef: namespaceRef{cluster: d.cluster}}
	namespace, err := d.core.Namespaces().Get(ctx, name, metav1.GetOptions{})
	if err == nil {
		s.namespaceUID, s.terminating = string(namespace.UID), namespace.DeletionTimestamp != nil
	} else if !apierrors.IsNotFound(err) || apierrors.IsUnexpectedServerError(err) { // A load balancer's 404 confirms nothing.
		return s, err
	}
	// Every cluster has it and none can delete it, so it tells one cluster from another.
	system, err := d.core.Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
	if err != nil {
		return s, err
	}
	s.clusterUID = string(system.UID)
	return s, nil
}

// Handles is true of what can store an object.
func (*Lifecycle) Handles(operation admission.Operation) bool {
	return operation == admission.Create || operation == admission.Update
}

func (d *DefaultCluster) admit(ctx context.Context, a admission.Attributes) error {
	r, err := admit.RequestOf(ctx, a)
	object, notObject := meta.Accessor(a.GetObject())
	if err := errors.Join(err, notObject); err != nil {
		return err
	}
	var before namespaceRef
	if old, err := meta.Accessor(a.GetOldObject()); err == nil {
		before = namespaceRefOf(old)
	}
	before.writeTo(object)
	if d.core == nil || before.cluster == d.cluster && d.hasNamespace(r.Namespace, before.namespaceUID) {
		return nil
	}
	creates := r.Operation == admission.Create
	now, err := d.lookUp(ctx, r.Namespace)
	switch {
	case err != nil:
		return d.unreachable(ctx, r, err)
	case creates && now.namespaceUID == "":
		refusal := apierrors.NewNotFound(corev1.Resource("namespaces"), r.Namespace)
		refusal.ErrStatus.Message += fmt.Sprintf(" in cluster %q, to whose namespaces the gateway's own objects belong; "+
			"create it there first", d.cluster)
		return refusal
	case creates && now.terminating:
		return terminating(r, a, d.cluster)
	case !creates && now.isGone(before):
		return apierrors.NewConflict(a.GetResource().GroupResource(), a.GetName(),
			errors.New("it is left from a namespace that is gone, and about to be deleted; try again"))
	case creates && !a.IsDryRun():
		// Or a new binding could refer to a role of the namespace before this one.
		if err := d.reap(ctx, r.Namespace); err != nil {
			return d.unreachable(ctx, r, err)
		}
	}
	if before.namespaceUID != "" && before.namespaceUID != now.namespaceUID {
		warning.AddWarning(ctx, "", fmt.Sprintf("this object belongs to a namespace of another cluster than the present %q; "+
			"to move it, delete it and create it again", d.cluster))
	} else if now.namespaceUID != "" {
		now.writeTo(object)
	}
	return nil
}

func (d *DefaultCluster) unreachable(ctx context.Context, r admit.Request, cause error) error {
	d.failures.Do(func() {
		d.log.Warn("cannot confirm a namespace; `gatehouse doctor` checks the cluster", "cluster", d.cluster, "error", cause)
	})
	switch {
	case r.Operation == admission.Update:
		return nil // It keeps its namespaceRef.
	case r.Caller.Credential.BreakGlass && r.Caller.Impersonator == nil:
		warning.AddWarning(ctx, "", fmt.Sprintf("cluster %q cannot be asked, "+
			"so the object will belong to whichever namespace %q it turns out to have", d.cluster, r.Namespace))
		return nil
	}
	return call.Unavailable("nothing was created: the gateway cannot confirm that cluster %q has the namespace %q; its log says why",
		d.cluster, r.Namespace)
}

// terminating has the cause by which controllers know to stop trying.
func terminating(r admit.Request, a admission.Attributes, cluster string) error {
	err := admit.Refuse(r, a, fmt.Sprintf("the namespace is being terminated in cluster %q", cluster))
	if refusal := (*apierrors.StatusError)(nil); errors.As(err, &refusal) && refusal.ErrStatus.Details != nil {
		refusal.ErrStatus.Details.Causes = []metav1.StatusCause{
			{Type: corev1.NamespaceTerminatingCause, Message: "the namespace is being terminated", Field: "metadata.namespace"},
		}
	}
	return err
}
