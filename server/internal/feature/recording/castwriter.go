package recording

import (
	"context"
	"sync"
	"time"

	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/server/internal/feature/recording/cast"
	"github.com/gatehouse/gatehouse/server/internal/feature/recording/channels"
)

const errTooLong = publicError("the recording has reached recording.maxSessionMiB")

// castWriter turns what both directions of a session carry into one cast.
type castWriter struct {
	writer recorded.Writer
	began  time.Time

	// mu keeps the events in the order of their times.
	mu sync.Mutex
	// bytesLeft is how many more bytes the cast may have.
	bytesLeft             int
	stdin, stdout, stderr cast.Text
	sizes                 channels.Sizes
}

// add returns once the data is sure of its room.
func (t *castWriter) add(ctx context.Context, channel channels.Channel, data []byte) error {
	if channel == channels.None || len(data) == 0 {
		return nil
	}
	if channel == channels.Status {
		// So a recording is whole by the time that its client exits.
		return t.writer.Flush(ctx)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	var lines []byte
	switch at := time.Since(t.began); channel {
	case channels.Stdin:
		lines = cast.AppendEvent(nil, at, cast.Input, t.stdin.Next(data))
	case channels.Stderr:
		lines = cast.AppendEvent(nil, at, cast.Output, t.stderr.Next(data))
	case channels.Resize:
		for _, size := range t.sizes.Next(data) {
			lines = cast.AppendEvent(lines, at, cast.Resize, []byte(size))
		}
	default:
		lines = cast.AppendEvent(nil, at, cast.Output, t.stdout.Next(data))
	}
	return t.write(ctx, lines)
}

func (t *castWriter) write(ctx context.Context, lines []byte) error {
	t.bytesLeft -= len(lines)
	if t.bytesLeft < 0 {
		return errTooLong
	}
	return t.writer.Write(ctx, lines)
}

func (t *castWriter) close(incomplete string) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	at := time.Since(t.began)
	rest := cast.AppendEvent(nil, at, cast.Input, t.stdin.Rest())
	rest = cast.AppendEvent(rest, at, cast.Output, append(t.stdout.Rest(), t.stderr.Rest()...))
	if len(rest) > 0 {
		_ = t.write(context.Background(), rest) // These are bytes of a character that never came whole.
	}
	return t.writer.Close(incomplete)
}
