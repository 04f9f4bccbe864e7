package harness

import (
	"encoding/json"
	"fmt"
	"net/url"
	"strings"
	"testing"
	"unicode/utf8"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const (
	RecordingsPath = OwnPath + "recordings"
	ToldOfOutput   = "are recorded: what they print"
)

// Recordings returns a user's, the newest first.
func (g *Gateway) Recordings(t testing.TB, name string) []v1.Recording {
	t.Helper()
	return Decode[v1.RecordingList](t, g.As(t, g.Admin()).Get(RecordingsPath+"?fieldSelector=status.session.user%3D"+url.QueryEscape(name)).
		Is(t, 200).Body).Items
}

// LastRecording waits for a user's newest one to end.
func (g *Gateway) LastRecording(t testing.TB, name string) (last v1.Recording) {
	t.Helper()
	Eventually(t, func() error {
		all := g.Recordings(t, name)
		if len(all) == 0 || all[0].Status.EndedAt.IsZero() {
			return fmt.Errorf("the last recording has not ended: %+v", all)
		}
		last = all[0]
		return nil
	})
	return last
}

// Cast reads a recording strictly, and returns its events' texts by kind, and its command.
func (g *Gateway) Cast(t testing.TB, name string) map[string]string {
	t.Helper()
	got := g.As(t, g.Admin()).Get(RecordingsPath+"/"+name+"/cast", "Accept: application/x-asciicast").Is(t, 200)
	Equal(t, got.Header.Get("Content-Type"), "application/x-asciicast")
	first, rest, _ := strings.Cut(got.Body, "\n")
	header := Decode[struct {
		Version, Width, Height, Timestamp int
		Title, Command                    string
		Env                               map[string]string
	}](t, first)
	Equal(t, []bool{header.Version == 2, header.Width > 0, header.Height > 0, utf8.ValidString(got.Body)}, []bool{true, true, true, true})
	parts, before := map[string][]string{"command": {header.Command}}, 0.0
	for line := range strings.Lines(rest) {
		var at float64
		var kind, text string
		if err := json.Unmarshal([]byte(line), &[]any{&at, &kind, &text}); err != nil || at < before {
			t.Fatalf("%q after %v: %v", line, before, err)
		}
		parts[kind], before = append(parts[kind], text), at
	}
	texts := map[string]string{}
	for kind := range parts {
		texts[kind] = strings.Join(parts[kind], map[string]string{"r": " "}[kind])
	}
	return texts
}
