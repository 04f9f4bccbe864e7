// Package projects serves the list and the watch of namespaces to callers who may not
// list them all.
//
// It trusts the namespace mirror, and the cluster's policy to say which ones a caller sees. It keeps
// nothing between requests: a resource version here is a digest of what the caller saw,
// so a watch resumes, on any run of the gateway, exactly if nothing has been missed, and
// otherwise gets 410, on which clients list again.
package projects

import (
	"log/slog"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/time/rate"
	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/apiserver/pkg/audit"
	"k8s.io/apiserver/pkg/endpoints/handlers"
	"k8s.io/apiserver/pkg/endpoints/request"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Projects is one cluster's project list.
type Projects struct {
	policy     *access.Policy
	namespaces *policycache.Namespaces
	// scope is made at the first request, which most clusters of a fleet never get.
	scope   func() (*handlers.RequestScope, error)
	log     *slog.Logger
	warning rate.Sometimes

	mu       sync.Mutex
	watchers map[*watcher]struct{}
}

// New returns a project list. NamespaceChanged must hear of each change in the mirror.
func New(policy *access.Policy, namespaces *policycache.Namespaces, log *slog.Logger) *Projects {
	return &Projects{
		policy: policy, namespaces: namespaces, scope: sync.OnceValues(newScope), watchers: map[*watcher]struct{}{},
		log: log, warning: rate.Sometimes{Interval: time.Minute},
	}
}

func newScope() (*handlers.RequestScope, error) {
	version, scheme := corev1.SchemeGroupVersion, runtime.NewScheme()
	scheme.AddKnownTypes(version, &corev1.Namespace{}, &corev1.NamespaceList{})
	metav1.AddToGroupVersion(scheme, version)
	scheme.AddUnversionedTypes(version, &metav1.Status{})
	scope := &handlers.RequestScope{
		Namer: handlers.ContextBasedNaming{Namer: meta.NewAccessor(), ClusterScoped: true}, Serializer: serializer.NewCodecFactory(scheme),
		ParameterCodec:   metav1.ParameterCodec,
		Creater:          scheme, //nolint:misspell // The library's name.
		Convertor:        scheme,
		Defaulter:        scheme,
		Typer:            scheme,
		UnsafeConvertor:  scheme,
		TableConvertor:   table{},
		Resource:         version.WithResource("namespaces"),
		Kind:             version.WithKind("Namespace"),
		MetaGroupVersion: metav1.SchemeGroupVersion,
	}
	return scope, scheme.AddFieldLabelConversionFunc(scope.Kind, func(label, value string) (string, string, error) {
		if label == phaseField {
			return label, value, nil
		}
		return runtime.DefaultMetaV1FieldSelectorConversion(label, value)
	})
}

// Component is what the client that mirrors the namespaces must be allowed.
func Component() component.Component {
	return component.Component{Name: "project-cache", Rules: []rbacv1.PolicyRule{component.Rule("list watch", "", "namespaces")}}
}

// Serve answers a call whose decision is the project list, with the API server's own handler.
func (p *Projects) Serve(c *call.Call) error {
	scope, err := p.scope()
	if err != nil {
		return err
	}
	if err := p.namespaces.Err(); err != nil {
		p.warning.Do(func() {
			p.log.Warn("no project list; check that the kubeconfig may list and watch namespaces", "error", err)
		})
		return call.Unavailable("the gateway cannot read the namespaces of %s; its log says why", c.Access.Target)
	}
	const watchLife = 30 * time.Minute // An API server's.
	ctx := audit.WithAuditContext(request.WithRequestInfo(identity.NewContext(c.Context(), c.Caller()), c.Info))
	view := &view{projects: p, call: c}
	c.Writer().Header().Set("Cache-Control", "no-cache, private")
	handlers.ListResource(view, view, scope, c.Info.Verb == "watch", watchLife)(c.Writer(), c.Request.WithContext(ctx))
	return nil
}

// RefuseForeign stops a caller who has come to see all namespaces from going on at the
// cluster with a version from here, for which the cluster would wait for ever.
func RefuseForeign(r *http.Request) error {
	query := r.URL.Query()
	version, _ := strconv.ParseUint(query.Get("resourceVersion"), 10, 64)
	if version >= leastVersion || strings.HasPrefix(query.Get("continue"), continuePrefix) {
		return expired()
	}
	return nil
}

func expired() error {
	return apierrors.NewResourceExpired("the namespaces that this user sees have changed; list them again")
}
