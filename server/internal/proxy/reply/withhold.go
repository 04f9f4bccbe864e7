package reply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"path"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// withheldAnnotation marks an object that has lost its content. The key is invalid on purpose: an
// API server refuses the object if a client writes it back, which would erase what is stored.
const withheldAnnotation = "gatehouse.auth/content withheld"

// announce tells the client and the audit log that content is withheld, or that a rule on trial would withhold it.
func announce(ctx context.Context, v *access.Verdict) {
	if v.WithholdsContent() {
		auditnote.Add(ctx, "gatehouse.auth/content-withheld", v.Must.Read.Deciding().Reason())
		warning.AddWarning(ctx, "", "the reply leaves out the object's content. "+whyWithheld(v))
		return
	}
	for _, rule := range v.Must.Read.Trials() {
		auditnote.Add(ctx, "gatehouse.auth/would-withhold", rule.Name)
		if rule.Spec.Mode == v1.ModeWarn {
			warning.AddWarning(ctx, "", fmt.Sprintf(
				"the deny rule %q would keep the object's content out of this reply, and refuse a JSON patch's test, copy and move",
				rule.Name))
		}
	}
}

func whyWithheld(v *access.Verdict) string {
	return fmt.Sprintf("User %q may not read it at %s: %s", v.RunAs.Caller.User.Name, v.Request.Target, v.Must.Read.Deciding().Reason())
}

// withhold returns the reply to a write without the content of any object.
func withhold(v *access.Verdict, r *reader) (*http.Response, error) {
	code, action := r.res.StatusCode, &v.Request.Action
	failed := code >= http.StatusBadRequest
	if failed && !effect.ChangesStored(action.Attributes()) {
		return r.res, nil // It can quote only what the caller has sent.
	}
	defer func() { _ = r.res.Body.Close() }()
	switch {
	case failed:
		return r.replace(failure(v, r))
	case code < http.StatusOK || code >= http.StatusMultipleChoices:
		return nil, unreadable(v, r.res, errors.New("it is a redirect or an upgrade"))
	case v.Effects.Has(effect.OnCollection):
		// Even the names of the deleted objects, and their number, are what a list would tell.
		return r.replace(newStatus(action, metav1.StatusSuccess, code))
	}
	object, err := withoutContent(action, r)
	if err != nil {
		return nil, unreadable(v, r.res, err)
	}
	return r.replace(object)
}

func withoutContent(action *access.Action, r *reader) (runtime.Object, error) {
	sent, err := r.open()
	if err != nil {
		return nil, err
	}
	switch sent.GroupVersionKind().GroupKind() {
	case schema.GroupKind{Kind: "Status"}:
		var whole metav1.Status
		err = r.decode(&whole)
		status := newStatus(action, metav1.StatusSuccess, r.res.StatusCode)
		if whole.Details != nil {
			status.Details.UID = whole.Details.UID // kubectl waits for the object of this UID to be gone.
		}
		return status, err
	case schema.GroupKind{Group: metav1.GroupName, Kind: "Table"}:
		var whole metav1.Table
		err = r.decode(&whole)
		return namesOnly(&whole), err
	}
	return &metav1.PartialObjectMetadata{TypeMeta: sent.TypeMeta, ObjectMeta: metav1.ObjectMeta{
		Name: sent.Name, Namespace: sent.Namespace, UID: sent.UID, ResourceVersion: sent.ResourceVersion,
		CreationTimestamp: sent.CreationTimestamp, DeletionTimestamp: sent.DeletionTimestamp,
		Annotations: map[string]string{withheldAnnotation: "true"},
	}}, nil
}

// namesOnly keeps a table's first column, if that is the name. A custom resource's further columns can show any field.
func namesOnly(sent *metav1.Table) *metav1.Table {
	table := &metav1.Table{TypeMeta: sent.TypeMeta}
	if len(sent.ColumnDefinitions) > 0 && sent.ColumnDefinitions[0].Format == "name" {
		table.ColumnDefinitions = sent.ColumnDefinitions[:1]
		for _, row := range sent.Rows {
			table.Rows = append(table.Rows, metav1.TableRow{Cells: row.Cells[:min(1, len(row.Cells))]})
		}
	}
	return table
}

// failure keeps of an error what clients act on: its code, its reason and when to try again.
func failure(v *access.Verdict, r *reader) *metav1.Status {
	status := newStatus(&v.Request.Action, metav1.StatusFailure, r.res.StatusCode)
	var sent metav1.Status
	if _, err := r.open(); err == nil {
		_ = r.decode(&sent) // One that cannot be read is told by its code alone.
	}
	// A webhook may write any text as the reason.
	if slices.Contains(knownReasons(), sent.Reason) {
		status.Reason = sent.Reason
	}
	if sent.Details != nil {
		status.Details.RetryAfterSeconds = sent.Details.RetryAfterSeconds
	}
	action := &v.Request.Action
	status.Message = fmt.Sprintf(
		"the request to %s %s was refused with code %d (%s). The gateway withholds the message, which may quote the object. %s",
		action.Verb, path.Join(action.Resource, action.Name), r.res.StatusCode,
		cmp.Or(string(status.Reason), http.StatusText(r.res.StatusCode)), whyWithheld(v))
	if v.Effects.Has(effect.Updates) && status.Reason != metav1.StatusReasonNotFound {
		status.Message += ". To see the faults of a manifest, give it to `kubectl create --dry-run=server`"
	}
	if status.Reason == metav1.StatusReasonInvalid {
		// Of this reason kubectl prints the causes, and not the message.
		status.Details.Causes = []metav1.StatusCause{{Type: metav1.CauseTypeFieldValueInvalid, Field: "object", Message: status.Message}}
	}
	return status
}

func newStatus(action *access.Action, outcome string, code int) *metav1.Status {
	return &metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   outcome,
		Code:     int32(code), //nolint:gosec // It has three digits.
		Details:  &metav1.StatusDetails{Name: action.Name, Group: action.APIGroup, Kind: action.Resource},
	}
}

func knownReasons() []metav1.StatusReason {
	return []metav1.StatusReason{
		metav1.StatusReasonUnauthorized, metav1.StatusReasonForbidden, metav1.StatusReasonNotFound, metav1.StatusReasonAlreadyExists,
		metav1.StatusReasonConflict, metav1.StatusReasonGone, metav1.StatusReasonInvalid, metav1.StatusReasonServerTimeout,
		metav1.StatusReasonTimeout, metav1.StatusReasonTooManyRequests, metav1.StatusReasonBadRequest, metav1.StatusReasonMethodNotAllowed,
		metav1.StatusReasonNotAcceptable, metav1.StatusReasonRequestEntityTooLarge, metav1.StatusReasonUnsupportedMediaType,
		metav1.StatusReasonInternalError, metav1.StatusReasonExpired, metav1.StatusReasonServiceUnavailable,
	}
}
