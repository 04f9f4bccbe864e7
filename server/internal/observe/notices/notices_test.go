package notices

import (
	"bytes"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// chat stands for the network, so no request leaves the test.
type chat func(*http.Request) *http.Response

func (c chat) RoundTrip(r *http.Request) (*http.Response, error) { return c(r), nil }

func noticesTo(t *testing.T, address string, answer chat) *Notices {
	var settings config.Grants
	settings.Webhook.URLFile = filepath.Join(t.TempDir(), "url")
	if err := os.WriteFile(settings.Webhook.URLFile, []byte(address), 0o600); err != nil {
		t.Fatal(err)
	}
	w, err := ReadWebhook(settings)
	if err != nil {
		t.Fatal(err)
	}
	w.client.Transport = answer
	n := New(slog.New(slog.DiscardHandler))
	n.Use(w)
	return n
}

func pendingGrant() Notice {
	return Notice{Text: "<users/all> می\u200cخواهم", Grant: &v1.Grant{}}
}

func TestEachChatGetsItsOwnFormat(t *testing.T) {
	for address, want := range map[string]struct{ path, begins, holds string }{
		"https://hooks.slack.com/services/a":       {"/services/a", `{"text":`, `"grant":`},
		"https://chat.example.com/hooks/a":         {"/hooks/a", `{"text":`, `"grant":`},
		"https://discord.com/api/webhooks/1/a?b=c": {"/api/webhooks/1/a/slack?b=c", `{"text":`, `"mrkdwn":false`},
		"https://discord.com/api/webhooks/a/slack": {"/api/webhooks/a/slack", `{"text":`, `"mrkdwn":false`},
		"https://chat.googleapis.com/v1/a?key=b":   {"/v1/a?key=b", `{"text":`, "\\u003c\u200busers/all"},
		"https://acme.webhook.office.com/a":        {"/a", `{"type":"message"`, `"TextRun"`},
	} {
		synctest.Test(t, func(t *testing.T) {
			var path string
			var body []byte
			err := noticesTo(t, address, func(r *http.Request) *http.Response {
				path = r.URL.RequestURI()
				body, _ = io.ReadAll(r.Body)
				return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
			}).deliver(t.Context(), pendingGrant())
			var fields map[string]json.RawMessage
			if err != nil || json.Unmarshal(body, &fields) != nil || path != want.path || !bytes.HasPrefix(body, []byte(want.begins)) ||
				!bytes.Contains(body, []byte(want.holds)) || !bytes.Contains(body, []byte("می\u200cخواهم")) ||
				strings.Contains(address, "google") && len(fields) != 1 {
				t.Errorf("%s got %s at %s (%v)", address, body, path, err)
			}
		})
	}
}

func TestSlackGetsOneMessageASecondAndIsWaitedFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var at []time.Duration
		began := time.Now()
		n := noticesTo(t, "https://hooks.slack.com/services/a", func(*http.Request) *http.Response {
			at = append(at, time.Since(began)/time.Second)
			if len(at) == 2 {
				return &http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {"40"}}, Body: http.NoBody}
			}
			return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}
		})
		for range 3 {
			if err := n.deliver(t.Context(), pendingGrant()); err != nil {
				t.Fatal(err)
			}
		}
		if want := []time.Duration{0, 1, 41, 42}; !slices.Equal(at, want) {
			t.Errorf("it was asked at the seconds %d", at)
		}
	})
}
