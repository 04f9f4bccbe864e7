// Package playback shows a recorded session to whoever reviews it.
//
// It trusts nothing that was recorded. Only text, colours and cursor movement reach a terminal, so a
// recording cannot make one answer, or set its clipboard, title or keys; and the terminal is put back afterwards.
package playback

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strings"
	"time"

	"github.com/gatehouse/gatehouse/cmd/internal/output"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

// Cast is an asciicast v2, whose events can be read once.
type Cast struct {
	Title, Command string
	lines          *json.Decoder
}

// Open reads the header.
func Open(r io.Reader) (*Cast, error) {
	var header struct {
		Version        int
		Title, Command string
	}
	lines := json.NewDecoder(r)
	if err := lines.Decode(&header); err != nil || header.Version != 2 {
		return nil, errors.New("the recording is not an asciicast v2")
	}
	return &Cast{header.Title, header.Command, lines}, nil
}

type event struct {
	seconds    float64
	kind, text string
}

func (c *Cast) events(kind string) iter.Seq2[event, error] {
	return func(yield func(event, error) bool) {
		for line := 2; ; line++ {
			var e event
			if err := c.lines.Decode(&[]any{&e.seconds, &e.kind, &e.text}); errors.Is(err, io.EOF) {
				return
			} else if err != nil {
				yield(e, fmt.Errorf("line %d of the recording cannot be read", line))
				return
			}
			if e.kind == kind && !yield(e, nil) {
				return
			}
		}
	}
}

// Pace is how fast to play.
type Pace struct {
	Speed    float64
	MaxPause time.Duration
}

// Play writes the output to a terminal, as it came in time. The context's end stops it, and is no error.
func (c *Cast) Play(ctx context.Context, terminal io.Writer, pace Pace) (err error) {
	var s screen
	defer func() {
		_, failed := io.WriteString(terminal, s.restore())
		err = errors.Join(err, failed)
	}()
	due, before := time.Now(), 0.0
	for e, err := range c.events("o") {
		if err != nil {
			return err
		}
		pause := min(max(e.seconds-before, 0), pace.MaxPause.Seconds()) / pace.Speed
		due, before = due.Add(time.Duration(pause*float64(time.Second))), e.seconds
		sleep.For(ctx, time.Until(due))
		if ctx.Err() != nil {
			break
		}
		if _, err := io.WriteString(terminal, s.filter(e.text)); err != nil {
			return err
		}
	}
	return nil
}

// WriteText writes the output with no control but tabs and line breaks, so that nothing in it is overwritten or hidden.
func (c *Cast) WriteText(w io.Writer) error {
	var l listing
	return c.write(w, "o", l.filter)
}

// WriteInput writes what was typed, with its control keys spelled out.
func (c *Cast) WriteInput(w io.Writer) error {
	breaks := strings.NewReplacer("\r\n", "\n", "\r", "\n")
	return c.write(w, "i", func(text string) string { return output.Lines(breaks.Replace(text)) })
}

func (c *Cast) write(w io.Writer, kind string, filter func(string) string) error {
	out := bufio.NewWriter(w)
	for e, err := range c.events(kind) {
		if err != nil {
			return errors.Join(err, out.Flush())
		}
		_, _ = out.WriteString(filter(e.text)) // Flush reports it.
	}
	return out.Flush()
}
