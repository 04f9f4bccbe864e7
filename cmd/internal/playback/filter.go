package playback

import (
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// screen passes on what draws, and nothing else.
type screen struct {
	scanner
	// alternate is the mode by which the second screen was entered, while it is shown.
	alternate string
}

func (s *screen) filter(text string) string {
	var out strings.Builder
	for t := range s.scan(text) {
		switch {
		case t.kind == character && (!unicode.IsControl(t.final) || strings.ContainsRune("\b\t\n\r", t.final)):
			out.WriteRune(t.final)
			// The cursor is saved, restored and moved, and lines are drawn.
		case t.kind == escape && (t.body == "" && strings.ContainsRune("78DEM", t.final) ||
			t.body == "(" && (t.final == '0' || t.final == 'B')):
			out.WriteString("\x1b" + t.body + string(t.final))
		case t.kind == sequence:
			out.WriteString(s.sequence(t))
		}
	}
	return out.String()
}

func (s *screen) sequence(t token) (allowed string) {
	body, private := strings.CutPrefix(t.body, "?")
	if strings.Trim(body, "0123456789;:") != "" {
		return ""
	}
	switch params := strings.Split(body, ";"); {
	case private && (t.final == 'h' || t.final == 'l'):
		for _, mode := range params {
			allowed += s.mode(mode, t.final)
		}
		return allowed
	case private:
		return ""
	case t.final == 'm':
		params = visible(params)
		if len(params) == 0 {
			return ""
		}
		body = strings.Join(params, ";")
	// 3 would erase the reviewer's own scrollback.
	case t.final == 'J' && slices.Contains([]string{"", "0", "1", "2"}, body):
	// With more parameters, this one tracks the mouse.
	case t.final == 'T' && len(params) == 1:
	// This is insertion.
	case (t.final == 'h' || t.final == 'l') && body == "4":
	case !strings.ContainsRune("@ABCDEFGHIKLMPSXZ`abdefrsu", t.final):
		return ""
	}
	return "\x1b[" + body + string(t.final)
}

// mode allows wrapping, the cursor's visibility and the second screen.
func (s *screen) mode(mode string, final rune) string {
	switch mode {
	case "47", "1047", "1049":
		s.alternate = ""
		if final == 'h' {
			s.alternate = mode
		}
	case "7", "25":
	default:
		return ""
	}
	return "\x1b[?" + mode + string(final)
}

// visible drops the attribute that conceals text.
func visible(params []string) (kept []string) {
	for len(params) > 0 {
		name, _, _ := strings.Cut(params[0], ":")
		code, _ := strconv.Atoi(name)
		n := 1
		// A colour's numbers follow it.
		if name == params[0] && (code == 38 || code == 48 || code == 58) && len(params) > 1 {
			n = map[string]int{"5": 3, "2": 5}[params[1]]
			if n == 0 || n > len(params) {
				return kept
			}
		}
		if code != 8 {
			kept = append(kept, params[:n]...)
		}
		params = params[n:]
	}
	return kept
}

// restore undoes all that filter lets through.
func (s *screen) restore() (undo string) {
	if s.alternate != "" {
		undo = s.mode(s.alternate, 'l')
	}
	// Resetting the margins moves the cursor, which is therefore saved around it.
	return undo + "\x1b7\x1b[r\x1b8\x1b[0m\x1b(B\x1b[4l\x1b[?7h\x1b[?25h\r\n"
}

// listing keeps the text alone. What would have overwritten a line begins a new one.
type listing struct {
	scanner
	// written is set if the line has text, and left if the cursor has since gone elsewhere.
	written, left bool
}

func (l *listing) filter(text string) string {
	var out strings.Builder
	for t := range l.scan(text) {
		switch {
		case t.kind == character && t.final == '\n':
			out.WriteByte('\n')
			l.written, l.left = false, false
		case t.kind == character && t.final == '\r', t.kind == sequence && strings.ContainsRune("ABEFHdf", t.final):
			l.left = l.written
		case t.kind == character && (!unicode.IsControl(t.final) || t.final == '\t'):
			if l.left {
				out.WriteByte('\n')
			}
			out.WriteRune(t.final)
			l.written, l.left = true, false
		}
	}
	return out.String()
}
