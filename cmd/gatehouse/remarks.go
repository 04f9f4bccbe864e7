package main

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gatehouse/gatehouse/internal/identity"
)

// remarkLogger turns a log into a command's remarks.
func remarkLogger(cmd *cobra.Command) *slog.Logger { return slog.New(remarks{cmd: cmd}) }

type remarks struct {
	cmd   *cobra.Command
	attrs []slog.Attr
}

func (remarks) Enabled(_ context.Context, level slog.Level) bool { return level >= slog.LevelInfo }

func (r remarks) Handle(_ context.Context, record slog.Record) error {
	var fields []string
	record = record.Clone()
	record.AddAttrs(r.attrs...)
	for attr := range record.Attrs {
		fields = append(fields, attr.String())
	}
	line := record.Message
	if len(fields) > 0 {
		line += ": " + strings.Join(fields, ", ")
	}
	if record.Level >= slog.LevelWarn {
		line = "Warning: " + line
	}
	remark(r.cmd, "%s.", identity.Redact(line))
	return nil
}

func (r remarks) WithAttrs(attrs []slog.Attr) slog.Handler {
	return remarks{r.cmd, slices.Concat(r.attrs, attrs)}
}

func (r remarks) WithGroup(string) slog.Handler { return r }
