package playback

import (
	"iter"
	"unicode"
)

// token is a character, or a whole control sequence of ECMA-48.
type token struct {
	kind tokenKind
	// final is the character, or the one that ends the sequence, and body is what came before it.
	final rune
	body  string
}

type tokenKind int

const (
	character tokenKind = iota
	// escape is ESC, and sequence is CSI.
	escape
	sequence
	// command is a string for the terminal itself, such as a title. None is ever reported.
	command
)

const (
	esc = 0x1b
	// A longer one is given up, so that one that never ends cannot hide what follows.
	maxSequence, maxCommand = 64, 256
)

// scanner splits output into tokens, across events.
type scanner struct {
	within tokenKind
	body   []rune
}

func (s *scanner) scan(text string) iter.Seq[token] {
	return func(yield func(token) bool) {
		for _, r := range text {
			if t, whole := s.next(r); whole && !yield(t) {
				return
			}
		}
	}
}

func (s *scanner) begin(kind tokenKind) { s.within, s.body = kind, s.body[:0] }

func (s *scanner) next(r rune) (_ token, whole bool) {
	switch {
	case r == esc:
		s.begin(escape)
	case r == 0x9b:
		s.begin(sequence)
	case r == 0x90 || r == 0x98 || r >= 0x9d && r <= 0x9f:
		s.begin(command)
	case unicode.IsControl(r) || s.within == character:
		s.begin(character)
		return token{final: r}, !unicode.Is(unicode.Bidi_Control, r)
	case s.within == command && len(s.body) < maxCommand,
		s.within == escape && r < '0' && len(s.body) < maxSequence,
		s.within == sequence && r < '@' && len(s.body) < maxSequence:
		s.body = append(s.body, r)
	case s.within == escape && len(s.body) == 0 && r == '[':
		s.begin(sequence)
	case s.within == escape && len(s.body) == 0 && (r == ']' || r == 'P' || r == 'X' || r == '^' || r == '_' || r == 'k'):
		s.begin(command)
	case s.within == command || r > '~' || r < '0' || s.within == sequence && r < '@':
		s.begin(character)
		return s.next(r)
	default:
		t := token{s.within, r, string(s.body)}
		s.begin(character)
		return t, true
	}
	return token{}, false
}
