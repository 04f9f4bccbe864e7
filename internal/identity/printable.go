package identity

import (
	"errors"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Printable quotes a client's text if a terminal would not show it as it is. kubectl prints a table's cells unchanged.
func Printable(text string) string {
	if text != "" && CheckText(text) != nil {
		return strconv.Quote(text)
	}
	return text
}

// CheckDisplayText checks one line for people to read, which is never compared with a name. Scripts and emoji
// need joiners and marks of direction, so only what breaks the line or reorders its neighbours is refused.
func CheckDisplayText(text string) error {
	disturbs := func(r rune) bool {
		isMark := r == '\u061c' || r == '\u200e' || r == '\u200f'
		return unicode.In(r, unicode.Cc, unicode.Zl, unicode.Zp, unicode.Bidi_Control) && !isMark
	}
	switch {
	case !utf8.ValidString(text):
		return errors.New("must be valid UTF-8")
	case strings.ContainsFunc(text, disturbs):
		return errors.New("must be one line, without control characters")
	case visibleText(text) == "":
		return errors.New("must not be blank")
	}
	return nil
}

// Quote is strconv.Quote, but leaves the invisible characters of ordinary text as they are.
func Quote(text string) string {
	if CheckDisplayText(text) != nil {
		return strconv.Quote(text)
	}
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
}
