package history

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	auditv1 "k8s.io/apiserver/pkg/apis/audit/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/historyapi"
	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/auditnote"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// searchTime is how long one answer looks for more. It then gives what it has, and says how to go on.
const searchTime = 3 * time.Second

// Cursor is an event's place in the order of searches. It gives no right, since each page is filtered anew.
type Cursor struct{ time, id int64 }

// ParseCursor takes no text for the beginning.
func ParseCursor(text string) (c Cursor, _ error) {
	if text == "" {
		return Cursor{math.MaxInt64, math.MaxInt64}, nil
	}
	if _, err := fmt.Sscanf(text, "%d.%d", &c.time, &c.id); err != nil || c.String() != text {
		return c, fmt.Errorf("%.100q is not from an earlier page", text)
	}
	return c, nil
}

func (c Cursor) String() string { return fmt.Sprintf("%d.%d", c.time, c.id) }

func newestFirst(a, b Cursor) int {
	return cmp.Or(cmp.Compare(b.time, a.time), cmp.Compare(b.id, a.id))
}

// Search returns the events that follow a cursor. No event ever changes its place, so pages neither repeat nor skip one.
func (h *History) Search(ctx context.Context, f Filter, after Cursor, limit int, withEvents bool) (page historyapi.Page, _ error) {
	found, next, err := h.find(ctx, f, after, limit)
	if err != nil {
		return page, err
	}
	page.Items, page.Continue = []historyapi.Row{}, next
	if len(found) == 0 {
		return page, nil
	}
	var ids values
	for _, at := range found {
		ids = append(ids, at.id)
	}
	var id int64
	var stored storedLine
	rows := map[int64]historyapi.Row{}
	err = h.reader.each(ctx, h.reader, "SELECT e.id, "+lineColumns+" FROM "+lineTables+" WHERE e.id IN ("+listOf("?", len(ids))+")", ids,
		append(values{&id}, stored.columns()...), func() error {
			row := rowOf(stored.appendTo(nil), withEvents)
			rows[id] = row
			return budget.Take(ctx, 2<<10+4*(len(row.URI)+len(row.Reason)+len(row.Event)))
		})
	for _, at := range found {
		if row, kept := rows[at.id]; kept { // It may have just grown too old.
			page.Items = append(page.Items, row)
		}
	}
	return page, err
}

func (h *History) find(ctx context.Context, f Filter, after Cursor, limit int) (found []Cursor, next string, _ error) {
	all, err := h.segments(ctx)
	if err != nil {
		return nil, "", err
	}
	since, until := f.microseconds()
	all = slices.DeleteFunc(all, func(s segment) bool { return s.events == 0 || !s.overlaps(since, min(until, after.time)) })
	slices.SortFunc(all, func(a, b segment) int { return cmp.Compare(b.latest, a.latest) })
	began := time.Now()
	for i, s := range all {
		if len(found) > limit && s.latest < found[limit].time {
			break
		}
		// What is later than all the other segments is complete.
		if rest := (Cursor{s.latest, math.MaxInt64}); i > 0 && time.Since(began) > searchTime && s.latest < min(after.time, all[0].latest) {
			found, next = slices.DeleteFunc(found, func(c Cursor) bool { return c.time <= rest.time }), rest.String()
			break
		}
		if found, err = h.findIn(ctx, f, &s, after, limit+1, found); err != nil {
			return nil, "", err
		}
	}
	if len(found) > limit {
		found, next = found[:limit], found[limit-1].String()
	}
	return found, next, nil
}

// findIn returns the first of some events and a segment's together.
func (h *History) findIn(ctx context.Context, f Filter, s *segment, after Cursor, limit int, found []Cursor) ([]Cursor, error) {
	if err := pace(ctx); err != nil {
		return nil, err
	}
	where := f.within(s)
	where.and("(e.time < ? OR e.time = ? AND e.id < ?)", after.time, after.time, after.id)
	// Both orders are the same. The first lets the database read the segment backwards, and the second makes it use an index.
	order := "e.id DESC"
	if f.User != "" || f.Name != "" {
		order = "e.time DESC, e.id DESC"
	}
	var at Cursor
	err := h.reader.each(ctx, h.reader, "SELECT e.time, e.id FROM history_events e WHERE "+where.String()+" ORDER BY "+order+" LIMIT ?",
		append(where.values, limit), values{&at.time, &at.id}, func() error {
			found = append(found, at)
			return nil
		})
	slices.SortFunc(found, newestFirst)
	return found[:min(len(found), limit)], err
}

// pace comes before work of some milliseconds, and lets other users go first.
func pace(ctx context.Context) error {
	return budget.Pace(ctx, 1<<20)
}

// rowOf goes by the line alone, so a search shows what the chain covers.
func rowOf(line []byte, withEvent bool) historyapi.Row {
	var e auditv1.Event
	if json.Unmarshal(line, &e) != nil || e.ResponseStatus == nil {
		return historyapi.Row{Outcome: historyapi.Unknown, Reason: "the stored event is damaged; export the history, and verify that"}
	}
	notes := e.Annotations
	row := historyapi.Row{
		Time: e.StageTimestamp.UTC(), Began: e.RequestReceivedTimestamp.UTC(), Open: e.Stage == auditv1.StageResponseStarted,
		AuditID: string(e.AuditID), User: e.User.Username, Credential: notes[auditnote.Credential],
		Action: v1.Action{Verb: e.Verb}, URI: e.RequestURI, Outcome: outcomeOf(&e), Code: e.ResponseStatus.Code,
		Reason: cmp.Or(notes[auditnote.Groups], notes[call.ClosedNote], e.ResponseStatus.Message, notes[auditnote.Reason]),
		Shown:  notes[auditnote.Shown], Grants: grantsOf(&e), Approval: notes[auditnote.Approval], Recording: notes[auditnote.Recording],
	}
	row.Cluster, row.Service = destinationOf(&e)
	if agent := e.User.Extra[identity.AgentExtra]; len(agent) > 0 {
		row.Agent = agent[0]
	}
	if e.ImpersonatedUser != nil {
		row.ImpersonatedUser = e.ImpersonatedUser.Username
	}
	if len(e.SourceIPs) > 0 {
		row.Source = e.SourceIPs[0]
	}
	if o := e.ObjectRef; o != nil {
		row.APIGroup, row.Resource, row.Subresource, row.Namespace, row.Name = o.APIGroup, o.Resource, o.Subresource, o.Namespace, o.Name
	} else {
		row.Path, _, _ = strings.Cut(e.RequestURI, "?")
	}
	if withEvent {
		// A rule in the mode Audit is not meant to show itself to those whom it binds.
		maps.DeleteFunc(e.Annotations, func(key, _ string) bool { return strings.Contains(key, "would-") })
		e.RequestObject, e.ResponseObject = nil, nil
		row.Event, _ = json.Marshal(e) // It has just been read.
	}
	return row
}
