package ownapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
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

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/streams"
)

// sessions shows the open streams as a resource.
type sessions struct{ streams *streams.Registry }

func (sessions) New() runtime.Object     { return &v1.Session{} }
func (sessions) NewList() runtime.Object { return &v1.SessionList{} }
func (sessions) Destroy()                {}
func (sessions) NamespaceScoped() bool   { return false }
func (sessions) GetSingularName() string { return "session" }

// visible limits a caller whose right is on sessions/self to the streams of their User.
func visible(ctx context.Context, s *streams.Stream) bool {
	asker := call.From(ctx)
	if s == nil || asker == nil {
		return false
	}
	uid, bound := asker.Caller.Self()
	return !asker.Decision.Narrowed || bound && s.Call.Caller.Credential.UserUID == uid
}

func describe(s *streams.Stream) *v1.Session {
	c := s.Call
	session := &v1.Session{
		ObjectMeta: metav1.ObjectMeta{Name: s.Name, CreationTimestamp: metav1.NewTime(s.Began)},
		Status: v1.SessionStatus{
			User: c.Caller.Real().Name, Credential: c.Caller.Credential.ID(), Cluster: c.Cluster, Service: c.Service,
			Action: c.Action(), ClientAddress: c.Client.String(),
		},
	}
	if c.Caller.Impersonator != nil {
		session.Status.ImpersonatedUser = c.Caller.User.Name
	}
	return session
}

func (s sessions) find(ctx context.Context, name string) (*streams.Stream, error) {
	if stream := s.streams.Get(name); visible(ctx, stream) {
		return stream, nil
	}
	return nil, apierrors.NewNotFound(v1.GroupVersion().WithResource("sessions").GroupResource(), name)
}

func (s sessions) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	stream, err := s.find(ctx, name)
	if err != nil {
		return nil, err
	}
	return describe(stream), nil
}

func (s sessions) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	open := s.streams.List()
	slices.SortFunc(open, func(a, b *streams.Stream) int { return a.Began.Compare(b.Began) })
	list := &v1.SessionList{Items: []v1.Session{}}
	for _, stream := range open {
		selectable := fields.Set{"metadata.name": stream.Name, "status.user": stream.Call.Caller.Real().Name}
		if visible(ctx, stream) && (options.FieldSelector == nil || options.FieldSelector.Matches(selectable)) &&
			(options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set{})) {
			list.Items = append(list.Items, *describe(stream))
		}
	}
	return list, nil
}

func (s sessions) Delete(ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions) (runtime.Object, bool, error) {
	stream, err := s.find(ctx, name)
	if err != nil {
		return nil, false, err
	}
	session := describe(stream)
	if err := admit(ctx, session); err != nil {
		return nil, false, err
	}
	if caller, _ := identity.FromContext(ctx); !dryrun.IsDryRun(options.DryRun) {
		stream.End(call.Refusal(http.StatusForbidden, metav1.StatusReasonForbidden, "the session was ended by user %q", caller.Real().Name))
	}
	// A Status, since kubectl would otherwise wait for the object to go by watching it.
	return &metav1.Status{Status: metav1.StatusSuccess, Details: &metav1.StatusDetails{Name: name, Kind: "sessions"}}, true, nil
}

func (sessions) ConvertToTable(_ context.Context, obj, _ runtime.Object) (*metav1.Table, error) {
	rows, err := metatable.MetaToTableRow(obj, func(item runtime.Object, _ metav1.Object, name, age string) ([]any, error) {
		session, ok := item.(*v1.Session)
		if !ok {
			return nil, errors.New("not a session")
		}
		s, a := session.Status, session.Status.Action
		if s.ImpersonatedUser != "" {
			s.User += " as " + s.ImpersonatedUser
		}
		if s.Service != "" {
			s.Cluster = "services/" + s.Service
		}
		kind := a.Subresource
		if kind == "" {
			kind = a.Verb
		}
		target := strings.Join(slices.DeleteFunc([]string{a.Namespace, a.Resource, a.Name, a.Path}, func(part string) bool { return part == "" }), "/")
		// The client chose these two, and kubectl prints cells as they are.
		return []any{name, s.User, s.Cluster, plain(kind), plain(target), s.ClientAddress, s.Credential, age}, nil
	})
	table := &metav1.Table{Rows: rows}
	for _, name := range []string{"Name", "User", "Cluster", "Kind", "Target", "From", "Credential", "Age"} {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: name, Type: "string"})
	}
	table.ColumnDefinitions[0].Format, table.ColumnDefinitions[6].Priority = "name", 1
	return table, err
}

func plain(text string) string {
	if identity.CheckText(text) != nil {
		return fmt.Sprintf("%q", text)
	}
	return text
}
