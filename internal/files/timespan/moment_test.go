package timespan

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func TestPeriodsAsPeopleTypeThem(t *testing.T) {
	now := time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)
	for _, c := range []struct{ zone, since, until, want string }{
		{"Europe/Berlin", "2h", " 90m ", "2026-06-01T10:00:00Z 2026-06-01T10:30:00Z"},
		{"Europe/Berlin", "30d", "2026-05-03t09:00z", "2026-05-02T12:00:00Z 2026-05-03T09:00:00Z"},
		{"Europe/Berlin", "2026-03-29", "2026-03-29", "2026-03-28T23:00:00Z 2026-03-29T21:59:59.999999Z"},
		{"Europe/Berlin", "2026-01-05 09:00", "2026-01-05T09:00:30-05:00", "2026-01-05T08:00:00Z 2026-01-05T14:00:30Z"},
		// Its clocks skip that midnight.
		{"America/Santiago", "2026-09-06", "", "2026-09-06T04:00:00Z "},
		{"Europe/Berlin", "2026-10-25 02:30", "", "happens 2 times"},
		{"Europe/Berlin", "", "2026-03-29 02:30", "happens 0 times"},
		{"UTC", "1h", "2h", "after until"},
		{"", "2026-01-05", "", "names no time zone"},
		{"UTC", "01/02/2026", "", "only one meaning"}, {"UTC", "09:00", "", "only one meaning"}, {"UTC", "5", "", "only one meaning"},
		{"UTC", "-2h", "", "only one meaning"}, {"UTC", "2026-02-30", "", "only one meaning"},
		{"UTC", "2026-01-05 09:00 CST", "", "only one meaning"},
	} {
		zone, _ := time.LoadLocation(c.zone)
		if c.zone == "" {
			zone = nil
		}
		since, until, err := Period(c.since, c.until, now, zone)
		got := since.UTC().Format(time.RFC3339Nano) + " " + until.UTC().Format(time.RFC3339Nano)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func FuzzPeriod(f *testing.F) {
	f.Add("2h", "2026-03-01 09:00")
	f.Fuzz(func(t *testing.T, since, until string) {
		if from, to, err := Period(since, until, time.Now(), time.UTC); err == nil && !to.IsZero() && from.After(to) {
			t.Errorf("%s is after %s", from, to)
		}
	})
}
