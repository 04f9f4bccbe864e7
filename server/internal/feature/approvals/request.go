package approvals

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/effect"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// maxShownBytes bounds what is shown beside a diff. It is never cut short, or padding could hide a command's end.
const maxShownBytes = 256 << 10

// request is a call that waits, with all that its approval binds.
type request struct {
	*call.Call
	*call.Preview
	// body is the client's own.
	body   []byte
	needed identity.Approvals
}

// examine finds out what a call would do. It fails with call.ErrAnswered if the cluster has refused its dry run.
func (s *Service) examine(c *call.Call) (*request, error) {
	if c.Access.Action.Verb == "deletecollection" {
		return nil, c.Verdict.Overrule("it needs approval, and an approval is for one object; delete the objects by name",
			access.DoNotRetry, "")
	}
	body, err := call.JudgedWrite().Read(c.Context(), c.Request.Body, c.Request.ContentLength)
	if err != nil {
		return nil, err
	}
	r := &request{Call: c, Preview: &call.Preview{}, body: body}
	c.Request.Header.Del("Expect") // The body is here already.
	r.setBody(body)
	action, target := &c.Access.Action, c.Access.Target
	writes := c.Effects.Has(effect.Creates|effect.Updates|effect.Deletes|effect.Connects) && !c.Effects.Has(effect.Review)
	if writes && target.UpstreamCluster() != routes.OwnAPIName {
		if err := c.Route.Destination.Serve(c); !errors.As(err, &r.Preview) {
			return nil, cmp.Or(err, call.ErrAnswered)
		}
		r.setBody(body)
		if err := budget.Take(c.Context(), len(r.Pinned)+2*len(r.Diff)); err != nil {
			return nil, err
		}
	}
	r.needed, r.Name = c.Verdict.Awaited(r.Creates), cmp.Or(action.Name, r.Name)
	if r.Object == nil && writes && action.Name != "" && !c.Effects.Has(effect.Proxies) {
		r.Object, err = s.stateOf(c.Context(), target, action.Action, action.APIVersion)
	}
	return r, err
}

func (r *request) setBody(body []byte) {
	out := r.Request
	out.Body, out.ContentLength, out.TransferEncoding = http.NoBody, int64(len(body)), nil
	if len(body) > 0 {
		out.Body = io.NopCloser(bytes.NewReader(body))
	}
}

// release lets the call go on, pinned to the version that was shown.
func (r *request) release() {
	if r.Pinned != nil {
		r.setBody(r.Pinned)
		r.Request.Header["Content-Type"] = []string{r.MediaType}
	}
	r.Verdict = r.Verdict.WithoutWaiting()
}

// readOf returns the read of the object that an action is about.
func readOf(action v1.Action) v1.Action {
	if action.APIGroup == "" && action.Resource == "bindings" {
		action.Resource = "pods"
	}
	action.Verb, action.Subresource = "get", ""
	return action
}

// stateOf reads which version an action's object has now.
func (s *Service) stateOf(ctx context.Context, target access.Target, action v1.Action, apiVersion string) (*v1.ObjectState, error) {
	read := access.Action{Action: readOf(action), APIVersion: apiVersion}
	object, err := s.Gateway.ReadObject(ctx, target, read.RESTPath())
	state := &v1.ObjectState{APIVersion: apiVersion}
	if object != nil {
		state.UID, state.ResourceVersion = object.GetUID(), object.GetResourceVersion()
	}
	return state, err
}

// query leaves out how long the client will wait, which changes nothing of what is done.
func (r *request) query() url.Values {
	query := r.Request.URL.Query()
	if !r.Effects.Has(effect.Proxies) {
		query.Del("timeout")
	}
	return query
}

// describe returns the approval to store, without its name.
func (s *Service) describe(r *request) *v1.Approval {
	caller, target, query := r.Access.Caller, r.Access.Target, r.query()
	a := &v1.Approval{
		Spec: v1.ApprovalSpec{
			User: caller.User.Name, Agent: caller.Credential.Agent, Credential: caller.Credential.ID(),
			Cluster: target.Cluster, Service: target.Service, Action: r.Access.Action.Action, NeedsOwner: r.needed.Owner,
		},
		Status: v1.ApprovalStatus{
			Phase: v1.ApprovalPending, ExpiresAt: metav1.NewTime(now().Add(pendingTime)),
			UserUID: caller.Credential.UserUID, Identity: caller.Credential.Identity, Object: r.Object,
		},
	}
	if target.Cluster != routes.OwnAPIName {
		a.Status.ClusterUID = s.Clusters.UIDForPin(target.Cluster)
	}
	if r.Access.As != nil {
		a.Spec.ImpersonatedUser = r.Access.As.User.Name
	}
	switch stdin := query["stdin"]; {
	case r.Effects.Has(effect.RunsCommand):
		_ = runtime.Convert_Slice_string_To_bool(&stdin, &a.Spec.TakesInput, nil) // It cannot fail.
	case r.Access.Action.IsTwoWay():
		a.Spec.TakesInput = true
	}
	// kubectl tries a websocket's GET, and then SPDY's POST.
	if r.Effects.Has(effect.OpensShell) {
		a.Spec.Action.Verb = "create"
	}
	byName := func(a, b *v1.DenyRule) int { return cmp.Compare(a.Name, b.Name) }
	for _, rule := range slices.SortedFunc(slices.Values(r.needed.Rules), byName) {
		a.Spec.Rules, a.Spec.Approvers = append(a.Spec.Rules, rule.Name), quorum.Merge(a.Spec.Approvers, rule.Spec.Unless.Approvers)
	}
	a.Status.Digest = s.digest(r, a)
	a.Spec.Action.Name = r.Name // After the digest, since each dry run makes up another for generateName.
	return a
}

// digest is the same for a repeat of a request, whatever has become of its object.
func (s *Service) digest(r *request, a *v1.Approval) string {
	bound := struct {
		Spec                           v1.ApprovalSpec
		UserUID, ClusterUID            types.UID
		As                             *user.DefaultInfo
		Method, Path, Query, MediaType string
	}{
		Spec: a.Spec, UserUID: a.Status.UserUID, ClusterUID: a.Status.ClusterUID,
		Path: r.Request.URL.EscapedPath(), Query: r.query().Encode(), MediaType: r.Request.Header.Get("Content-Type"),
	}
	if r.Access.As != nil {
		bound.As = r.Access.As.User
	}
	if r.Effects.Has(effect.Proxies) {
		// An application may read a query otherwise than an API server does.
		bound.Method, bound.Query = r.Request.Method+" "+r.Upgrade(), r.Request.URL.RawQuery
	}
	hash := hmac.New(sha256.New, s.Key)
	_ = json.NewEncoder(hash).Encode(bound) // Plain fields cannot fail.
	hash.Write(r.body)
	return hex.EncodeToString(hash.Sum(nil))
}

// details returns what approvers read: the command or the options, and the diff or else the body.
func (r *request) details() (string, error) {
	var text strings.Builder
	query := r.query()
	if r.Effects.Has(effect.RunsCommand) && query.Has("command") {
		fmt.Fprintf(&text, "Command: %q\n", query["command"])
		query.Del("command")
	}
	if r.Effects.Has(effect.Proxies) {
		fmt.Fprintf(&text, "Request: %s %q\n", r.Request.Method, r.Request.URL.RequestURI())
	} else if len(query) > 0 {
		fmt.Fprintf(&text, "Options: %s\n", query.Encode())
	}
	if as := r.Access.As; as != nil {
		fmt.Fprintf(&text, "As: %q, in the groups %q\n", as.User.Name, as.User.Groups)
	}
	switch {
	case r.Diff != "" || len(r.body) == 0:
	case r.Effects.Has(effect.HoldsCredential) && !r.Effects.Has(effect.IssuesCredential): // There it is the reply that holds one.
		text.WriteString("The body is not shown, since it may hold a credential.\n")
	default:
		fmt.Fprintf(&text, "Body: %s\n", identity.Quote(string(r.body)))
	}
	if text.Len() > maxShownBytes {
		return "", apierrors.NewRequestEntityTooLargeError("this request needs approval, and its command, options and body " +
			"are longer than the 256 KiB that can be shown")
	}
	return identity.Redact(text.String()) + r.Diff, nil
}
