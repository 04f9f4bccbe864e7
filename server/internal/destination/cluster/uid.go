package cluster

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/policy/grant"
	"github.com/gatehouse/gatehouse/internal/sleep"
	"github.com/gatehouse/gatehouse/server/internal/admission/writes"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

const uidTimeout = 5 * time.Second

// uidReader finds out which cluster is behind a name.
type uidReader struct {
	source *connections
	// changed is called when that proves to be another, or becomes known.
	changed func()
	known   atomic.Pointer[types.UID]

	// reading lets the mirror's four feeds share one answer.
	reading  sync.Mutex
	answered time.Time
	failed   atomic.Bool
}

// UID is that of the cluster's namespace kube-system, or empty if that has not been read.
// A cluster with a connector has the one that it joined with, and is not believed about any other.
func (u *uidReader) UID() types.UID {
	if object := u.source.Object(); object != nil {
		return object.Status.UID
	}
	if known := u.known.Load(); known != nil {
		return *known
	}
	return ""
}

// before returns a transport that reads the UID ahead of each request. The mirror lists and watches
// through it. Another cluster at the same address ends those watches, so no request is ever decided by
// one cluster's RBAC under another's UID.
func (u *uidReader) before(next http.RoundTripper) http.RoundTripper {
	return relay.Transport(func(r *http.Request) (*http.Response, error) {
		u.refresh(r.Context())
		return next.RoundTrip(r)
	})
}

// keepRetrying makes up for a reading that failed while the mirror's request did not.
func (u *uidReader) keepRetrying(ctx context.Context) {
	for sleep.UntilTick(ctx, 5*time.Second) {
		if u.failed.Load() {
			u.refresh(ctx)
		}
	}
}

// refresh keeps the UID that it has through an outage.
func (u *uidReader) refresh(ctx context.Context) {
	asked := time.Now()
	u.reading.Lock()
	defer u.reading.Unlock()
	if u.answered.After(asked) {
		return
	}
	uid, err := u.source.readUID(ctx)
	u.answered = time.Now()
	u.failed.Store(err != nil)
	// A server that has no such namespace, or refuses to show it, may be another.
	answeredNo := apierrors.IsNotFound(err) || apierrors.IsForbidden(err)
	if (err == nil || answeredNo) && uid != u.UID() {
		u.known.Store(&uid)
		u.changed()
	}
}

// readUID asks as a component that every enrollment has given the right, so that none must be repeated.
func (c *connections) readUID(ctx context.Context) (types.UID, error) {
	ctx, cancel := context.WithTimeout(ctx, uidTimeout)
	defer cancel()
	needed := &authorizer.AttributesRecord{
		ResourceRequest: true, Verb: "get", Resource: "namespaces", Namespace: metav1.NamespaceSystem, Name: metav1.NamespaceSystem,
	}
	err := errors.New("no component has the rule for it")
	for _, reader := range []component.Component{grant.Component(), writes.Component()} {
		if !c.Member(reader.Name).Allows(needed) {
			continue
		}
		var namespace *corev1.Namespace
		namespace, err = c.ClientFor(reader).CoreV1().Namespaces().Get(ctx, metav1.NamespaceSystem, metav1.GetOptions{})
		switch {
		case err == nil:
			return namespace.UID, nil
		case apierrors.IsNotFound(err):
			return "", err
		}
	}
	return "", err
}

// examineUID finds nothing to say of a cluster that tells its UID.
func (c *connections) examineUID(ctx context.Context, check string) []finding.Finding {
	if _, err := c.readUID(ctx); err != nil && !apierrors.IsNotFound(err) {
		return []finding.Finding{finding.Warn(check,
			"the gateway cannot read the UID of its namespace kube-system, so rules, tokens and grants cannot follow it through a rename: "+
				err.Error(), `let the component "admission" get that namespace, or `+c.CureForRights())}
	}
	return nil
}
