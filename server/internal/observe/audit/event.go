package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"maps"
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
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
)

// What a client chooses is cut to these sizes, so that no request can flush the log.
const (
	maxURI     = 16 << 10
	maxMessage = 4 << 10
	maxName    = 1 << 10
	maxUser    = 64 << 10
)

func (r *Record) verb() string {
	if info := r.call.Info; info != nil && info.Verb != "" {
		return info.Verb
	}
	return strings.ToLower(identity.Excerpt(r.call.Request.Method, maxName))
}

func (f *eventData) event() *auditv1.Event {
	e := &auditv1.Event{
		TypeMeta: metav1.TypeMeta{Kind: "Event", APIVersion: auditv1.GroupName + "/v1"},
		Level:    f.level, AuditID: types.UID(f.id), Stage: f.stage,
		RequestURI: identity.Excerpt(f.uri, maxURI), Verb: f.verb, UserAgent: identity.Excerpt(f.userAgent, maxName),
		SourceIPs:                []string{f.client.String()},
		RequestReceivedTimestamp: metav1.NewMicroTime(f.received), StageTimestamp: metav1.NewMicroTime(f.noted),
		Annotations: f.annotations(),
	}
	if f.peer != f.client {
		e.SourceIPs = append(e.SourceIPs, f.peer.String())
	}
	if f.caller != nil {
		e.User = identity.UserInfo(f.caller.Real())
	}
	if f.as != nil {
		e.ImpersonatedUser = requested(f.as.User)
	}
	if info := f.info; info != nil && info.IsResourceRequest {
		e.ObjectRef = &auditv1.ObjectReference{
			APIGroup: identity.Excerpt(info.APIGroup, maxName), APIVersion: identity.Excerpt(info.APIVersion, maxName),
			Resource: identity.Excerpt(info.Resource, maxName), Subresource: identity.Excerpt(info.Subresource, maxName),
			Namespace: identity.Excerpt(info.Namespace, maxName), Name: identity.Excerpt(info.Name, maxName),
		}
	}
	if f.stage != auditv1.StageRequestReceived {
		e.ResponseStatus = f.status()
	}
	return e
}

// toLine returns one line, with its line break.
func toLine(e *auditv1.Event) []byte {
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

func (f *eventData) status() *metav1.Status {
	status := &metav1.Status{Code: int32(f.code)} //nolint:gosec // Three digits.
	if f.refusal != nil {
		status.Status, status.Reason = metav1.StatusFailure, f.refusal.Reason
		status.Message = identity.Excerpt(f.refusal.Message, maxMessage)
	}
	return status
}

func (f *eventData) annotations() map[string]string {
	annotations := map[string]string{}
	maps.Copy(annotations, f.notes)
	if f.route != "" {
		annotations[auditnote.Destination] = f.route
	}
	if f.caller != nil {
		annotations[auditnote.Credential] = f.caller.Credential.ID()
	}
	if f.target.Component != "" {
		annotations["gatehouse.auth/component"] = f.target.ComponentCluster + "/" + f.target.Component
	}
	if f.authorizedAs != nil {
		action, _ := json.Marshal(f.authorizedAs) // Strings cannot fail.
		annotations[auditnote.AuthorizedAs] = string(action)
	}
	if f.shown != "" {
		annotations[auditnote.Shown] = f.shown
	}
	if f.underGrants != "" {
		annotations[auditnote.UnderGrant] = f.underGrants
	}
	if f.narrowed {
		annotations["gatehouse.auth/narrowed"] = "true"
	}
	if f.deciding != nil {
		annotations[auditnote.Decision] = f.decision
		annotations[auditnote.Reason] = identity.Excerpt(f.deciding.Reason(), maxMessage)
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
