package auditor

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/files/timespan"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/observe/history"
)

// query is a request's parameters, checked.
type query struct {
	url.Values
	period history.Period
}

// readQuery refuses a parameter that it does not know, since a misspelt filter would select everything.
func readQuery(c *call.Call, known ...string) (q query, err error) {
	const maxBytes = 1 << 10
	q.Values = c.Request.URL.Query()
	q.Del("timeout") // client-go adds it.
	for name, given := range q.Values {
		switch {
		case !slices.Contains(known, name):
			return q, call.BadRequest("there is no parameter %.100q here; there are %s", name, strings.Join(known, ", "))
		case len(given) > 1 || len(given[0]) > maxBytes || !utf8.ValidString(given[0]):
			return q, call.BadRequest("the parameter %s must stand once, and be text of at most %d bytes", name, maxBytes)
		case slices.Contains([]string{"refused", "plot", "events", "unused", "use"}, name) && given[0] != "true" && given[0] != "false":
			return q, call.BadRequest("the parameter %s must be true or false", name)
		}
	}
	var zone *time.Location
	if name := q.Get("timeZone"); name != "" {
		if zone, err = time.LoadLocation(name); err != nil {
			return q, call.BadRequest("timeZone: %q is not one of the form Europe/Berlin", name)
		}
	}
	if q.period.Since, q.period.Until, err = timespan.Period(q.Get("since"), q.Get("until"), time.Now(), zone); err != nil {
		return q, call.BadRequest("%v", err)
	}
	return q, nil
}

func (q query) isSet(name string) bool { return q.Get(name) == "true" }

func (s *Service) search(c *call.Call) error {
	q, err := readQuery(c, "user", "cluster", "namespace", "verb", "resource", "name", "grant", "refused",
		"since", "until", "timeZone", "limit", "continue", "plot", "events")
	if err = cmp.Or(err, s.requireHistory()); err != nil {
		return err
	}
	filter, notes, err := s.filterOf(c, q)
	if err != nil {
		return err
	}
	limit, err := strconv.Atoi(cmp.Or(q.Get("limit"), "100"))
	if err != nil || limit < 1 || limit > historyapi.MaxPage {
		return call.BadRequest("limit must be a number from 1 to %d", historyapi.MaxPage)
	}
	after, err := history.ParseCursor(q.Get("continue"))
	if err != nil {
		return call.BadRequest("continue: %v", err)
	}
	leave, err := s.searches.take(c, "searches", 3, 64)
	if err != nil {
		return err
	}
	defer leave()
	page, err := s.page(c.Context(), filter, after, limit, q)
	if err != nil {
		return s.explain(c.Context(), err)
	}
	page.Notes = append(notes, page.Notes...)
	c.SetHeader("Content-Type", "application/json")
	c.SetHeader("Cache-Control", "no-store")
	_ = json.NewEncoder(c.Writer()).Encode(page) // It fails only if the client has gone.
	return nil
}

func (s *Service) page(ctx context.Context, f history.Filter, after history.Cursor, limit int, q query) (page historyapi.Page, _ error) {
	ctx, cancel := context.WithTimeout(ctx, 30*time.Second)
	defer cancel()
	done, err := budget.Turn(ctx)
	if err != nil {
		return page, err
	}
	defer done()
	page, err = s.History.Search(ctx, f, after, limit, q.isSet("events"))
	if err != nil || q.Get("continue") != "" {
		return page, err
	}
	coverage, err := s.History.Coverage(ctx, f.Period)
	page.Notes = s.notesOn(coverage)
	if err != nil || !q.isSet("plot") {
		return page, err
	}
	start, step, steps := stepsOf(cmp.Or(f.Since, coverage.Begins), cmp.Or(f.Until, time.Now()))
	var complete bool
	page.Plot, complete, err = s.History.Plot(ctx, f, start, step, steps)
	if !complete {
		page.Notes = append(page.Notes, "the plot lacks the older requests, since counting them takes too long; choose a shorter period")
	}
	return page, err
}

// stepsOf divides a period into at most about a hundred round steps.
func stepsOf(from, to time.Time) (start time.Time, step time.Duration, steps int) {
	const most, day = 100, 24 * time.Hour
	length := min(max(to.Sub(from), 0), 3650*day)
	step = (length / most).Truncate(day) + day
	for _, round := range []time.Duration{6 * time.Hour, 2 * time.Hour, time.Hour, 15 * time.Minute, 5 * time.Minute, time.Minute} {
		if length/round < most {
			step = round
		}
	}
	start = to.Add(-length).Truncate(step)
	return start, step, int(to.Sub(start)/step) + 1
}

// filterOf holds a caller to their own events, unless the verdict gives them everyone's.
func (s *Service) filterOf(c *call.Call, q query) (f history.Filter, notes []string, _ error) {
	f = history.Filter{
		Period: q.period, User: q.Get("user"), Cluster: q.Get("cluster"), Namespace: q.Get("namespace"), Name: q.Get("name"),
		Grant: q.Get("grant"), Refused: q.isSet("refused"),
	}
	if caller := c.Caller(); c.Verdict.View != access.Whole {
		self, hasUser := caller.Self()
		if !hasUser || cmp.Or(f.User, caller.User.Name) != caller.User.Name {
			return f, nil, call.Forbidden("user %q may search only their own history, with a credential that is bound to their User "+
				`and without --as; searching everyone's needs the verb "list" on history at the gateway, as in the role gatehouse:auditor`,
				caller.Real().Name)
		}
		f.User, f.UserUID = caller.User.Name, string(self)
	} else if _, err := s.PolicyOf(f.Cluster); err != nil && f.Cluster != "" {
		notes = append(notes, fmt.Sprintf("the gateway has no cluster %q now", f.Cluster))
	}
	if written := q.Get("resource"); written != "" && !s.resolve(written, &f) {
		notes = append(notes, fmt.Sprintf("the resource %q is not known; it is taken as it is written", identity.Redact(written)))
	}
	if verbs := strings.ToLower(q.Get("verb")); verbs != "" {
		f.Verbs = slices.Compact(slices.Sorted(strings.SplitSeq(verbs, ",")))
	}
	for _, verb := range f.Verbs {
		if !slices.Contains(strings.Fields("get list watch create update patch delete deletecollection post put head change-groups"),
			verb) {
			notes = append(notes, fmt.Sprintf("%.100q is no usual verb of a request; it is taken as it is written", identity.Redact(verb)))
		}
	}
	// Whoever has listed an object has read it.
	for one, many := range map[string][]string{"get": {"list", "watch"}, "delete": {"deletecollection"}} {
		if f.Name != "" && slices.Contains(f.Verbs, one) {
			f.Verbs = append(f.Verbs, many...)
		}
	}
	return f, notes, nil
}

// resolve takes a resource as kubectl does, in the filter's cluster or else in any.
func (s *Service) resolve(written string, f *history.Filter) (known bool) {
	var action v1.Action
	for _, name := range slices.Concat([]string{f.Cluster}, s.Clusters(), []string{s.Own.Target.Cluster}) {
		if policy, err := s.PolicyOf(name); err == nil && !known {
			action = v1.Action{Resource: written, Name: f.Name}
			known = policy.Catalog.Resolve(&action)
		}
	}
	f.Resource, f.Subresource, f.Name = action.Resource, action.Subresource, action.Name
	if strings.Contains(strings.Split(written, "/")[0], ".") {
		f.APIGroup = action.APIGroup
	}
	return known
}
