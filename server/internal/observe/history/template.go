package history

import (
	"bytes"
	"strings"
)

// An event's line is stored in three parts, since most of it repeats. The template is shared by all requests of a kind, and has holes.
// What fills them is in the caller's row, or the event's own. Filling gives back exactly the bytes that were hashed.
//
// A hole is a control character, which a line of JSON never has. These are a stored format.
const (
	holeID byte = iota + 1
	holeQuery
	holeReceived
	holeNoted
	holeUser
	holeCredential
	holeNamespace
	holeName
)

// separator stands between the fillings in one column.
const separator = "\x1f"

// cutLine is a line without its repeating parts.
type cutLine struct{ template, ofEvent, ofCaller []byte }

// cut reuses the room that it has. A filling that it does not find stays in the template.
func (c *cutLine) cut(line []byte, namespace, name string) {
	c.template, c.ofEvent, c.ofCaller = c.template[:0], c.ofEvent[:0], c.ofCaller[:0]
	// take makes a hole of what follows after, up to the first of some ends.
	take := func(hole byte, into *[]byte, after int, ends ...string) {
		for _, end := range ends {
			if length := bytes.Index(line[max(after, 0):], []byte(end)); after >= 0 && length >= 0 {
				c.template = append(append(c.template, line[:after]...), hole)
				*into, line = append(*into, line[after:after+length]...), line[after+length:]
				break
			}
		}
		*into = append(*into, separator...)
	}
	// An object in a body may have the same keys, so those that follow it are looked for from the end.
	behind := func(key string, index func(s, sep []byte) int) int {
		if at := index(line, []byte(key)); at >= 0 {
			return at + len(key)
		}
		return -1
	}
	take(holeID, &c.ofEvent, behind(`"auditID":"`, bytes.Index), `"`)
	const endOfURI = `","verb":"`
	query := bytes.Index(line, []byte(endOfURI))
	if at := bytes.IndexByte(line[:max(query, 0)], '?'); at >= 0 {
		query = at
	}
	take(holeQuery, &c.ofEvent, query, endOfURI)
	take(holeUser, &c.ofCaller, behind(`,"user":`, bytes.Index), `,"objectRef":{`, `,"responseStatus":{`)
	take(holeReceived, &c.ofEvent, behind(`"requestReceivedTimestamp":"`, bytes.LastIndex), `"`)
	take(holeNoted, &c.ofEvent, behind(`"stageTimestamp":"`, bytes.Index), `"`)
	take(holeCredential, &c.ofCaller, behind(`"gatehouse.auth/credential":"`, bytes.Index), `"`)
	c.template = withHoles(append(c.template, line...), namespace, name)
}

// withHoles makes a hole of a namespace and a name, wherever one stands as a whole between slashes or quotes. It works in place.
func withHoles(text []byte, namespace, name string) []byte {
	return withHole(withHole(text, name, holeName), namespace, holeNamespace)
}

func withHole(text []byte, word string, hole byte) []byte {
	const edges = "/\"\\" + string(rune(holeQuery))
	out := text[:0]
	for word != "" {
		at := bytes.Index(text, []byte(word))
		if at < 0 {
			break
		}
		end := at + len(word)
		if at > 0 && strings.IndexByte(edges, text[at-1]) >= 0 && (end == len(text) || strings.IndexByte(edges, text[end]) >= 0) {
			out = append(append(out, text[:at]...), hole)
		} else {
			out = append(out, text[:end]...)
		}
		text = text[end:]
	}
	return append(out, text...)
}

// storedLine is what the database has of a line.
type storedLine struct{ template, ofEvent, ofCaller, namespace, name string }

// The columns and the tables that a storedLine comes from.
const (
	lineColumns = "k.template, e.parts, c.parts, e.namespace, e.name"
	lineTables  = "history_events e JOIN history_kinds k ON k.id = e.kind JOIN history_callers c ON c.id = e.caller"
)

func (s *storedLine) columns() values {
	return values{&s.template, &s.ofEvent, &s.ofCaller, &s.namespace, &s.name}
}

// appendTo fills the template.
func (s *storedLine) appendTo(line []byte) []byte {
	fillings := [holeName + 1]string{holeNamespace: s.namespace, holeName: s.name}
	ofEvent, ofCaller := s.ofEvent, s.ofCaller
	for hole := holeID; hole <= holeNoted; hole++ {
		fillings[hole], ofEvent, _ = strings.Cut(ofEvent, separator)
	}
	for hole := holeUser; hole <= holeCredential; hole++ {
		fillings[hole], ofCaller, _ = strings.Cut(ofCaller, separator)
	}
	from := 0
	for i := range len(s.template) {
		if hole := s.template[i]; hole <= holeName {
			line, from = append(append(line, s.template[from:i]...), fillings[hole]...), i+1
		}
	}
	return append(line, s.template[from:]...)
}
