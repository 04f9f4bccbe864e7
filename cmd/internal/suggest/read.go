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
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/serviceaccount"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/routes"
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

// Read adds a log: events or EventLists in JSON, perhaps gzipped, perhaps among other lines.
func (a *Activity) Read(log io.Reader) error {
	raw := bufio.NewReader(log)
	if magic, _ := raw.Peek(2); string(magic) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(raw)
		if err != nil {
			return err
		}
		raw = bufio.NewReader(unzipped)
	}
	lines := bufio.NewReader(transform.NewReader(raw, unicode.BOMOverride(transform.Nop)))
	for {
		line, err := lines.ReadString('\n')
		// An event that jq has spread over lines ends with a brace at the margin.
		for more := strings.TrimSpace(line) == "{"; more && err == nil; {
			var next string
			next, err = lines.ReadString('\n')
			line, more = line+next, !strings.HasPrefix(next, "}")
		}
		if strings.TrimSpace(line) != "" {
			a.readValue(line)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("reading the audit log: %w", err)
		}
	}
}

func (a *Activity) readValue(text string) {
	var value struct {
		auditv1.Event
		Items []auditv1.Event `json:"items"`
	}
	if json.Unmarshal([]byte(text), &value) != nil || value.APIVersion != auditv1.SchemeGroupVersion.String() {
		a.Unreadable++
		return
	}
	if value.Kind != "EventList" {
		value.Items = []auditv1.Event{value.Event}
	}
	for i := range value.Items {
		a.Events++
		a.add(&value.Items[i])
	}
}

func (a *Activity) add(e *auditv1.Event) {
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
	cluster := strings.TrimPrefix(strings.TrimPrefix(destination, routes.Clusters), "/")
	if strings.HasPrefix(destination, routes.Services+"/") {
		cluster = routes.OwnAPIName // Whose policy decided.
	}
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

// needs returns the rights that a request took, beyond those that everyone has.
func needs(e *auditv1.Event, prefix string) []v1.Action {
	ref := e.ObjectRef
	if ref == nil {
		target, err := url.ParseRequestURI(e.RequestURI)
		if err != nil {
			return nil
		}
		path := strings.TrimPrefix(target.Path, prefix)
		first, _, _ := strings.Cut(strings.TrimPrefix(path, "/"), "/")
		if path == "" || slices.Contains([]string{"api", "apis", "openapi", "version", "healthz", "livez", "readyz", "kubeconfig"}, first) {
			return nil
		}
		return []v1.Action{{Verb: e.Verb, Path: path}}
	}
	if strings.HasPrefix(ref.Resource, "selfsubject") || ref.Resource == "" {
		return nil
	}
	action := v1.Action{
		Verb:        e.Verb,
		APIGroup:    ref.APIGroup,
		Resource:    ref.Resource,
		Subresource: ref.Subresource,
		Namespace:   ref.Namespace,
		Name:        ref.Name,
	}
	if action.Verb == "create" && action.Subresource == "" {
		// The log has the name from the body, where no authorizer sees it.
		action.Name = ""
		if action.Resource == "namespaces" {
			action.Namespace = ""
		}
	}
	// A stream, and a PUT or an apply that made the object, took "create" too.
	if code := e.ResponseStatus.Code; code == http.StatusCreated && action.Subresource == "" ||
		code == http.StatusSwitchingProtocols && effect.OfCoreSubresource(action.Subresource).Has(effect.Connects) {
		create := action
		create.Verb = "create"
		return []v1.Action{action, create}
	}
	return []v1.Action{action}
}

func impersonation(target *authenticationv1.UserInfo) []v1.Action {
	const verb = "impersonate"
	actions, implied := []v1.Action{{Verb: verb, Resource: "users", Name: target.Username}}, []string{"system:authenticated"}
	if namespace, name, err := serviceaccount.SplitUsername(target.Username); err == nil {
		actions = []v1.Action{{Verb: verb, Resource: "serviceaccounts", Namespace: namespace, Name: name}}
		implied = append(implied, serviceaccount.MakeGroupNames(namespace)...)
	}
	for _, group := range target.Groups {
		if !slices.Contains(implied, group) {
			actions = append(actions, v1.Action{Verb: verb, Resource: "groups", Name: group})
		}
	}
	if target.UID != "" {
		actions = append(actions, v1.Action{Verb: verb, APIGroup: authenticationv1.GroupName, Resource: "uids", Name: target.UID})
	}
	for key, values := range target.Extra {
		for _, value := range values {
			if key != identity.OriginalUserExtra {
				actions = append(actions, v1.Action{
					Verb: verb, APIGroup: authenticationv1.GroupName, Resource: "userextras", Subresource: key, Name: value,
				})
			}
		}
	}
	return actions
}
