package reply

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/warning"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/proxy/relay"
)

// This file is a read under a deny rule with the effect Redact. The cluster is always asked for JSON, which can be
// rewritten one object at a time.

// announceRedaction tells the client and the audit log of the rule that redacts, and of those on trial.
func announceRedaction(ctx context.Context, v *access.Verdict) {
	if v.View == access.Redacted {
		auditnote.Add(ctx, "gatehouse.auth/redacted", v.Must.Redact.Reason())
		warning.AddWarning(ctx, "", v.Must.Redact.Reason())
	}
	for _, rule := range v.Must.Redact.Notices {
		auditnote.Add(ctx, "gatehouse.auth/would-redact", rule.Name)
		if rule.Spec.Mode == v1.ModeWarn {
			warning.AddWarning(ctx, "", fmt.Sprintf("the deny rule %q would redact values in this reply", rule.Name))
		}
	}
}

// redact sends a read, and returns its reply without the values that the verdict hides.
func redact(next relay.Sender, v *access.Verdict, out *http.Request) (*http.Response, error) {
	forHelm := helmRefusal(v, out)
	if forHelm != nil && v.Redacts(v.RunAs.Caller, v.Request.Action.Namespace, "sh.helm.release.v1.any") {
		return nil, forHelm
	}
	isWatch := v.Request.Action.Verb == "watch"
	answer, err := AskForJSON(out.Header, isWatch)
	if err != nil {
		return nil, err
	}
	res, err := next(v, out)
	if err != nil || res.StatusCode >= http.StatusBadRequest {
		return res, err // The error of a read can quote only the request.
	}
	r := &redactor{meter: meter{ctx: out.Context()}, verdict: v, answer: answer, refusal: forHelm}
	switch mediaType, _, _ := mime.ParseMediaType(res.Header.Get("Content-Type")); {
	case res.StatusCode == http.StatusSwitchingProtocols && isWatch:
		err = r.followWebSocket(res)
	case res.StatusCode != http.StatusOK || mediaType != runtime.ContentTypeJSON:
		err = errors.New("it is not in JSON")
	case isWatch:
		r.stream(res, r.copyEvents)
		res.Header.Set("Content-Type", answer.WatchType())
	case v.Request.Action.Verb == "list":
		err = r.begin(res, r.copyList)
	default:
		err = r.begin(res, r.copyObject)
	}
	if err == nil {
		return res, nil
	}
	_ = res.Body.Close()
	if call.IsPastLimit(err) || apierrors.IsForbidden(err) {
		return nil, err
	}
	return nil, call.Refusal(http.StatusBadGateway, metav1.StatusReasonInternalError,
		"the gateway must redact the answer of %s, and cannot read it: %v", v.Request.Target, err)
}

// helmRefusal is nil unless a request is for Helm's releases. Helm would skip each that it cannot decode, and take it for absent.
func helmRefusal(v *access.Verdict, out *http.Request) error {
	selector, _ := labels.Parse(out.URL.Query().Get("labelSelector")) // The cluster refuses a bad one.
	if selector == nil || strings.Contains(out.Header.Get("Accept"), ";as=") {
		return nil
	}
	if owner, _ := selector.RequiresExactMatch("owner"); owner != "helm" {
		return nil
	}
	return call.Forbidden("Helm needs the values of its releases' %s, and %s", v.Request.Action.Resource, v.Must.Redact.Reason())
}

// keepPlaceholderOut refuses a write of what was read redacted.
func keepPlaceholderOut(out *http.Request) error {
	body, err := call.JudgedWrite().ReadRequest(out)
	if err != nil || len(body) == 0 {
		return err
	}
	out.Body = io.NopCloser(bytes.NewReader(body))
	if out.Method == http.MethodPatch && bytes.Contains(body, []byte(`"annotations":null`)) {
		return call.Forbidden("this patch would remove all annotations, and redaction has hidden some from you; " +
			"leave the line \"annotations:\" in the editor, or remove single ones with `kubectl annotate`")
	}
	for _, sign := range []string{placeholder, base64.StdEncoding.EncodeToString([]byte(placeholder)), redactedAnnotation} {
		if bytes.Contains(body, []byte(sign)) {
			// Not 422 or 409, on which `kubectl apply --force` would delete the object.
			return call.Forbidden("this object was read with its values redacted, and writing it would put %q in their place; "+
				"send only what is to change, as `kubectl edit` and `kubectl patch` do", placeholder)
		}
	}
	return nil
}

// redactor rewrites one reply.
type redactor struct {
	verdict *access.Verdict
	answer  Encoding
	// refusal is set if the reply must fail rather than hold a redacted object.
	refusal error
	meter
}

func (r *redactor) hides(namespace, name string) bool {
	caller := r.verdict.RunAs.Caller
	if c := call.From(r.ctx); c != nil {
		caller = c.CurrentCaller()
	}
	return r.verdict.Redacts(caller, namespace, name)
}

// body is a reply's new one. Closing it also closes the old one.
type body struct {
	io.Reader
	close func() error
}

func (b body) Close() error { return b.close() }

// stream replaces a reply's body with what a function makes of it, and its headers with those that tell nothing of that.
func (r *redactor) stream(res *http.Response, rewrite func(to *bufio.Writer, from io.Reader) error) {
	from := res.Body
	out, in := io.Pipe()
	// A watch holds its buffer for long, and a list goes out in fewer writes with a large one.
	size := map[bool]int{true: 128 << 10, false: 4 << 10}[r.verdict.Request.Action.Verb == "list"]
	go func() {
		buffered := bufio.NewWriterSize(in, size)
		err := rewrite(buffered, from)
		if err == nil {
			err = buffered.Flush()
		}
		_ = in.CloseWithError(err)
	}()
	res.Body, res.ContentLength, res.Trailer = body{out, func() error { return errors.Join(out.Close(), from.Close()) }}, -1, nil
	res.Header = keptHeaders(res.Header, "Warning", "Connection", "Upgrade", "Sec-Websocket-Accept", "Sec-Websocket-Protocol")
}

// begin is stream for a reply that has an end. It waits for the first bytes, so that a reply which cannot be read
// at all gets a refusal. One that fails later is broken off.
func (r *redactor) begin(res *http.Response, rewrite func(to *bufio.Writer, from io.Reader) error) error {
	r.stream(res, rewrite)
	res.Header.Set("Content-Type", r.answer.ContentType())
	rewritten := bufio.NewReader(res.Body)
	res.Body = body{rewritten, res.Body.Close}
	if r.answer.mediaType == "" {
		_, err := rewritten.Peek(1)
		return err
	}
	// Protobuf begins with its length.
	whole, err := call.ClusterReply().Read(r.ctx, rewritten, -1)
	if err == nil {
		whole, err = r.answer.FromJSON(r.ctx, whole)
	}
	res.Body = body{bytes.NewReader(whole), res.Body.Close}
	return err
}
