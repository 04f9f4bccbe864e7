package history

import (
	"bytes"
	"cmp"
	"hash/crc32"
	"net/http"
	"strings"
	"unicode"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
)

// EventBytes is about the memory that an Event takes beside its line.
const EventBytes = 768

// maxColumnBytes is more than the path of any object takes.
const maxColumnBytes = 1 << 10

// Event is an audit event on its way to the database.
type Event struct {
	// User and UserUID are whose history it is part of.
	User, UserUID string

	line []byte
	time int64
	kind
	namespace, name string
	// request is nil if it cannot be decided again.
	request *access.Request
	created bool
}

// kind is the columns that events share with others of the same template.
type kind struct {
	cluster, verb, apiGroup, resource, subresource string
	outcome                                        historyapi.Outcome
	// ended is false of a stream that is still open.
	ended bool
	// grants has a comma before and after each name.
	grants string
}

// NewEvent takes an event with its line, and its request if that was decided.
func NewEvent(line []byte, e *auditv1.Event, request *access.Request) *Event {
	cluster, _ := destinationOf(e)
	event := &Event{
		User: e.User.Username, UserUID: e.User.UID, line: bytes.TrimSuffix(line, []byte("\n")), time: e.StageTimestamp.UnixMicro(),
		kind: kind{cluster: cluster, verb: column(e.Verb), outcome: outcomeOf(e), ended: e.Stage != auditv1.StageResponseStarted},
	}
	if names := grantsOf(e); names != nil {
		event.grants = column("," + strings.Join(names, ",") + ",")
	}
	if o := e.ObjectRef; o != nil {
		event.apiGroup, event.resource, event.subresource = column(o.APIGroup), column(o.Resource), column(o.Subresource)
		event.namespace, event.name = column(o.Namespace), column(o.Name)
	}
	if request != nil && request.Caller != nil {
		// An issuer or a certificate can claim any UID.
		event.UserUID = string(request.Caller.Credential.UserUID)
		event.created = request.Action.MayCreate && e.ResponseStatus.Code == http.StatusCreated
		if len(request.Action.URLPath)+len(request.Action.Upgrade) <= maxColumnBytes && isSmall(request.As) {
			event.request = detached(request)
		}
	} else if kind, _ := identity.SplitID(e.Annotations[auditnote.Credential]); kind != identity.Token && kind != identity.SSHKey {
		event.UserUID = ""
	}
	return event
}

// isSmall keeps what a client has chosen freely from taking more room than the line, which is what the queue counts.
func isSmall(as *access.Impersonation) bool {
	if as == nil {
		return true
	}
	const mostChecks, mostBytes = 32, 1 << 10
	asked := identity.UserInfo(as.User)
	return len(as.Needs) <= mostChecks && asked.Size() <= mostBytes
}

// detached copies a request's text, which is a part of a URL that may be a thousand times as long.
func detached(request *access.Request) *access.Request {
	r := new(*request)
	a := &r.Action
	a.FieldSelector = ""
	for _, text := range []*string{
		&r.Target.Cluster, &r.Target.Service, &a.APIGroup, &a.APIVersion, &a.Resource, &a.Subresource, &a.Namespace, &a.Name, &a.Path,
		&a.URLPath,
		&a.Verb, &a.Method,
	} {
		*text = strings.Clone(*text)
	}
	return r
}

// column returns a client's text in a form that both databases can store and index, and in which no character is a hole.
func column(text string) string {
	return strings.Clone(strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return unicode.ReplacementChar
		}
		return r
	}, identity.Excerpt(text, maxColumnBytes)))
}

// destinationOf takes a service's cluster for the own API, as rules do.
func destinationOf(e *auditv1.Event) (cluster, service string) {
	destination := e.Annotations[auditnote.Destination]
	if name, found := strings.CutPrefix(destination, routes.Services+"/"); found {
		return routes.OwnAPIName, column(name)
	}
	return column(strings.TrimPrefix(strings.TrimPrefix(destination, routes.Clusters), "/")), ""
}

func outcomeOf(e *auditv1.Event) historyapi.Outcome {
	switch code := e.ResponseStatus.Code; {
	case code == http.StatusUnauthorized, code == http.StatusForbidden, code == http.StatusTooManyRequests:
		return historyapi.Refused
	case e.Annotations[auditnote.Decision] == "allow":
		return historyapi.Allowed
	case code >= http.StatusBadRequest:
		return historyapi.Failed
	}
	return historyapi.Done
}

func grantsOf(e *auditv1.Event) []string {
	if names := cmp.Or(e.Annotations[auditnote.Grant], e.Annotations[auditnote.UnderGrant]); names != "" {
		return strings.Split(names, ",")
	}
	return nil
}

// objectKey is what the index of objects has for an event. It begins with the segment, so that writing touches few of its pages.
func (e *Event) objectKey(segment int64) int64 {
	if e.name == "" && (e.verb == "list" || e.verb == "watch" || e.verb == "deletecollection") {
		return collectionKey(segment, e.resource)
	}
	return nameKey(segment, e.name)
}

func nameKey(segment int64, name string) int64 {
	return segment<<32 | int64(crc32.ChecksumIEEE([]byte(name)))
}

func collectionKey(segment int64, resource string) int64 { return nameKey(segment, "/"+resource) }

// pastAction has holes for the namespace and the name, as the template does.
func (e *Event) pastAction() access.PastAction {
	if e.request == nil {
		return access.PastAction{}
	}
	past := access.PastAction{Target: e.request.Target, Action: e.request.Action, Created: e.created}
	a := &past.Action
	a.URLPath = string(withHoles([]byte(column(a.URLPath)), e.namespace, e.name))
	if a.Namespace != "" && a.Namespace == e.namespace {
		a.Namespace = string(holeNamespace)
	}
	if a.Name != "" && a.Name == e.name {
		a.Name = string(holeName)
	}
	return past
}

// fillAction is the reverse.
func fillAction(a *access.Action, namespace, name string) {
	if a.Namespace == string(holeNamespace) {
		a.Namespace = namespace
	}
	if a.Name == string(holeName) {
		a.Name = name
	}
	a.URLPath = strings.ReplaceAll(strings.ReplaceAll(a.URLPath, string(holeNamespace), namespace), string(holeName), name)
}
