package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// What a client chooses is cut to these sizes, so that no request can flush the log.
const (
	maxURI     = 16 << 10
	maxMessage = 4 << 10
	maxName    = 1 << 10
	maxUser    = 64 << 10
)

func cut(text string, size int) string {
	// First, or half a token could be left that no longer looks like one.
	if text = identity.Redact(text); len(text) > size {
		return text[:size] + "..."
	}
	return text
}

func (r *Record) verb() string {
	if info := r.call.Info; info != nil && info.Verb != "" {
		return info.Verb
	}
	return strings.ToLower(cut(r.call.Request.Method, maxName))
}

// event returns one line, with its line break.
func (r *Record) event(stage auditv1.Stage, refusal *metav1.Status) []byte {
	c := r.call
	e := &auditv1.Event{
		TypeMeta: metav1.TypeMeta{Kind: "Event", APIVersion: auditv1.SchemeGroupVersion.String()},
		Level:    auditv1.Level(r.rule.Level), AuditID: types.UID(c.AuditID), Stage: stage,
		RequestURI: cut(c.URI, maxURI), Verb: r.verb(), UserAgent: cut(c.Request.UserAgent(), maxName),
		SourceIPs:                []string{c.Client.String()},
		RequestReceivedTimestamp: metav1.NewMicroTime(r.received), StageTimestamp: metav1.NowMicro(),
		Annotations: r.annotations(),
	}
	if c.Peer != c.Client {
		e.SourceIPs = append(e.SourceIPs, c.Peer.String())
	}
	if c.Caller != nil {
		e.User = identity.UserInfo(c.Caller.Real())
	}
	if c.Requested != nil {
		e.ImpersonatedUser = requested(c.Requested)
	}
	if info := c.Info; info != nil && info.IsResourceRequest {
		e.ObjectRef = &auditv1.ObjectReference{
			APIGroup: cut(info.APIGroup, maxName), APIVersion: cut(info.APIVersion, maxName),
			Resource: cut(info.Resource, maxName), Subresource: cut(info.Subresource, maxName),
			Namespace: cut(info.Namespace, maxName), Name: cut(info.Name, maxName),
		}
	}
	if stage != auditv1.StageRequestReceived {
		e.ResponseStatus = r.status(refusal)
		r.addBodies(e)
	}
	if line := encodePlain(e); line != nil {
		return line
	}
	return encode(e)
}

// requested is the target of --as, which a caller may choose freely if it is refused.
func requested(u *user.DefaultInfo) *authenticationv1.UserInfo {
	if info := identity.UserInfo(u); info.Size() <= maxUser {
		return &info
	}
	return &authenticationv1.UserInfo{Username: u.Name}
}

func (r *Record) status(refusal *metav1.Status) *metav1.Status {
	code := int32(r.call.Status()) //nolint:gosec // Three digits.
	switch {
	case refusal != nil:
		return &metav1.Status{Status: metav1.StatusFailure, Code: code, Reason: refusal.Reason, Message: cut(refusal.Message, maxMessage)}
	case code == 0:
		return &metav1.Status{Code: http.StatusOK}
	}
	return &metav1.Status{Code: code}
}

func (r *Record) annotations() map[string]string {
	c := r.call
	annotations := map[string]string{}
	c.Notes.CopyTo(annotations)
	if c.Route != "" {
		annotations["gatehouse.auth/destination"] = c.Route
	}
	if c.Caller != nil {
		annotations["gatehouse.auth/credential"] = c.Caller.Credential.ID()
	}
	if c.Component != "" {
		annotations["gatehouse.auth/component"] = c.ComponentCluster + "/" + c.Component
	}
	if c.Decision.Narrowed {
		annotations["gatehouse.auth/narrowed"] = "true"
	}
	if c.Decision.Allowed || c.Forbidden {
		annotations["authorization.k8s.io/decision"] = map[bool]string{true: "allow", false: "forbid"}[c.Decision.Allowed]
		annotations["authorization.k8s.io/reason"] = cut(c.Decision.Reason(), maxMessage)
	}
	return annotations
}

func encode(e *auditv1.Event) []byte {
	var line bytes.Buffer
	encoder := json.NewEncoder(&line)
	encoder.SetEscapeHTML(false)
	if encoder.Encode(e) != nil {
		// Only a body can fail, and each was checked.
		e.RequestObject, e.ResponseObject = nil, nil
		_ = encoder.Encode(e)
	}
	return escapeInvisible(identity.Redact(line.String()))
}

// escapeInvisible escapes what JSON allows as it is but a terminal would act on, or a
// reader would not see. All of it can stand only inside strings.
func escapeInvisible(line string) []byte {
	out := make([]byte, 0, len(line))
	for _, r := range line {
		switch {
		case r < unicode.MaxASCII:
			out = append(out, byte(r)) //nolint:gosec // It is ASCII.
		case unicode.IsGraphic(r):
			out = utf8.AppendRune(out, r)
		default:
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
		}
	}
	return out
}
