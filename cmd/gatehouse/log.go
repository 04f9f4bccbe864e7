package main

import (
	"context"
	"io"
	"log/slog"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// logFlags returns the function that makes a command's logger, which Kubernetes' libraries then use too.
func logFlags(cmd *cobra.Command, levelUsage string) func() *slog.Logger {
	level := addChoice(cmd, "log-level", "", levelUsage, "info", "debug", "warn", "error")
	format := addChoice(cmd, "log-format", "", "how to log", "text", "json")
	return func() *slog.Logger {
		logger := newLogger(cmd.ErrOrStderr(), level.value, format.value)
		klog.SetSlogLogger(slog.New(libraryLog{logger.Handler()}))
		return logger
	}
}

func newLogger(w io.Writer, level, format string) *slog.Logger {
	var least slog.Level
	_ = least.UnmarshalText([]byte(level)) // The flag admits only what it reads.
	options := &slog.HandlerOptions{Level: least}
	if format == "json" {
		return slog.New(slog.NewJSONHandler(redacting{w}, options))
	}
	return slog.New(slog.NewTextHandler(redacting{w}, options))
}

// redacting is the last guard, for libraries that log what a client sent, such as a
// token in the wrong place. slog writes each record whole.
type redacting struct{ to io.Writer }

func (r redacting) Write(record []byte) (int, error) {
	_, err := io.WriteString(r.to, identity.Redact(string(record)))
	return len(record), err
}

// libraryLog passes on the errors of Kubernetes' libraries, and shows their remarks
// only at debug. Their verbose levels, which print headers and bodies, stay off.
type libraryLog struct{ slog.Handler }

func (l libraryLog) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && l.Handler.Enabled(ctx, demote(level))
}

func (l libraryLog) Handle(ctx context.Context, record slog.Record) error {
	if !l.Enabled(ctx, record.Level) {
		return nil
	}
	record.Level = demote(record.Level)
	return l.Handler.Handle(ctx, record)
}

func (l libraryLog) WithAttrs(attrs []slog.Attr) slog.Handler {
	return libraryLog{l.Handler.WithAttrs(attrs)}
}
func (l libraryLog) WithGroup(name string) slog.Handler { return libraryLog{l.Handler.WithGroup(name)} }

func demote(level slog.Level) slog.Level {
	if level < slog.LevelError {
		return slog.LevelDebug
	}
	return level
}
