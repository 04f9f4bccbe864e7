package audit

import (
	"bytes"
	"slices"
	"strconv"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// usualSize holds most events.
const usualSize = 1280

// encodePlain gives the same bytes as encode for the usual event, at a fraction of the cost: one with
// no body, no --as, no extras, no token, and nothing but printable ASCII. For any other it returns nil.
func encodePlain(e *auditv1.Event) []byte {
	if e.RequestObject != nil || e.ResponseObject != nil || e.ImpersonatedUser != nil || len(e.User.Extra) > 0 {
		return nil
	}
	l := line{text: append(make([]byte, 0, usualSize), '{')}
	l.optional("kind", e.Kind)
	l.optional("apiVersion", e.APIVersion)
	l.field("level", string(e.Level))
	l.field("auditID", string(e.AuditID))
	l.field("stage", string(e.Stage))
	l.field("requestURI", e.RequestURI)
	l.field("verb", e.Verb)
	l.open("user")
	l.optional("username", e.User.Username)
	l.optional("uid", e.User.UID)
	l.list("groups", e.User.Groups)
	l.close()
	l.list("sourceIPs", e.SourceIPs)
	l.optional("userAgent", e.UserAgent)
	l.object(e.ObjectRef)
	l.status(e.ResponseStatus)
	l.moment("requestReceivedTimestamp", e.RequestReceivedTimestamp)
	l.moment("stageTimestamp", e.StageTimestamp)
	l.annotations(e.Annotations)
	l.close()
	if l.unusual || bytes.Contains(l.text, []byte(identity.TokenPrefix)) {
		return nil
	}
	return append(l.text, '\n')
}

// line is JSON in the making.
type line struct {
	text    []byte
	unusual bool
}

func (l *line) quote(value string) {
	l.text = append(l.text, '"')
	from := 0
	for i := range len(value) {
		if c := value[i]; c < ' ' || c > '~' {
			l.unusual = true
		} else if c == '"' || c == '\\' {
			l.text, from = append(append(l.text, value[from:i]...), '\\'), i
		}
	}
	l.text = append(append(l.text, value[from:]...), '"')
}

func (l *line) separate() {
	if last := l.text[len(l.text)-1]; last != '{' && last != '[' {
		l.text = append(l.text, ',')
	}
}

// key takes only this file's own names, which need no escaping.
func (l *line) key(name string) {
	l.separate()
	l.text = append(append(append(l.text, '"'), name...), '"', ':')
}

func (l *line) open(name string) {
	l.key(name)
	l.text = append(l.text, '{')
}

func (l *line) close() { l.text = append(l.text, '}') }

func (l *line) field(name, value string) {
	l.key(name)
	l.quote(value)
}

func (l *line) optional(name, value string) {
	if value != "" {
		l.field(name, value)
	}
}

func (l *line) list(name string, values []string) {
	if len(values) == 0 {
		return
	}
	l.key(name)
	l.text = append(l.text, '[')
	for _, value := range values {
		l.separate()
		l.quote(value)
	}
	l.text = append(l.text, ']')
}

func (l *line) moment(name string, at metav1.MicroTime) {
	l.key(name)
	// Only this layout is quick. The microseconds take the place of its Z, and the point that of their leading 1.
	l.text = at.UTC().AppendFormat(append(l.text, '"'), time.RFC3339)
	point := len(l.text) - 1
	l.text = append(strconv.AppendInt(l.text[:point], 1e6+int64(at.Nanosecond())/1e3, 10), 'Z', '"')
	l.text[point] = '.'
	l.unusual = l.unusual || at.IsZero()
}

func (l *line) object(o *auditv1.ObjectReference) {
	if o == nil {
		return
	}
	l.open("objectRef")
	l.optional("resource", o.Resource)
	l.optional("namespace", o.Namespace)
	l.optional("name", o.Name)
	l.optional("apiGroup", o.APIGroup)
	l.optional("apiVersion", o.APIVersion)
	l.optional("subresource", o.Subresource)
	l.close()
}

func (l *line) status(s *metav1.Status) {
	if s == nil {
		return
	}
	l.open("responseStatus")
	l.open("metadata")
	l.close()
	l.optional("status", s.Status)
	l.optional("message", s.Message)
	l.optional("reason", string(s.Reason))
	if s.Code != 0 {
		l.key("code")
		l.text = strconv.AppendInt(l.text, int64(s.Code), 10)
	}
	l.close()
}

func (l *line) annotations(all map[string]string) {
	if len(all) == 0 {
		return
	}
	names := make([]string, 0, 8)
	for name := range all {
		names = append(names, name)
	}
	slices.Sort(names)
	l.open("annotations")
	for _, name := range names {
		l.separate()
		l.quote(name)
		l.text = append(l.text, ':')
		l.quote(all[name])
	}
	l.close()
}
