package audit

import (
	"context"
	"fmt"
	"io"
	"os"

	"gopkg.in/natefinch/lumberjack.v2"

	"github.com/gatehouse/gatehouse/server/internal/config"
)

// file writes events to a rotated file, or to stdout, a pipe or a device.
type file struct {
	settings config.Audit
	out      io.Writer
	// torn is set after a write that may have left half a line.
	torn  bool
	batch []byte
}

func (f *file) open() (err error) {
	path := f.settings.Path
	if path == config.Stdout {
		f.out = os.Stdout
		return nil
	}
	if info, statErr := os.Stat(path); statErr == nil && !info.Mode().IsRegular() {
		// Rotation would rename it. Read and write, so that a pipe needs no reader yet.
		f.out, err = os.OpenFile(path, os.O_RDWR|os.O_APPEND, 0)
	} else {
		f.out = &lumberjack.Logger{Filename: path, MaxSize: f.settings.MaxSizeMiB, MaxBackups: f.settings.MaxBackups}
		// lumberjack would move a file that it cannot open out of the way.
		if statErr == nil {
			var probe *os.File
			if probe, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0); err == nil {
				err = probe.Close()
			}
		}
		if err == nil {
			_, err = f.out.Write(nil)
		}
	}
	if err != nil {
		return fmt.Errorf("audit.path: %w; name a file that this user can write, or %q for stdout", err, config.Stdout)
	}
	return nil
}

func (f *file) write(_ context.Context, events []entry) error {
	f.batch = f.batch[:0]
	if f.torn {
		f.batch = append(f.batch, '\n')
	}
	for _, e := range events {
		f.batch = append(f.batch, e.line...)
	}
	n, err := f.out.Write(f.batch)
	f.torn = err != nil && (f.torn || n > 0)
	return err
}

func (*file) maintain(context.Context) {}
