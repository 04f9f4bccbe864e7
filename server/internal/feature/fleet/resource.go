package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/storage"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// resource is clusters. The store is not embedded, so that no method escapes the narrowing of a right on clusters/self.
type resource struct {
	service *Service
	rest.TableConvertor
}

func (resource) New() runtime.Object     { return &v1.Cluster{} }
func (resource) NewList() runtime.Object { return &v1.ClusterList{} }
func (resource) Destroy()                {}
func (resource) NamespaceScoped() bool   { return false }
func (resource) GetSingularName() string { return "cluster" }

// present completes a cluster for a reader, and reports whether they may see it.
func (s *Service) present(ctx context.Context, obj runtime.Object) bool {
	c, isCluster := obj.(*v1.Cluster)
	caller, hasCaller := identity.FromContext(ctx)
	if onlyOwn := selfservice.OnlyOwn(ctx); !isCluster || !hasCaller {
		return !onlyOwn
	}
	status := &c.Status
	switch served := s.Find(c.Name); {
	case served == nil, served.Object() != nil && served.Object().UID != c.UID:
		status.Connected = false
	case served.Object() == nil && status.Source == v1.ClusterOfConnector:
		status.Connected, status.Message = false, "this replica's configuration file has a cluster of the same name; rename that one"
	default:
		served.Describe(status)
		status.Access = s.Access(caller, served.Policy())
	}
	if !selfservice.OnlyOwn(ctx) {
		return true
	}
	c.Annotations, c.ManagedFields, status.ConnectorKey, status.JoinToken = nil, nil, "", v1.JoinTokenStatus{}
	status.Message, _, _ = strings.Cut(status.Message, ": ") // The rest may name addresses and accounts.
	return status.Access != ""
}

func (s *Service) configured(name string) *v1.Cluster {
	if c := s.Find(name); c == nil || c.Object() != nil {
		return nil
	}
	all := s.Configured()
	if at := slices.IndexFunc(all, func(c v1.Cluster) bool { return c.Name == name }); at >= 0 {
		return &all[at]
	}
	return nil
}

func (r resource) Get(ctx context.Context, name string, options *metav1.GetOptions) (found runtime.Object, err error) {
	if c := r.service.configured(name); c != nil {
		found = c
	} else if found, err = r.service.Store.Get(ctx, name, options); err != nil {
		return nil, err
	}
	if !r.service.present(ctx, found) {
		return nil, apierrors.NewNotFound(groupResource(), name)
	}
	return found, nil
}

// List has the clusters of the configuration file on its first page, beyond any limit.
func (r resource) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	selfservice.CheckedByHandler(ctx) // By present, of which an empty store gives no sign.
	visible := r.service.visible(ctx, options)
	found, err := r.service.Store.ListPredicate(ctx, visible, options)
	list, ok := found.(*v1.ClusterList)
	if err != nil || !ok || options.Continue != "" {
		return found, err
	}
	list.Items = append(r.service.configuredAmong(visible), list.Items...)
	return list, nil
}

func (s *Service) configuredAmong(visible storage.SelectionPredicate) (found []v1.Cluster) {
	for _, c := range s.Configured() {
		if matches, _ := visible.Matches(&c); matches {
			found = append(found, c)
		}
	}
	return found
}

// visible adds to a list's selectors that the caller may see a cluster, and completes each one that they may.
func (s *Service) visible(ctx context.Context, options *internalversion.ListOptions) storage.SelectionPredicate {
	const visibleField = "visible"
	asked := storage.SelectionPredicate{
		Label: cmp.Or(options.LabelSelector, labels.Everything()), Field: cmp.Or(options.FieldSelector, fields.Everything()),
	}
	return storage.SelectionPredicate{
		Label: asked.Label, Field: fields.AndSelectors(asked.Field, fields.OneTermEqualSelector(visibleField, "true")),
		GetAttrs: func(obj runtime.Object) (labels.Set, fields.Set, error) {
			held, attributes, err := storage.DefaultClusterScopedAttr(obj)
			if err == nil && asked.MatchesObjectAttributes(held, attributes) && s.present(ctx, obj) {
				attributes[visibleField] = "true"
			}
			return held, attributes, err
		},
	}
}

// writable refuses a write by a right on clusters/self, and one to a cluster of the configuration file.
func (s *Service) writable(ctx context.Context, name string) error {
	switch {
	case selfservice.OnlyOwn(ctx):
		return apierrors.NewForbidden(groupResource(), name, errors.New("a right on clusters/self counts only for get and list"))
	case s.configured(name) != nil:
		return apierrors.NewForbidden(groupResource(), name,
			errors.New("it is a cluster of the gateway's configuration file, and can be changed only there"))
	}
	return nil
}

func (r resource) Create(
	ctx context.Context, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	c, ok := obj.(*v1.Cluster)
	if !ok {
		return nil, call.BadRequest("the object is no Cluster")
	}
	if err := r.service.writable(ctx, ""); err != nil {
		return nil, err
	}
	if r.service.configured(c.Name) != nil {
		return nil, taken(c.Name, "the gateway's configuration file has a cluster of that name; choose another")
	}
	created, err := r.service.Store.Create(ctx, c, r.service.keepingMarks(admit), options)
	if apierrors.IsAlreadyExists(err) {
		return nil, taken(c.Name, fmt.Sprintf("choose another name, or for a new join token run `gatehouse cluster token %s`", c.Name))
	}
	r.service.present(ctx, created)
	return created, err
}

// keepingMarks refuses a new name that would break `kubectl proxy` for a cluster of the configuration file.
func (s *Service) keepingMarks(admit rest.ValidateObjectFunc) rest.ValidateObjectFunc {
	return func(ctx context.Context, obj runtime.Object) error {
		if c, ok := obj.(*v1.Cluster); ok && s.SharesMark(c.Name) != "" {
			return conflict("by chance the contexts %q and %q would have the same mark, by which the gateway knows them when a client "+
				"drops their path; choose another name", c.Name, s.SharesMark(c.Name))
		}
		return admit(ctx, obj)
	}
}

func taken(name, cure string) error {
	return call.Refusal(http.StatusConflict, metav1.StatusReasonAlreadyExists, "cluster %q already exists: %s", name, cure)
}

func (r resource) Update(ctx context.Context, name string, update rest.UpdatedObjectInfo, admitCreate rest.ValidateObjectFunc,
	admit rest.ValidateObjectUpdateFunc, mayCreate bool, options *metav1.UpdateOptions,
) (runtime.Object, bool, error) {
	if err := r.service.writable(ctx, name); err != nil {
		return nil, false, err
	}
	updated, created, err := r.service.Store.Update(ctx, name, update, r.service.keepingMarks(admitCreate), admit, mayCreate, options)
	r.service.present(ctx, updated)
	return updated, created, err
}

// Delete also reaches an object whose name this replica's configuration file has taken.
func (r resource) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	if err := r.service.writable(ctx, ""); err != nil {
		return nil, false, err
	}
	deleted, atOnce, err := r.service.Store.Delete(ctx, name, admit, options)
	if apierrors.IsNotFound(err) {
		err = cmp.Or(r.service.writable(ctx, name), err)
	}
	return deleted, atOnce, err
}

// joinTokens is the subresource clusters/token.
type joinTokens struct{ service *Service }

func (joinTokens) New() runtime.Object { return &v1.JoinTokenRequest{} }
func (joinTokens) Destroy()            {}

func (t joinTokens) Create(
	ctx context.Context, name string, obj runtime.Object, admit rest.ValidateObjectFunc, options *metav1.CreateOptions,
) (runtime.Object, error) {
	asked, ok := obj.(*v1.JoinTokenRequest)
	if !ok {
		return nil, call.BadRequest("the object is no JoinTokenRequest")
	}
	err := t.service.writable(ctx, name)
	if err == nil {
		err = admit(ctx, asked)
	}
	if err != nil {
		return nil, err
	}
	answer := &v1.JoinTokenRequest{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: asked.Spec}
	answer.Status, err = t.service.Store.IssueJoinToken(ctx, name, asked.Spec, dryrun.IsDryRun(options.DryRun))
	return answer, err
}
