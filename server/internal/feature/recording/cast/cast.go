// Package cast writes the lines of an asciicast v2.
//
// It trusts no text. Whatever bytes it is given, and however they are split, each line is valid
// JSON in UTF-8 and has no control character, so that printing a cast cannot act on a terminal.
package cast

import (
	"strconv"
	"time"
	"unicode"
	"unicode/utf8"
)

// The kinds of event.
const (
	Output = 'o'
	Input  = 'i'
	Resize = 'r'
)

// Header describes a session.
type Header struct {
	Began          time.Time
	Title, Command string
	// Terminal is false if the command had none, so that its lines end without a carriage return.
	Terminal bool
}

// Line gives the usual size, since it is written before the client tells its own.
func (h Header) Line() []byte {
	line := strconv.AppendInt([]byte(`{"version":2,"width":80,"height":24,"timestamp":`), h.Began.Unix(), 10)
	line = appendString(append(line, `,"title":`...), []byte(h.Title))
	if h.Command != "" {
		line = appendString(append(line, `,"command":`...), []byte(h.Command))
	}
	if !h.Terminal {
		line = append(line, `,"env":{"TERM":"dumb"}`...)
	}
	return append(line, "}\n"...)
}

// AppendEvent appends a line, unless the text is empty.
func AppendEvent(lines []byte, at time.Duration, kind byte, text []byte) []byte {
	if len(text) == 0 {
		return lines
	}
	lines = strconv.AppendFloat(append(lines, '['), at.Seconds(), 'f', 3, 64)
	return append(appendString(append(lines, ',', '"', kind, '"', ','), text), ']', '\n')
}

// appendString is not encoding/json, which leaves DEL and the C1 controls as they are.
func appendString(to, text []byte) []byte {
	const hex = "0123456789abcdef"
	to = append(to, '"')
	for _, r := range string(text) {
		switch {
		case r == '"' || r == '\\':
			to = utf8.AppendRune(append(to, '\\'), r)
		case r == '\n':
			to = append(to, `\n`...)
		case r == '\r':
			to = append(to, `\r`...)
		case r == '\t':
			to = append(to, `\t`...)
		case unicode.IsControl(r):
			to = append(to, '\\', 'u', '0', '0', hex[r>>4], hex[r&0xf])
		default:
			to = utf8.AppendRune(to, r)
		}
	}
	return append(to, '"')
}

// Text is one stream's bytes, whose characters may be split between writes.
type Text struct{ held []byte }

// Next holds back the beginning of a character, and returns what comes before it.
func (t *Text) Next(data []byte) []byte {
	if len(t.held) > 0 {
		data = append(t.Rest(), data...)
	}
	for at := len(data) - 1; at >= max(0, len(data)-utf8.UTFMax+1); at-- {
		if utf8.RuneStart(data[at]) {
			if !utf8.FullRune(data[at:]) {
				t.held, data = append(t.held, data[at:]...), data[:at]
			}
			break
		}
	}
	return data
}

// Rest returns what is held.
func (t *Text) Rest() (held []byte) {
	held, t.held = t.held, nil
	return held
}
