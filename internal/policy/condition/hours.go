package condition

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"
	_ "time/tzdata" // The image has no zone files.

	"k8s.io/apimachinery/pkg/util/validation/field"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const (
	maxWindows    = 32
	minutesPerDay = 24 * 60
	// horizon holds every window once, even one that the beginning of summer time skips in the first week.
	horizon = 15 * 24 * time.Hour
)

// window is a time of the day on some days, by a zone's wall clock. So it follows summer time.
type window struct {
	v1.Hours
	zone *time.Location
	// days is by time.Weekday. They are those on which it begins.
	days [7]bool
	// from and to are minutes after midnight.
	from, to int
}

func (w window) holds(at time.Time) bool {
	at = at.In(w.zone)
	hour, minute, _ := at.Clock()
	now, today := hour*60+minute, at.Weekday()
	if w.from < w.to {
		return w.days[today] && w.from <= now && now < w.to
	}
	return w.days[today] && w.from <= now || w.days[(today+6)%7] && now < w.to
}

func (w window) String() string {
	return fmt.Sprintf("%s to %s %s (%s)", w.From, w.To, cmp.Or(strings.Join(w.Days, ","), "daily"), w.TimeZone)
}

// schedule is open while any of its windows is.
type schedule struct {
	windows []window
	// known is the last span that was looked for, since that takes up to some milliseconds.
	known atomic.Pointer[span]
}

// span is a time in which a schedule stays open, or stays closed. Its end is zero if that is for ever.
type span struct{ begin, end time.Time }

func (s *schedule) String() string { return shortList(s.windows) }

func (s *schedule) open(at time.Time) bool {
	return slices.ContainsFunc(s.windows, func(w window) bool { return w.holds(at) })
}

// spanAt tries each minute, which is right whatever a zone does to its clocks.
func (s *schedule) spanAt(at time.Time) span {
	if known := s.known.Load(); known != nil && !at.Before(known.begin) && at.Before(known.end) {
		return *known
	}
	begin, open := at.Truncate(time.Minute), s.open(at)
	for next := begin; next.Sub(begin) < horizon; next = next.Add(time.Minute) {
		if s.open(next) != open {
			s.known.Store(&span{begin, next})
			return span{begin, next}
		}
	}
	return span{begin: begin}
}

// describeBeginning is for a moment at which the schedule is closed. It uses the zone of the window that comes next.
func (s *schedule) describeBeginning(at time.Time) string {
	next := s.spanAt(at).end
	first := max(0, slices.IndexFunc(s.windows, func(w window) bool { return w.holds(next) }))
	return next.In(s.windows[first].zone).Format("Mon 2006-01-02 at 15:04 MST")
}

func parseHours(path *field.Path, written []v1.Hours) (_ *schedule, errs field.ErrorList) {
	if errs := checkLength(path, len(written), maxWindows); errs != nil {
		return nil, errs
	}
	s := &schedule{}
	for i, hours := range written {
		w, faults := parseWindow(path.Index(i), hours)
		s.windows, errs = append(s.windows, w), append(errs, faults...)
	}
	return s, errs
}

func parseWindow(path *field.Path, written v1.Hours) (w window, errs field.ErrorList) {
	w.Hours = written
	minutes := func(name, text string) int {
		clock, err := time.Parse("15:04", text)
		switch {
		case name == "to" && text == "24:00":
			return minutesPerDay
		case err != nil:
			errs = append(errs, field.Invalid(path.Child(name), text, `must be a time of day such as "09:00" or "18:30"`))
		}
		return clock.Hour()*60 + clock.Minute()
	}
	w.from, w.to = minutes("from", written.From), minutes("to", written.To)
	if w.from == w.to && errs == nil {
		errs = append(errs, field.Invalid(path.Child("to"), written.To, `must differ from "from"; a whole day is "00:00" to "24:00"`))
	}
	var err error
	// LoadLocation takes "" for UTC, and "Local" for whatever the replica's host has.
	if w.zone, err = time.LoadLocation(written.TimeZone); err != nil || written.TimeZone == "" ||
		strings.HasPrefix(strings.ToLower(written.TimeZone), "local") {
		w.zone = time.UTC
		errs = append(errs, field.Invalid(path.Child("timeZone"), written.TimeZone, "must name a time zone, such as Europe/Berlin or UTC"))
	}
	names := []string{"Sun", "Mon", "Tue", "Wed", "Thu", "Fri", "Sat"}
	if written.Days != nil {
		if faults := checkLength(path.Child("days"), len(written.Days), len(names)); faults != nil {
			return w, append(errs, faults...)
		}
	}
	for day, name := range names {
		w.days[day] = written.Days == nil || slices.Contains(written.Days, name)
	}
	for i, day := range written.Days {
		if !slices.Contains(names, day) {
			errs = append(errs, field.NotSupported(path.Child("days").Index(i), day, names))
		}
	}
	return w, errs
}
