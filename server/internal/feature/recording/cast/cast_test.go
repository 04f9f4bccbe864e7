package cast

import (
	"bytes"
	"encoding/json"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"
)

func FuzzAnyBytesInAnyPiecesGiveValidLinesOfTheSameText(f *testing.F) {
	for size := range uint8(5) {
		f.Add([]byte("é€😀 \"quoted\" \\ \x1b[1m\r\n\t\x00\x7f\u009b"), size)
		f.Add([]byte("\xff\xf0\x9f\x98a\x80\x80\x80\x80\xe2\x82"), size)
	}
	f.Fuzz(func(t *testing.T, data []byte, size uint8) {
		var text Text
		var lines []byte
		for rest := data; len(rest) > 0; {
			n := min(int(size)+1, len(rest))
			lines, rest = AppendEvent(lines, time.Second, Output, text.Next(rest[:n])), rest[n:]
		}
		var got string
		for line := range bytes.Lines(AppendEvent(lines, time.Second, Output, text.Rest())) {
			var at float64
			var kind, part string
			if err := json.Unmarshal(line, &[]any{&at, &kind, &part}); err != nil || at != 1 || kind != "o" || part == "" {
				t.Fatalf("%q: %v", line, err)
			}
			if !utf8.Valid(line) || strings.ContainsFunc(string(line[:len(line)-1]), unicode.IsControl) {
				t.Fatalf("%q is not plain text", line)
			}
			got += part
		}
		if want := string(bytes.Runes(data)); got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

func TestTheHeaderIsAsciicastV2(t *testing.T) {
	got := string(Header{Began: time.Unix(7, 0), Title: "a\n\"b\"", Command: "sh"}.Line())
	want := `{"version":2,"width":80,"height":24,"timestamp":7,"title":"a\n\"b\"","command":"sh","env":{"TERM":"dumb"}}` + "\n"
	if got != want {
		t.Fatal(got)
	}
}
