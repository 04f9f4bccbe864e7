package backup

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"log/slog"
	"time"

	"github.com/google/uuid"

	"github.com/gatehouse/gatehouse/internal/files/backupfile"
	"github.com/gatehouse/gatehouse/storage/internal/etcd"
	"github.com/gatehouse/gatehouse/storage/internal/registry"
)

// Options says how to restore.
type Options struct {
	// DropTokens restores no token.
	DropTokens bool
	// Undelete brings back what the store has deleted, save the tokens that it remembers as revoked.
	Undelete bool
	// SealKey is the one that the gateway will have. Secrets that it does not open are left out.
	SealKey []byte
	// Preserve gets what the store holds, before anything is changed. That is nil if the store is empty or half restored.
	Preserve func(*backupfile.Backup) error
	// Begun is called once no gateway would serve the store.
	Begun func() error
}

// Restore makes the store what a backup holds, but for what the store has revoked. The backup should have been verified.
func Restore(ctx context.Context, client *etcd.Client, from *backupfile.Backup, options Options, log *slog.Logger) error {
	state, err := client.State(ctx)
	if err == nil {
		err = client.Idle(state)
	}
	if err != nil {
		return err
	}
	m, err := newMerger(ctx, client, state, from.Header, options)
	if err != nil {
		return err
	}
	var replaced *backupfile.Backup
	if state.Format != 0 && state.Err == nil {
		if replaced, err = Take(ctx, client); err != nil {
			return err
		}
	}
	if err := options.Preserve(replaced); err != nil {
		return err
	}
	// What is kept of the store may need its format.
	rewrite, err := client.BeginRestore(ctx, state, max(from.Format, state.Format), commonLineage(state.Origin, from.Origin))
	if err != nil {
		return err
	}
	if err = options.Begun(); err == nil {
		err = write(ctx, client, rewrite, from, m)
	}
	if err == nil {
		err = rewrite.Finish(ctx, backupfile.Lineage{ID: uuid.NewString(), Ancestors: from.Seen()})
	}
	if err != nil {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		return fmt.Errorf("%w\nThe store is half restored, and no gateway starts on it. "+
			"Run the restore again; the store's revocations are still kept", err)
	}
	m.report(log, from.Header)
	return nil
}

// commonLineage is the lineage of a half restored store. What both sides had seen is missing from it
// only if it was deleted, wherever the restore stops and whichever backup the next one has.
func commonLineage(store, backup backupfile.Origin) backupfile.Lineage {
	seen, byStore := backup.Seen(), store.Seen()
	for id, revision := range seen {
		seen[id] = min(revision, byStore[id])
	}
	return backupfile.Lineage{Ancestors: seen}
}

// write goes through both sides in the order of their keys. It works in place, so a revocation
// that is kept is never out of the store.
func write(ctx context.Context, client *etcd.Client, rewrite *etcd.Rewrite, from *backupfile.Backup, m *merger) error {
	for _, folder := range registry.CopyFolders() {
		for old, err := range client.Scan(ctx, etcd.Range{Folder: folder}) {
			if err == nil {
				err = rewrite.Delete(ctx, old.Key)
			}
			if err != nil {
				return err
			}
		}
	}
	inStore := client.Scan(ctx, etcd.Range{Except: leftOut()})
	return join(restorable(from.Records), restorable(inStore), func(saved, current *backupfile.Record) error {
		if saved != nil && !saved.Expires.IsZero() && time.Now().After(saved.Expires) {
			saved = nil
		}
		return store(ctx, rewrite, m.merge(saved, current), current)
	})
}

func store(ctx context.Context, rewrite *etcd.Rewrite, wanted, current *backupfile.Record) error {
	switch {
	case wanted == nil && current == nil:
		return nil
	case wanted == nil:
		return rewrite.Delete(ctx, current.Key)
	case current == nil || !bytes.Equal(wanted.Value, current.Value):
		if err := rewrite.Put(ctx, *wanted); err != nil {
			return err
		}
	}
	second, has := registry.CopyKey(wanted.Key, wanted.Value)
	if !has {
		return nil
	}
	return rewrite.Put(ctx, backupfile.Record{Key: second, Value: wanted.Value, Expires: wanted.Expires})
}

// join visits each key of two sorted sequences, with nil for the side that lacks it.
func join(left, right records, visit func(l, r *backupfile.Record) error) error {
	next, stop := iter.Pull2(right)
	defer stop()
	r, rightErr, more := next()
	// catchUp visits what only the right side has before a record, or with nil before the end.
	catchUp := func(before *backupfile.Record) error {
		for ; rightErr == nil && more && (before == nil || r.Key < before.Key); r, rightErr, more = next() {
			if err := visit(nil, &r); err != nil {
				return err
			}
		}
		return rightErr
	}
	for l, err := range left {
		if err == nil {
			err = catchUp(&l)
		}
		if err == nil && more && r.Key == l.Key {
			err = visit(&l, &r)
			r, rightErr, more = next()
		} else if err == nil {
			err = visit(&l, nil)
		}
		if err != nil {
			return err
		}
	}
	return catchUp(nil)
}
