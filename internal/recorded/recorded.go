// Package recorded is what the gateway, which records sessions, and its store, which keeps them, agree on.
// It trusts nothing, being types.
package recorded

import (
	"context"
	"errors"
	"iter"
	"time"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

// These say why a recording cannot begin or go on, and may be shown to its user.
var (
	ErrUserFull = errors.New("the user's recordings have reached recording.maxUserMiB")
	ErrFull     = errors.New("the recordings have reached recording.maxTotalMiB")
)

// Terms are what one recording is kept on.
type Terms struct {
	// UserBytes and TotalBytes are how far it may take its user's recordings, and everyone's.
	UserBytes, TotalBytes int64
	Retention             time.Duration
	// Failed is told if what Write has taken cannot be stored. It must not block.
	Failed func(error)
}

// Writer is an open recording. It is safe for concurrent use, and waits no longer than a context lasts.
type Writer interface {
	// Write takes whole lines, if the store has room for them. They are stored within a second.
	Write(ctx context.Context, lines []byte) error
	// Flush stores them now.
	Flush(ctx context.Context) error
	// Close ends the recording; incomplete says why a part is missing, if one is.
	Close(incomplete string) error
}

// Query selects a page of recordings, the newest first.
type Query struct {
	// User, if set, spares reading anyone else's.
	User  string
	Wants func(*v1.Recording) bool
	// Limit is 0 for all, and Continue is from the page before.
	Limit    int
	Continue string
}

// Cast is the text of a recording.
type Cast struct {
	Size  int64
	Parts iter.Seq2[[]byte, error]
}
