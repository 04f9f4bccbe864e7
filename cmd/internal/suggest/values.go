package suggest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"regexp"
)

// maxValue bounds one line, one event, or one EventList. An array of events may have any length.
const maxValue = 32 << 20

// maxNodes is more than an EventList of that size has.
const maxNodes = maxValue / 8

var errTooLong = fmt.Errorf("it has a line, an event or an EventList of more than %d MiB; is it an audit log?", maxValue>>20)

// eachValue calls visit with each line of a log, with each value that is spread over lines, and with each element of an
// array. visit must not keep the text.
func eachValue(log io.Reader, visit func([]byte)) error {
	lines := bufio.NewReader(log)
	beginsArray := regexp.MustCompile(`^[ \t]*\[\s*\{\s*"`)
	for text := []byte(nil); ; {
		var err error
		if start, _ := lines.Peek(1); len(start) == 1 && start[0] != '{' && beginsArray.Match(peek(lines)) {
			if err = eachElement(lines, visit); err != nil {
				return err
			}
			continue
		}
		text, err = appendLine(text[:0], lines)
		// A value that jq has spread over lines ends with a brace below its first one.
		if margin, spread := bytes.CutSuffix(bytes.TrimRight(text, " \t\r\n"), []byte("{")); spread && len(bytes.TrimSpace(margin)) == 0 {
			end := []byte(string(margin) + "}")
			for from := 0; err == nil && !bytes.HasPrefix(text[from:], end); {
				from = len(text)
				text, err = appendLine(text, lines)
			}
		}
		if err != nil && !errors.Is(err, io.EOF) {
			return err
		}
		if len(bytes.TrimSpace(text)) > 0 {
			visit(text)
		}
		if err != nil {
			return nil
		}
	}
}

func peek(lines *bufio.Reader) []byte {
	start, _ := lines.Peek(64) // A failure comes again when the line is read.
	return start
}

func appendLine(text []byte, lines *bufio.Reader) ([]byte, error) {
	for {
		part, err := lines.ReadSlice('\n')
		if len(text)+len(part) > maxValue {
			return nil, errTooLong
		}
		text = append(text, part...)
		if !errors.Is(err, bufio.ErrBufferFull) {
			return text, err
		}
	}
}

// eachElement reads one array, and nothing after it.
func eachElement(lines *bufio.Reader, visit func([]byte)) error {
	limited := &io.LimitedReader{R: upToBrackets{lines}, N: maxValue}
	decoder := json.NewDecoder(limited)
	_, err := decoder.Token()
	for err == nil && decoder.More() {
		var element json.RawMessage
		if err = decoder.Decode(&element); err == nil {
			limited.N = maxValue
			visit(element)
		}
	}
	if err == nil {
		_, err = decoder.Token()
	}
	if err != nil && limited.N == 0 {
		return errTooLong
	} else if err != nil {
		return fmt.Errorf("an array of events is cut short or is no JSON: %w", err)
	}
	return nil
}

// upToBrackets ends each read with the next "]", so that a decoder does not read past the end of an array.
type upToBrackets struct{ *bufio.Reader }

func (r upToBrackets) Read(p []byte) (int, error) {
	if _, err := r.Peek(1); err != nil {
		return 0, err
	}
	waiting, _ := r.Peek(min(r.Buffered(), len(p)))
	if at := bytes.IndexByte(waiting, ']'); at >= 0 {
		waiting = waiting[:at+1]
	}
	return r.Discard(copy(p, waiting))
}
