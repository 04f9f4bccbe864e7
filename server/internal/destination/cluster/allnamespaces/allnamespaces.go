// Package allnamespaces serves a list or a watch across all namespaces to a caller who may have it only in some.
//
// It trusts the policy to say which those are, and asks the cluster for each of them as the caller. A list shows them all
// at one version. The version that the client gets also stands for the set of namespaces, and a watch resumes only from
// such a one: after an event's own version, an earlier event of another namespace may still be on its way. Any other
// gets 410, on which clients list again. It keeps nothing between requests.
package allnamespaces

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metainternal "k8s.io/apimachinery/pkg/apis/meta/internalversion/scheme"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion/validation"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime/schema"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apiserver/pkg/warning"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/policy/trial"
	"github.com/gatehouse/gatehouse/internal/seal"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
	"github.com/gatehouse/gatehouse/server/internal/proxy/reply"
)

const (
	maxNamespaces = 2000
	// atOnce bounds one call's requests that wait for the cluster's answer.
	atOnce = 16
	// perRequest is the memory of one request to the cluster, without its reply.
	perRequest = 32 << 10
)

// Service is one cluster's.
type Service struct {
	Policy *access.Policy
	Send   relay.Sender
	// Sealer is for continue tokens, and is the same on every replica.
	Sealer func() seal.Sealer
}

// request is one call.
type request struct {
	*Service
	call    *call.Call
	options internalversion.ListOptions
	// parts is the caller's namespaces, in the order of the cluster's keys. set stands for them.
	parts []access.Part
	set   string
	// accept is what the cluster is asked for, and answer what the client gets.
	accept string
	answer reply.Encoding
}

// Serve answers a call whose view is access.Namespaces.
func (s *Service) Serve(c *call.Call) (err error) {
	r, header := &request{Service: s, call: c}, http.Header{"Accept": c.Request.Header["Accept"]}
	isWatch := c.Info.Verb == "watch"
	if r.answer, err = reply.AskForJSON(header, isWatch); err != nil {
		return err
	}
	if err := metainternal.ParameterCodec.DecodeParameters(c.Request.URL.Query(), metav1.SchemeGroupVersion, &r.options); err != nil {
		return call.BadRequest("%v", err)
	}
	r.accept, r.options.Watch = header.Get("Accept"), isWatch
	if errs := validation.ValidateListOptions(&r.options, true); len(errs) > 0 {
		return apierrors.NewInvalid(schema.GroupKind{Group: metav1.GroupName, Kind: "ListOptions"}, "", errs)
	}
	if r.parts, err = s.partsOf(c.Context(), &c.Verdict); err != nil {
		return err
	}
	r.set = digest(r.parts) // The same for a list and for the watch that follows it.
	r.parts = slices.DeleteFunc(r.parts, func(p access.Part) bool { return isWatch && !p.Watched })
	c.Writer().Header().Set("Cache-Control", "no-cache, private")
	warning.AddWarning(c.Context(), "", fmt.Sprintf("this is only from the namespaces in which you may %s %s, which are %d",
		c.Info.Verb, c.Info.Resource, len(r.parts)))
	if isWatch {
		return r.serveWatch()
	}
	return r.serveList()
}

func (s *Service) partsOf(ctx context.Context, v *access.Verdict) ([]access.Part, error) {
	done, err := budget.Turn(ctx)
	if err != nil {
		return nil, err
	}
	defer done()
	parts := s.Policy.Parts(v)
	if len(parts) > maxNamespaces {
		return nil, call.Forbidden("you may %s %s in %d namespaces and not across the cluster, and the gateway merges at most %d; "+
			"name a namespace", v.Request.Action.Verb, v.Request.Action.Resource, len(parts), maxNamespaces)
	}
	return parts, nil
}

// setDigits is how many digits of a version stand for the namespaces. They make it longer than any of a cluster's.
const setDigits = 21

func digest(parts []access.Part) string {
	sum := sha256.Sum256(fmt.Append(nil, parts))
	return fmt.Sprintf("9%0*d", setDigits-1, binary.BigEndian.Uint64(sum[:]))
}

// versionFor returns what the client is told of one of the cluster's versions. An API that has none gets none.
func (r *request) versionFor(ofCluster string) string {
	if ofCluster == "" {
		return ""
	}
	return r.set + ofCluster
}

// clustersVersion is the reverse of versionFor.
func (r *request) clustersVersion(told string) (string, error) {
	if version, found := strings.CutPrefix(told, r.set); found && version != "" {
		return version, nil
	}
	return "", expired()
}

func expired() error {
	return apierrors.NewResourceExpired("this is merged from the namespaces in which you have the right; " +
		"they have changed, or it cannot go on from this version, so list again")
}

// RefuseForeign stops a caller who has come to see all namespaces from going on at the cluster with a version or a
// token from here. The cluster would answer 400, and clients would send the same again.
func RefuseForeign(r *http.Request) error {
	if query := r.URL.Query(); len(query.Get("resourceVersion")) > setDigits || strings.HasPrefix(query.Get("continue"), tokenPrefix) {
		return expired()
	}
	return nil
}

// ask sends a list or a watch for one namespace, with the client's selectors and some further parameters.
// A refusal of the cluster's is its error.
func (r *request) ask(ctx context.Context, namespace string, query url.Values) (*http.Response, error) {
	verb := map[bool]string{true: "watch", false: "list"}[query.Has("watch")]
	v, err := r.Policy.Within(&r.call.Verdict, namespace, verb)
	if err != nil {
		return nil, err
	}
	trial.Report(ctx, v.Trials())
	asked := r.call.Request.URL.Query()
	for _, name := range []string{"labelSelector", "fieldSelector", "shardSelector", "includeObject"} {
		if asked.Has(name) {
			query[name] = asked[name]
		}
	}
	// One name may be all that was decided, and the path /watch/RESOURCE/NAME has it in no selector.
	if name := v.Request.Action.Name; name != "" {
		own := cmp.Or(r.options.FieldSelector, fields.Everything())
		query.Set("fieldSelector", strings.TrimSuffix(fields.OneTermEqualSelector("metadata.name", name).String()+","+own.String(), ","))
	}
	accept := r.accept
	if r.options.Watch && verb == "list" {
		accept = strings.ReplaceAll(accept, "as=PartialObjectMetadata", "as=PartialObjectMetadataList")
	}
	out := &http.Request{
		Method: http.MethodGet, URL: &url.URL{Path: v.Request.Action.URLPath, RawQuery: query.Encode()},
		Header: http.Header{"Accept": {accept}, "User-Agent": {r.call.Request.UserAgent()}},
	}
	if r.call.AuditID != "" {
		out.Header.Set("Audit-Id", r.call.AuditID)
	}
	res, err := r.Send(v, out.WithContext(ctx))
	if err != nil {
		return nil, err
	}
	warnings, _ := utilnet.ParseWarningHeaders(res.Header["Warning"])
	for _, w := range warnings {
		warning.AddWarning(ctx, "", w.Text)
	}
	if res.StatusCode == http.StatusOK {
		return res, nil
	}
	defer func() { _ = res.Body.Close() }()
	refusal := &apierrors.StatusError{}
	body, err := call.ClusterReply().ReadReply(ctx, res)
	// A 401 would tell the caller that their own credential is bad.
	if err != nil || json.Unmarshal(body, &refusal.ErrStatus) != nil ||
		int(refusal.ErrStatus.Code) != res.StatusCode || res.StatusCode < http.StatusBadRequest ||
		res.StatusCode == http.StatusUnauthorized {
		return nil, r.unreadable(namespace, fmt.Errorf("it has the code %d", res.StatusCode))
	}
	return nil, refusal
}

func (r *request) unreadable(namespace string, why error) error {
	if call.IsPastLimit(why) {
		return why
	}
	return call.Refusal(http.StatusBadGateway, metav1.StatusReasonInternalError,
		"the gateway got no usable answer from %s for the namespace %q: %v", r.Policy.Target, namespace, why)
}
