package recording

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metatable "k8s.io/apimachinery/pkg/api/meta/table"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/registry/rest"
	"k8s.io/apiserver/pkg/util/dryrun"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/selfservice"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

const userField = "status.session.user"

// Archive is where recordings are found.
type Archive interface {
	Get(ctx context.Context, name string) (*v1.Recording, error)
	List(ctx context.Context, q recorded.Query) (*v1.RecordingList, error)
	Cast(ctx context.Context, name string) (recorded.Cast, error)
	Delete(ctx context.Context, name string) error
}

// Resources returns the own API's "recordings" and "recordings/cast".
func Resources(archive Archive, own *access.Policy, log *slog.Logger) map[string]rest.Storage {
	all := resource{archive: archive, own: own, log: log}
	return map[string]rest.Storage{"recordings": all, "recordings/cast": castResource{all}}
}

type resource struct {
	archive Archive
	// own is the policy of the gateway's own API.
	own *access.Policy
	log *slog.Logger
}

func groupResource() schema.GroupResource {
	return v1.GroupVersion().WithResource("recordings").GroupResource()
}

func (resource) New() runtime.Object     { return &v1.Recording{} }
func (resource) NewList() runtime.Object { return &v1.RecordingList{} }
func (resource) Destroy()                {}
func (resource) NamespaceScoped() bool   { return false }
func (resource) GetSingularName() string { return "recording" }

// visible limits a caller whose right is on recordings/self to those of their User, whose name it returns.
func visible(ctx context.Context) (user string, _ func(*v1.Recording) bool) {
	if !selfservice.OnlyOwn(ctx) {
		return "", func(*v1.Recording) bool { return true }
	}
	caller, _ := identity.FromContext(ctx)
	uid, hasUser := caller.Self()
	return caller.User.Name, func(r *v1.Recording) bool { return hasUser && r.Status.UserUID == uid }
}

func (r resource) unavailable(ctx context.Context, err error) error {
	if ctx.Err() == nil {
		r.log.Warn("the store failed a request for recordings", "error", err)
	}
	return call.Unavailable("the gateway's store failed a request for recordings; its log has the cause")
}

func (r resource) one(ctx context.Context, name string) (*v1.Recording, error) {
	recording, err := r.archive.Get(ctx, name)
	if err != nil {
		return nil, r.unavailable(ctx, err)
	}
	if _, mayRead := visible(ctx); recording == nil || !mayRead(recording) {
		return nil, apierrors.NewNotFound(groupResource(), name)
	}
	return recording, nil
}

func (r resource) Get(ctx context.Context, name string, _ *metav1.GetOptions) (runtime.Object, error) {
	recording, err := r.one(ctx, name)
	if err == nil {
		r.withholdCommand(ctx, recording)
	}
	return recording, err
}

// withholdCommand keeps a command, which may hold a password, from whoever may not read the cast.
func (r resource) withholdCommand(ctx context.Context, recording *v1.Recording) {
	if recording.Status.Command == "" {
		return
	}
	caller, _ := identity.FromContext(ctx)
	uid, hasUser := caller.Self()
	verdict, err := r.own.Ask(ctx, access.Answer, caller, access.Action{Action: v1.Action{
		Verb: "get", APIGroup: v1.GroupName, Resource: "recordings", Subresource: "cast", Name: recording.Name,
	}})
	inView := verdict.View == access.Whole || hasUser && recording.Status.UserUID == uid
	if err != nil || !verdict.Allowed || verdict.Waits() || !inView {
		recording.Status.Command = ""
	}
}

func (r resource) List(ctx context.Context, options *internalversion.ListOptions) (runtime.Object, error) {
	selector := cmp.Or(options.FieldSelector, fields.Everything())
	self, mayRead := visible(ctx)
	selected, _ := selector.RequiresExactMatch(userField)
	list, err := r.archive.List(ctx, recorded.Query{
		User: cmp.Or(self, selected), Limit: int(options.Limit), Continue: options.Continue,
		Wants: func(recording *v1.Recording) bool {
			return mayRead(recording) &&
				selector.Matches(fields.Set{"metadata.name": recording.Name, userField: recording.Status.Session.User}) &&
				(options.LabelSelector == nil || options.LabelSelector.Matches(labels.Set{}))
		},
	})
	if err != nil {
		return nil, r.unavailable(ctx, err)
	}
	for i := range list.Items {
		r.withholdCommand(ctx, &list.Items[i])
	}
	return list, nil
}

func (r resource) Delete(
	ctx context.Context, name string, admit rest.ValidateObjectFunc, options *metav1.DeleteOptions,
) (runtime.Object, bool, error) {
	recording, err := r.one(ctx, name)
	if err != nil {
		return nil, false, err
	}
	if selfservice.OnlyOwn(ctx) {
		return nil, false, apierrors.NewForbidden(groupResource(), name, errors.New("a right on recordings/self deletes nothing"))
	}
	if recording.Status.EndedAt.IsZero() {
		return nil, false, apierrors.NewConflict(groupResource(), name,
			errors.New("its session is open; end that first, with `gatehouse session kill`"))
	}
	recording.Status.Command = "" // No webhook gets it.
	if err := admit(ctx, recording); err != nil {
		return nil, false, err
	}
	if !dryrun.IsDryRun(options.DryRun) {
		if err := r.archive.Delete(ctx, name); err != nil {
			return nil, false, r.unavailable(ctx, err)
		}
	}
	// A Status, since kubectl would otherwise wait for the object to go by watching it.
	return &metav1.Status{Status: metav1.StatusSuccess, Details: &metav1.StatusDetails{Name: name, Kind: "recordings"}}, true, nil
}

func (resource) ConvertToTable(_ context.Context, obj, _ runtime.Object) (*metav1.Table, error) {
	rows, err := metatable.MetaToTableRow(obj, func(item runtime.Object, _ metav1.Object, name, age string) ([]any, error) {
		recording, ok := item.(*v1.Recording)
		if !ok {
			return nil, errors.New("not a recording")
		}
		status, s, a := recording.Status, recording.Status.Session, recording.Status.Session.Action
		if s.Agent != "" {
			s.User += " (agent " + s.Agent + ")"
		}
		if s.ImpersonatedUser != "" {
			s.User += " as " + s.ImpersonatedUser
		}
		state, end := "complete", status.EndedAt.Time
		if end.IsZero() {
			state, end = "open", time.Now()
		} else if status.Incomplete != "" {
			state = "incomplete"
		}
		length := end.Truncate(time.Second).Sub(recording.CreationTimestamp.Truncate(time.Second))
		return []any{
			name, s.User, s.Cluster, a.Subresource, identity.Printable(a.Namespace + "/" + a.Name), identity.Printable(status.Container),
			length.String(), fmt.Sprintf("%dKi", (status.Bytes+1023)>>10), state, s.ClientAddress, age,
			identity.Printable(status.Command),
		}, nil
	})
	table := &metav1.Table{Rows: rows}
	if list, ok := obj.(*v1.RecordingList); ok {
		table.ListMeta = list.ListMeta
	}
	for _, name := range strings.Fields("Name User Cluster Kind Pod Container Length Size State From Age Command") {
		table.ColumnDefinitions = append(table.ColumnDefinitions, metav1.TableColumnDefinition{Name: name, Type: "string"})
	}
	columns := table.ColumnDefinitions
	columns[0].Format, columns[5].Priority, columns[9].Priority, columns[11].Priority = "name", 1, 1, 1
	return table, err
}
