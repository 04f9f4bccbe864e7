package timespan

import (
	"fmt"
	"strings"
	"time"
)

// Period reads the two ends of a period, either of which may be empty and is then zero. An end is a time ago such as 2h, a date,
// a date with a time, or RFC 3339. A date as the later end includes that day. zone is for a time that names none, and may be nil.
func Period(since, until string, now time.Time, zone *time.Location) (from, to time.Time, err error) {
	if from, _, err = parseMoment(since, now, zone); err != nil {
		return from, to, fmt.Errorf("since: %w", err)
	}
	if _, to, err = parseMoment(until, now, zone); err != nil {
		return from, to, fmt.Errorf("until: %w", err)
	}
	if !to.IsZero() && from.After(to) {
		return from, to, fmt.Errorf("since is %s, and that is after until, %s", from.Format(time.RFC3339), to.Format(time.RFC3339))
	}
	return from, to, nil
}

// parseMoment returns the first and the last moment that a text means. They differ only for a date.
func parseMoment(text string, now time.Time, zone *time.Location) (first, last time.Time, _ error) {
	text = strings.TrimSpace(text)
	if text == "" {
		return first, last, nil
	}
	if ago, err := Parse(text); err == nil {
		return now.Add(-ago), now.Add(-ago), nil
	}
	spelled := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04Z07:00"} {
		if exact, err := time.Parse(layout, spelled); err == nil {
			return exact, exact, nil
		}
	}
	for _, layout := range []string{time.DateOnly, "2006-01-02T15:04", "2006-01-02T15:04:05"} {
		clock, err := time.Parse(layout, spelled)
		switch {
		case err != nil:
			continue
		case zone == nil:
			return first, last, fmt.Errorf("%q names no time zone; write it as 2026-03-01T09:00:00Z", text)
		case layout == time.DateOnly:
			return startOfDay(clock, zone), startOfDay(clock.AddDate(0, 0, 1), zone).Add(-time.Microsecond), nil
		}
		moments := momentsOf(clock, zone)
		if len(moments) != 1 {
			return first, last, fmt.Errorf("%q happens %d times in this time zone, since the clocks change then; "+
				"add the offset, such as +01:00",
				text, len(moments))
		}
		return moments[0], moments[0], nil
	}
	return first, last, fmt.Errorf("%.100q is no time that has only one meaning; write a time ago such as 2h or 30d, "+
		"a date such as 2026-03-01, \"2026-03-01 09:00\", or 2026-03-01T09:00:00Z", text)
}

// momentsOf returns when a zone's clocks show a time, which is given as if in UTC. The earlier comes first.
func momentsOf(clock time.Time, zone *time.Location) (moments []time.Time) {
	for _, near := range []time.Time{clock.Add(-day), clock.Add(day)} {
		_, offset := near.In(zone).Zone()
		moment := clock.Add(-time.Duration(offset) * time.Second).In(zone)
		if _, then := moment.Zone(); then == offset && (moments == nil || !moments[0].Equal(moment)) {
			moments = append(moments, moment)
		}
	}
	return moments
}

// startOfDay also knows the days whose clocks skip midnight.
func startOfDay(date time.Time, zone *time.Location) time.Time {
	for ; ; date = date.Add(30 * time.Minute) {
		if moments := momentsOf(date, zone); moments != nil {
			return moments[0]
		}
	}
}
