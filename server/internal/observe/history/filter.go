package history

import (
	"slices"
	"strings"

	"github.com/gatehouse/gatehouse/internal/historyapi"
)

// Filter selects events. An empty field selects all.
type Filter struct {
	Period
	// UserUID, if set, must fit as well as User.
	User, UserUID                   string
	Cluster, Namespace, Name, Grant string
	Verbs                           []string
	APIGroup, Resource, Subresource string
	Refused                         bool
}

// selectsAll reports whether only the period counts.
func (f *Filter) selectsAll() bool {
	return f.User+f.Cluster+f.Namespace+f.Name+f.Grant+f.Resource == "" && f.Verbs == nil && !f.Refused
}

// condition is a part of a WHERE clause. Its text is only ever this package's own.
type condition struct {
	parts  []string
	values values
}

func (c *condition) and(text string, with ...any) {
	c.parts, c.values = append(c.parts, text), append(c.values, with...)
}

func (c *condition) andEquals(name, value string) {
	if value != "" {
		c.and(name+" = ?", column(value))
	}
}

// andIn demands that a column is the ID of a segment's row in a table, which meets a condition that may be empty.
func (c *condition) andIn(name, table string, segment int64, of condition) {
	if of.parts != nil {
		of.and("id >= ? AND id < ?", firstID(segment), firstID(segment+1))
		c.and(name+" IN (SELECT id FROM "+table+" WHERE "+of.String()+")", of.values...)
	}
}

func (c *condition) String() string { return strings.Join(c.parts, " AND ") }

// within returns the condition on a segment's events, which it calls e.
func (f *Filter) within(s *segment) (events condition) {
	segment := s.number
	since, until := f.microseconds()
	events.and("e.id >= ? AND e.id < ? AND e.time BETWEEN ? AND ?", firstID(segment), firstID(segment)+s.events, since, until)

	var callers condition
	callers.andEquals("user_name", f.User)
	callers.andEquals("user_uid", f.UserUID)
	events.andIn("e.caller", "history_callers", segment, callers)

	var kinds condition
	kinds.andEquals("cluster", f.Cluster)
	kinds.andEquals("api_group", f.APIGroup)
	kinds.andEquals("resource", f.Resource)
	kinds.andEquals("subresource", f.Subresource)
	if f.Verbs != nil {
		// Rules know a shell as a create, and kubectl opens one with a get.
		shells := ""
		if slices.Contains(f.Verbs, "create") {
			shells = " OR subresource IN ('exec', 'attach', 'portforward')"
		}
		kinds.and("(verb IN (" + listOf("?", len(f.Verbs)) + ")" + shells + ")")
		for _, verb := range f.Verbs {
			kinds.values = append(kinds.values, column(verb))
		}
	}
	if f.Grant != "" {
		kinds.and("replace(grants, ?, '') <> grants", column(","+f.Grant+","))
	}
	if f.Refused {
		kinds.and("outcome = ?", string(historyapi.Refused))
	}
	events.andIn("e.kind", "history_kinds", segment, kinds)
	f.selectObjects(&events, segment)
	return events
}

// selectObjects also takes the lists and watches that could have held an object: those of its namespace, and of all.
func (f *Filter) selectObjects(events *condition, segment int64) {
	name, namespace, collection := column(f.Name), column(f.Namespace), collectionKey(segment, column(f.Resource))
	switch {
	case name != "" && f.Resource != "":
		events.and("e.object_key IN (?, ?) AND e.name IN (?, '')", nameKey(segment, name), collection, name)
	case name != "":
		events.and("e.object_key = ? AND e.name = ?", nameKey(segment, name), name)
	}
	if namespace != "" && f.Resource != "" {
		events.and("e.namespace IN (?, '') AND (e.namespace <> '' OR e.object_key = ?)", namespace, collection)
	} else {
		events.andEquals("e.namespace", namespace)
	}
}
