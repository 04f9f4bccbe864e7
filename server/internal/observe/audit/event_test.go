package audit

import (
	"bytes"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"
	"unicode"

	authenticationv1 "k8s.io/api/authentication/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// Whatever a client sends, its event is one line of plain text that reads back as
// what was sent, without any token.
func FuzzEvent(f *testing.F) {
	token := identity.TokenPrefix + strings.Repeat("A", 43)
	f.Add("a\n\u009b\u202e\U000e0001\x7f\xff", `{"a": "\u009b"}`+"\n", "application/json")
	f.Add(token, `"\u0067`+token[1:]+`"`, "application/merge-patch+json")
	f.Add("", "a: &a [x]\nb: *a", "application/apply-patch+yaml")
	f.Add("", "k8s\x00\x0a\x0f\x0a\x02v1\x12\x09ConfigMap", runtime.ContentTypeProtobuf)
	f.Fuzz(func(t *testing.T, text, sent, contentType string) {
		copied := &body{ctx: t.Context(), data: []byte(sent)}
		e := &auditv1.Event{UserAgent: text}
		if data, err := copied.toJSON(http.Header{"Content-Type": {contentType}}, true); err == nil {
			e.RequestObject = &runtime.Unknown{Raw: data, ContentType: runtime.ContentTypeJSON}
		}
		line, whole := bytes.CutSuffix(encode(e), []byte("\n"))
		if !whole || bytes.ContainsFunc(line, func(r rune) bool { return !unicode.IsGraphic(r) }) {
			t.Fatalf("not one line of plain text: %q", line)
		}
		var read map[string]any
		decoder := json.NewDecoder(bytes.NewReader(line))
		decoder.UseNumber()
		if err := decoder.Decode(&read); err != nil {
			t.Fatalf("%v: %s", err, line)
		}
		if agent, _ := read["userAgent"].(string); agent != identity.Redact(string([]rune(text))) {
			t.Errorf("%q reads back as %q", text, agent)
		}
		if all := fmt.Sprint(read); identity.Redact(all) != all {
			t.Errorf("a token is left in %s", line)
		}
	})
}

func FuzzThePlainEncoderAgreesWithTheFullOne(f *testing.F) {
	for _, text := range []string{"", "plain", `"quoted" \ <&> {[`, "é", "\x7f", "\n", identity.TokenPrefix + strings.Repeat("A", 43)} {
		f.Add(text, "other", int32(200))
		f.Add("other", text, int32(0))
	}
	f.Fuzz(func(t *testing.T, a, b string, code int32) {
		for _, e := range []*auditv1.Event{{Verb: a, UserAgent: b}, {
			TypeMeta:       metav1.TypeMeta{Kind: a, APIVersion: b},
			Level:          auditv1.Level(a),
			AuditID:        types.UID(b),
			Stage:          auditv1.Stage(a),
			RequestURI:     b,
			Verb:           a,
			UserAgent:      b,
			User:           authenticationv1.UserInfo{Username: a, UID: b, Groups: []string{a, b}},
			SourceIPs:      []string{b},
			Annotations:    map[string]string{a: b, b: a},
			ObjectRef:      &auditv1.ObjectReference{Resource: a, Namespace: b, Name: a, APIGroup: b, APIVersion: a, Subresource: b},
			ResponseStatus: &metav1.Status{Status: a, Message: b, Reason: metav1.StatusReason(a), Code: code},
		}} {
			e.RequestReceivedTimestamp, e.StageTimestamp = metav1.NowMicro(), metav1.NewMicroTime(time.Unix(1e9, 0))
			usual := !strings.ContainsFunc(a+b, func(r rune) bool { return r < ' ' || r > '~' }) &&
				!strings.Contains(a+" "+b, identity.TokenPrefix)
			if plain := encodePlain(e); usual != (plain != nil) || usual && !bytes.Equal(plain, encode(e)) {
				t.Errorf("got\n%s\nwant\n%s", plain, encode(e))
			}
		}
	})
}
