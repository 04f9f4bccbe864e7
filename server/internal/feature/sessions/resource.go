package sessions

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// Resources returns what the own API serves.
func (f *Finder) Resources() map[string]rest.Storage {
	return map[string]rest.Storage{"sessions": resource{f}}
}

// resource shows the open streams.
type resource struct{ finder *Finder }

func (resource) New() runtime.Object     { return &v1.Session{} }
func (resource) NewList() runtime.Object { return &v1.SessionList{} }
func (resource) Destroy()                {}
func (resource) NamespaceScoped() bool   { return false }
func (resource) GetSingularName() string { return "session" }

// search limits a caller whose right is on sessions/self to the streams of their User.
func (s resource) search(ctx context.Context, q Query) ([]v1.Session, []string, error) {
	if selfservice.OnlyOwn(ctx) {
		caller, _ := identity.FromContext(ctx)
		var hasUser bool
		q.Owner, hasUser = caller.Self()
		if !hasUser {
			return nil, nil, nil
		}
	}
	return s.finder.Find(ctx, q)
}

func (s resource) one(ctx context.Context, q Query) (*v1.Session, error) {
	switch found, gaps, err := s.search(ctx, q); {
	case err != nil:
		return nil, err
	case len(found) > 0:
		return &found[0], nil
	case len(gaps) > 0:
		return nil, call.Unavailable("the session %q was not found, and may be open: %s", q.Name, strings.Join(gaps, "; "))
	}
	return nil, apierrors.NewNotFound(v1.GroupVersion().WithResource("sessions").GroupResource(), q.Name)
}

func (s resource) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	return s.one(ctx, Query{Name: name})
}

func (s resource) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	selector, q := cmp.Or(options.FieldSelector, fields.Everything()), Query{}
	q.User, _ = selector.RequiresExactMatch("status.user")
	found, gaps, err := s.search(ctx, q)
	for _, gap := range gaps {
		warning.AddWarning(ctx, "", "the list is incomplete: "+gap)
	}
	list := &v1.SessionList{Items: []v1.Session{}}
	for _, session := range found {
		if selector.Matches(fields.Set{"metadata.name": session.Name, "status.user": session.Status.User}) &&
			(options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set{})) {
			list.Items = append(list.Items, session)
		}
	}
	return list, err
}

func (s resource) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	session, err := s.one(ctx, Query{Name: name})
	if err == nil {
		err = admit(ctx, session)
	}
	if caller, _ := identity.FromContext(ctx); err == nil && !dryrun.IsDryRun(options.DryRun) {
		_, err = s.one(ctx, Query{Name: name, EndedBy: caller.Real().Name})
	}
	if err != nil {
		return nil, false, err
	}
	// A Status, since kubectl would otherwise wait for the object to go by watching it.
	return &metav1.Status{Status: metav1.StatusSuccess, Details: &metav1.StatusDetails{Name: name, Kind: "sessions"}}, true, nil
}

func (resource) ConvertToTable(_ context.Context, obj, _ runtime.Object) (*metav1.Table, error) {
	rows, err := metatable.MetaToTableRow(obj, func(item runtime.Object, _ metav1.Object, name, age string) ([]any, error) {
		session, ok := item.(*v1.Session)
		if !ok {
			return nil, errors.New("not a session")
		}
		s, a := session.Status, session.Status.Action
		if s.Agent != "" {
			s.User += " (agent " + s.Agent + ")"
		}
		if s.ImpersonatedUser != "" {
			s.User += " as " + s.ImpersonatedUser
		}
		if s.Service != "" {
			s.Cluster = "services/" + s.Service
		}
		kind := cmp.Or(a.Subresource, a.Verb)
		parts := slices.DeleteFunc([]string{a.Namespace, a.Resource, a.Name, a.Path}, func(part string) bool { return part == "" })
		target := strings.Join(parts, "/")
		// The client chose these two, and kubectl prints cells as they are.
		return []any{
			name, s.User, s.Cluster, identity.Printable(kind), identity.Printable(target),
			s.ClientAddress, s.Credential, s.Replica, age,
		}, nil
	})
	table := &metav1.Table{Rows: rows}
	for _, name := range []string{"Name", "User", "Cluster", "Kind", "Target", "From", "Credential", "Replica", "Age"} {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: name, Type: "string"})
	}
	table.ColumnDefinitions[0].Format, table.ColumnDefinitions[6].Priority, table.ColumnDefinitions[7].Priority = "name", 1, 1
	return table, err
}
