// Package suggest makes RBAC roles from an audit log, the gateway's or a cluster's.
//
// It trusts the log to be genuine, and nothing in it to be harmless: what a client put
// into a request never becomes a wildcard. The roles allow what the user was allowed
// to do and did, and nothing else.
package suggest

import (
	"bufio"
	"compress/gzip"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/files/shape"
)

// Activity is what one user did.
type Activity struct {
	User string
	// ByCluster is keyed by "" for the events of a cluster's own log.
	ByCluster map[string]sets.Set[v1.Action]
	// Events counts all that were read, Refused the user's that were, and Unreadable
	// the lines that are no events.
	Events, Refused, Unreadable int
}

// Read adds a log: events, arrays of them or EventLists in JSON, perhaps gzipped, perhaps among other lines.
func (a *Activity) Read(log io.Reader) error {
	raw := bufio.NewReader(log)
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return err
		}
		raw = bufio.NewReader(unzipped)
	}
	if err := eachValue(transform.NewReader(raw, unicode.BOMOverride(transform.Nop)), a.ReadValue); err != nil {
		return fmt.Errorf("reading the audit log: %w", err)
	}
	return nil
}

// ReadValue adds one event or EventList.
func (a *Activity) ReadValue(text []byte) {
	var value struct {
		auditv1.Event
		Items []json.RawMessage `json:"items"`
	}
	if shape.OfJSON(text).Nodes > maxNodes || json.Unmarshal(text, &value) != nil ||
		value.APIVersion != auditv1.SchemeGroupVersion.String() {
		a.Unreadable++
		return
	}
	if value.Kind != "EventList" {
		a.add(&value.Event)
		return
	}
	for _, item := range value.Items {
		if e := new(auditv1.Event); json.Unmarshal(item, e) == nil {
			a.add(e)
		} else {
			a.Unreadable++
		}
	}
}

func (a *Activity) add(e *auditv1.Event) {
	a.Events++
	actor := e.User.Username
	if e.ImpersonatedUser != nil {
		actor = e.ImpersonatedUser.Username
	}
	if e.ResponseStatus == nil || actor != a.User && e.User.Username != a.User {
		return
	}
	destination, fromGateway := e.Annotations["gatehouse.auth/destination"]
	if code := e.ResponseStatus.Code; code == http.StatusUnauthorized || code == http.StatusForbidden ||
		(fromGateway || e.Annotations["gatehouse.auth/credential"] != "") && e.Annotations["authorization.k8s.io/decision"] != "allow" {
		a.Refused++
		return
	}
	var actions []v1.Action
	if e.ImpersonatedUser != nil && e.User.Username == a.User {
		actions = impersonation(e.ImpersonatedUser)
	}
	// The project list and self-service need no role.
	if actor == a.User && e.Annotations["gatehouse.auth/narrowed"] == "" {
		actions = append(actions, needs(e, destination)...)
	}
	cluster := policyOf(destination)
	if a.ByCluster == nil {
		a.ByCluster = map[string]sets.Set[v1.Action]{}
	}
	if a.ByCluster[cluster] == nil {
		a.ByCluster[cluster] = sets.New[v1.Action]()
	}
	a.ByCluster[cluster].Insert(slices.DeleteFunc(actions, func(action v1.Action) bool {
		// A request for the resource "*" must not become a right on all.
		return strings.Contains(action.Verb+action.APIGroup+action.Resource+action.Subresource+action.Path, "*") || action.Verb == ""
	})...)
}
