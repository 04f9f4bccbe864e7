// Package reload keeps a value in step with the files that it is made from.
//
// It trusts those files. A value is built completely before it is swapped in, and
// a broken file keeps the last good value and is reported once. It compares
// contents whenever a file may have changed, so renames, symlink swaps and edits in place are all the same to it.
package reload

import (
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	interval = time.Second
	// settleTime covers file systems whose times are too coarse to tell two edits apart.
	settleTime = 3 * time.Second
	// thoroughInterval is how often files are read although nothing shows a change, as after `cp -p`.
	thoroughInterval = 5 * time.Minute
)

// Value is something made from files.
type Value[T any] struct {
	// Replaced, if set before Run, is called with each value that goes out of use.
	Replaced func(old *T)

	key     string
	files   func() []string
	load    func() (*T, error)
	current atomic.Pointer[T]
	digest  [sha256.Size]byte
	broken  atomic.Pointer[error]
	// seen has each file as it was at readAt, or nil for one that was not there.
	seen   map[string]fs.FileInfo
	readAt time.Time
}

// Files is for a value whose files are always the same.
func Files(paths ...string) func() []string { return func() []string { return paths } }

// New loads the first value. Messages name it by its configuration key.
func New[T any](key string, files func() []string, load func() (*T, error)) (*Value[T], error) {
	v := &Value[T]{key: key, files: files, load: load}
	// The digest comes first, so that a change during the load is seen later.
	v.digest = v.read()
	first, err := load()
	if err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	v.current.Store(first)
	return v, nil
}

// Get returns the last good value.
func (v *Value[T]) Get() *T { return v.current.Load() }

// Err says why the files' present content is not in use, or is nil.
func (v *Value[T]) Err() error {
	if err := v.broken.Load(); err != nil {
		return *err
	}
	return nil
}

// Run follows the files until the context ends. On a nil Value it does nothing.
func (v *Value[T]) Run(ctx context.Context, log *slog.Logger) {
	if v == nil {
		return
	}
	for sleep.UntilTick(ctx, interval) {
		if v.mayHaveChanged() {
			v.refresh(log)
		}
	}
}

// mayHaveChanged spares a gateway with a thousand kubeconfigs from parsing each every second.
func (v *Value[T]) mayHaveChanged() bool {
	for path, was := range v.seen {
		now, _ := os.Stat(path)
		switch {
		case now == nil && was == nil:
		case now == nil, was == nil, v.readAt.Sub(was.ModTime()) < settleTime,
			!os.SameFile(was, now), !was.ModTime().Equal(now.ModTime()), was.Size() != now.Size(), was.Mode() != now.Mode():
			return true
		}
	}
	return v.Err() != nil || time.Since(v.readAt) > thoroughInterval
}

func (v *Value[T]) refresh(log *slog.Logger) {
	digest := v.read()
	if digest == v.digest {
		return
	}
	v.digest = digest
	next, err := v.load()
	v.broken.Store(&err)
	if err != nil {
		log.Error("a changed file is broken; the last good one stays in use", "key", v.key, "error", err)
		return
	}
	if old := v.current.Swap(next); v.Replaced != nil {
		v.Replaced(old)
	}
	log.Info("reloaded", "key", v.key)
}

func (v *Value[T]) read() [sha256.Size]byte {
	var all []byte
	v.seen, v.readAt = map[string]fs.FileInfo{}, time.Now()
	for _, path := range v.files() {
		v.seen[path], _ = os.Stat(path)
		data, err := os.ReadFile(path)
		all = fmt.Appendf(all, "%x %t\n", sha256.Sum256(data), err == nil)
	}
	return sha256.Sum256(all)
}
