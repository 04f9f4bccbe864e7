package playback

import (
	"context"
	"regexp"
	"strings"
	"testing"
	"time"
	"unicode"
)

func TestOnlyWhatDrawsReachesTheTerminal(t *testing.T) {
	drawing := "é\x1b[1;31m\x1b[38;5;8m\x1b[48;2;8;8;8m\x1b[m\x1b[2J\x1b[10;2H\x1b[K\x1b[?25l\x1b(0q\x1b(B\x1b7\b\t\r\n"
	for text, want := range map[string]string{
		drawing: drawing,
		"a\x1b]52;c;c2VjcmV0\ab\x1b]0;title\x1b\\c\u009d2;title\u009cd\x1bktitle\x1b\\e":       "abcde",
		"\x1b[6n\x1b[c\x1b[>c\x1bZ\x05\u009b6n\x1b[21t\x1bP$qm\x1b\\\x1b[?2026$p\x1b[?u\x1b[x": "",
		"\x1b[?1000;25;1004h\x1b[?2004h\x1b[>4;2m\x1b[>1u\x1b=\x1bc\x1b[3J\x1b[5i\x1b[12l":     "\x1b[?25h",
		"\x1b[8ma\x1b[1;08;4mb\u202ec":                 "a\x1b[1;4mbc",
		"\x1b]0;never ended\nshown":                    "\nshown",
		"\x1b]" + strings.Repeat("x", maxCommand+2):    "xx",
		"\x1b\x1b[6n\x1b[\x1b]52;c;?\a\x1b[6\x00n\x1b": "n",
	} {
		var whole, split screen
		var pieces string
		for _, r := range text {
			pieces += split.filter(string(r))
		}
		if got := whole.filter(text); got != want || pieces != want {
			t.Errorf("%q gave %q, and in pieces %q; want %q", text, got, pieces, want)
		}
	}
}

func TestAListingShowsWhatWasOverwritten(t *testing.T) {
	var l listing
	if got := l.filter("rm -rf /\r\x1b[Kls\r\n\x1b[8msecret\x1b[2J\x1b[Hclean\b\n"); got != "rm -rf /\nls\nsecret\nclean\n" {
		t.Fatalf("%q", got)
	}
}

func FuzzNothingElseGetsThrough(f *testing.F) {
	f.Add("\x1b[1m\x1b]52;c;?\a\x1b[?1049h\x1b[?1;2c\x1b(0\u009b5n")
	harmless := regexp.MustCompile("\x1b(\\[[0-9;:]*[@A-MPSTXZ`abdefmrsu]|\\[(4|\\?(7|25|47|1047|1049))[hl]|[78DEM]|\\([0B])|[\b\t\n\r]")
	f.Fuzz(func(t *testing.T, text string) {
		if got := new(screen).filter(text); strings.ContainsFunc(harmless.ReplaceAllString(got, ""), unicode.IsControl) {
			t.Fatalf("the terminal got %q", got)
		}
		isControl := func(r rune) bool { return unicode.IsControl(r) && r != '\n' && r != '\t' }
		if got := new(listing).filter(text); strings.ContainsFunc(got, isControl) {
			t.Fatalf("the listing has %q", got)
		}
	})
}

type interrupting struct {
	strings.Builder
	stop func()
}

func (w *interrupting) WriteString(text string) (int, error) {
	w.stop()
	return w.Builder.WriteString(text)
}

func TestTheTerminalIsPutBackHoweverPlayingEnds(t *testing.T) {
	const begun = `{"version":2}` + "\n" + `[0,"o","\u001b[?1049h\u001b[?25la"]` + "\n" + `[0,"i","typed"]` + "\n"
	for name, c := range map[string]struct {
		rest, shown string
		interrupted bool
		maxPause    time.Duration
	}{
		"at the end":  {`[86400,"o","b"]`, "ab", false, time.Millisecond},
		"interrupted": {`[86400,"o","b"]`, "a", true, 24 * time.Hour},
		"damaged":     {`[1,"o`, "a", false, time.Millisecond},
	} {
		cast, _ := Open(strings.NewReader(begun + c.rest))
		ctx, stop := context.WithCancel(t.Context())
		terminal := &interrupting{stop: map[bool]func(){true: stop, false: func() {}}[c.interrupted]}
		err := cast.Play(ctx, terminal, Pace{Speed: 1, MaxPause: c.maxPause})
		stop()
		if (err != nil) != (name == "damaged") ||
			terminal.String() != "\x1b[?1049h\x1b[?25l"+c.shown+"\x1b[?1049l"+new(screen).restore() {
			t.Errorf("%s: %q, %v", name, terminal.String(), err)
		}
	}
}
