package timespan

import (
	"testing"
	"time"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"1h30m": 90 * time.Minute, "30d": 720 * time.Hour,
		"": 0, "24": 0, "0s": 0, "-1h": 0, "0d": 0, "-1d": 0, "1.5d": 0, "d": 0, "999999999999d": 0,
	} {
		if got, err := Parse(text); got != want || (err != nil) != (want == 0) {
			t.Errorf("Parse(%q) = %s, %v; want %s", text, got, err, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"1s", "106751d", "106752d", "213504d", "+1d"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if got, err := Parse(text); err == nil && (got <= 0 || text[len(text)-1] == 'd' && got%day != 0) {
			t.Errorf("Parse(%q) = %s", text, got)
		}
	})
}
