package recordings

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sync/semaphore"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/internal/recorded"
	"github.com/gatehouse/gatehouse/internal/sleep"
)

const (
	// What has come in each second is stored as a piece. The pieces are replaced by one chunk when they
	// reach either bound, which compresses far better, and takes one key.
	chunkBytes, chunkPieces = 128 << 10, 64
	flushEvery              = time.Second
	// saveEvery is how far a record may lag behind its text.
	saveEvery = 10 * time.Second
	// leaseTime is how long a recording seems to go on after its writer has died.
	leaseTime = 15 * time.Second
	// retryTimeout outlasts an election in etcd.
	retryTimeout = 8 * time.Second
	// Room is claimed in growing steps, so that few writes wait for a claim, and little lies unused.
	minStep, maxStep = 32 << 10, 1 << 20
)

var (
	errGone   = errors.New("the recording has been deleted, or the store's format has changed")
	errClosed = errors.New("the recording has ended")
)

type writer struct {
	*Archive
	terms recorded.Terms
	// stop ends run, and returns once it has.
	stop func()

	// turn guards the rest. It is held while the store is asked, so a session stands still when the store does.
	turn   *semaphore.Weighted
	record record
	lease  clientv3.LeaseID
	// tail is the text from the offset tailAt on, which no chunk has yet. Its first pieced bytes are in pieces.
	tail   []byte
	tailAt int64
	pieced int
	pieces []string
	// fixedRoom is what the record and the chunks take, and pieceRoom what the pieces do.
	fixedRoom, pieceRoom int64
	// err is set for good.
	err error
}

// Begin stores a recording's description and its first line.
func (a *Archive) Begin(ctx context.Context, about *v1.Recording, header []byte, terms recorded.Terms) (recorded.Writer, error) {
	w := &writer{
		Archive:   a,
		terms:     terms,
		turn:      semaphore.NewWeighted(1),
		tail:      slices.Clone(header),
		fixedRoom: roomOfRecord,
		record: record{
			Name:             about.Name,
			Began:            about.CreationTimestamp.UTC(),
			Status:           about.Status,
			RetentionSeconds: int64(terms.Retention / time.Second),
		},
	}
	r, first := &w.record, w.pack(w.record.Name, 0, header)
	if command := r.Status.Command; command != "" {
		r.SealedCommand, r.Status.Command = a.sealer.Seal(r.commandLabel(), []byte(command)), ""
	}
	w.pieces, w.pieced, w.pieceRoom = []string{first.key}, len(header), first.room()
	err := retry(ctx, func(ctx context.Context) error {
		return a.updateUsage(ctx, r, func(s usage) (_ int64, _ []clientv3.Op, err error) {
			// The lease comes after the check, so that a refusal costs etcd no write.
			if r.Room, err = w.reserve(s, w.needs(0)); err == nil && w.lease == clientv3.NoLease {
				err = w.takeLease(ctx)
			}
			return r.Room, []clientv3.Op{
				w.save(), first.put(), w.putLive(),
				clientv3.OpPut(a.key(nameFolder, r.Name), r.id()), clientv3.OpPut(a.key(userFolder, r.owner()+"/"+r.id()), ""),
			}, err
		})
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(budget.NewContext(context.WithoutCancel(ctx), nil))
	stopped := make(chan struct{})
	w.stop = func() { cancel(); <-stopped }
	go func() { defer close(stopped); w.run(ctx) }()
	return w, nil
}

// retry repeats a write for as long as another try may help.
func retry(ctx context.Context, write func(context.Context) error) error {
	// Recordings have limits of their own, so they are no part of a user's budget of writes.
	ctx, cancel := context.WithTimeout(budget.NewContext(ctx, nil), retryTimeout)
	defer cancel()
	for {
		err := write(ctx)
		for _, final := range []error{nil, errGone, recorded.ErrFull, recorded.ErrUserFull, rpctypes.ErrNoSpace} {
			if errors.Is(err, final) {
				return err
			}
		}
		if !sleep.For(ctx, 250*time.Millisecond) {
			return err
		}
	}
}

func (w *writer) run(ctx context.Context) {
	ticker := time.NewTicker(flushEvery)
	defer ticker.Stop()
	for renewed := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if err := w.Flush(ctx); err != nil {
			if ctx.Err() == nil {
				w.terms.Failed(err)
			}
			return
		}
		// A failure loses nothing, and is tried again at the next tick.
		if time.Since(renewed) > leaseTime/5 && w.renew(ctx) == nil {
			renewed = time.Now()
		}
	}
}

func (w *writer) takeLease(ctx context.Context) error {
	granted, err := w.client.Grant(ctx, int64(leaseTime/time.Second))
	if err == nil {
		w.lease = granted.ID
	}
	return err
}

func (w *writer) putLive() clientv3.Op {
	return clientv3.OpPut(w.key(liveFolder, w.record.Name), "", clientv3.WithLease(w.lease))
}

// renew needs no turn: while run lasts, nothing else touches the lease.
func (w *writer) renew(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, flushEvery*2)
	defer cancel()
	_, err := w.client.KeepAliveOnce(ctx, w.lease)
	if errors.Is(err, rpctypes.ErrLeaseNotFound) {
		lapsed := w.lease
		if err = w.takeLease(ctx); err == nil {
			_, err = w.commit(ctx, nil, w.putLive())
		}
		if err != nil {
			w.lease = lapsed
		}
	}
	return err
}

// locked runs do under the writer's lock. A failure ends the writer, unless the caller merely stopped waiting.
func (w *writer) locked(ctx context.Context, do func() error) error {
	if err := w.turn.Acquire(ctx, 1); err != nil {
		return err
	}
	defer w.turn.Release(1)
	if w.err != nil {
		return w.err
	}
	err := do()
	if ctx.Err() == nil {
		w.err = err
	}
	return err
}

func (w *writer) Write(ctx context.Context, lines []byte) error {
	return w.locked(ctx, func() error {
		if need := w.needs(len(lines)); need > w.record.Room {
			if err := retry(ctx, func(ctx context.Context) error { return w.grow(ctx, need) }); err != nil {
				return err
			}
		}
		w.tail = append(w.tail, lines...)
		if len(w.tail) < chunkBytes {
			return nil
		}
		return w.storeChunk(ctx)
	})
}

func (w *writer) Flush(ctx context.Context) error {
	return w.locked(ctx, func() error {
		switch {
		case w.pieced == len(w.tail) && (w.record.Status.Bytes == w.size() || time.Since(w.record.Saved) < saveEvery):
			return nil
		case w.pieced == len(w.tail):
			return w.write(ctx, true)
		case len(w.pieces) >= chunkPieces:
			return w.storeChunk(ctx)
		}
		piece := w.pack(w.record.Name, w.tailAt+int64(w.pieced), w.tail[w.pieced:])
		// Even if it fails it may be stored, and must then go with the others.
		w.pieces = append(w.pieces, piece.key)
		err := w.write(ctx, time.Since(w.record.Saved) >= saveEvery, piece.put())
		if err == nil {
			w.pieced, w.pieceRoom = len(w.tail), w.pieceRoom+piece.room()
		}
		return err
	})
}

func (w *writer) size() int64 { return w.tailAt + int64(len(w.tail)) }

// needs is the room that is enough even if more bytes, and those that wait, do not compress.
func (w *writer) needs(more int) int64 {
	return w.fixedRoom + w.pieceRoom + int64(len(w.tail)-w.pieced+more) + 4*roomOfKey
}

// reserve returns at least what is needed, and a step more if that is free.
func (w *writer) reserve(s usage, need int64) (int64, error) {
	switch {
	case s.user+need > w.terms.UserBytes:
		return 0, recorded.ErrUserFull
	case s.total+need > w.terms.TotalBytes:
		return 0, recorded.ErrFull
	}
	return min(need+min(max(need/4, minStep), maxStep), w.terms.UserBytes-s.user, w.terms.TotalBytes-s.total), nil
}

func (w *writer) grow(ctx context.Context, need int64) error {
	grown := w.record
	err := w.updateUsage(ctx, &grown, func(s usage) (_ int64, _ []clientv3.Op, err error) {
		if s.stored == nil {
			return 0, nil, errGone
		}
		grown.Room, err = w.reserve(s, need)
		return grown.Room, []clientv3.Op{w.put(&grown)}, err
	})
	if err == nil {
		w.record.Room = grown.Room
	}
	return err
}

// save is for a transaction after which all of the text is stored.
func (w *writer) save() clientv3.Op {
	w.record.Saved, w.record.Status.Bytes = time.Now().UTC(), w.size()
	return w.put(&w.record)
}

func (w *writer) write(ctx context.Context, withRecord bool, ops ...clientv3.Op) error {
	if withRecord {
		ops = append(ops, w.save())
	}
	return retry(ctx, func(ctx context.Context) error {
		reply, err := w.commit(ctx, []clientv3.Cmp{
			clientv3.Compare(clientv3.CreateRevision(w.key(indexFolder, w.record.id())), ">", 0),
			clientv3.Compare(clientv3.Value(w.client.FormatKey()), "=", strconv.Itoa(w.client.Format())),
		}, ops...)
		if err == nil && !reply.Succeeded {
			return errGone
		}
		return err
	})
}

// chunk returns what replaces the pieces by the whole tail, and the room that this takes.
func (w *writer) chunk() (ops []clientv3.Op, room int64) {
	if len(w.tail) == 0 {
		return nil, 0
	}
	whole := w.pack(w.record.Name, w.tailAt, w.tail)
	for _, key := range slices.Compact(slices.Clone(w.pieces)) {
		if key != whole.key {
			ops = append(ops, clientv3.OpDelete(key))
		}
	}
	return append(ops, whole.put()), whole.room()
}

func (w *writer) storeChunk(ctx context.Context) error {
	ops, room := w.chunk()
	err := w.bulk.WaitN(ctx, int(room))
	if err == nil {
		err = w.write(ctx, true, ops...)
	}
	if err == nil {
		w.tail, w.tailAt, w.fixedRoom = nil, w.size(), w.fixedRoom+room
		w.pieces, w.pieced, w.pieceRoom = nil, 0, 0
	}
	return err
}

// Close tries even after a failure. If it fails too, the lease's end shows the recording as cut off.
func (w *writer) Close(incomplete string) error {
	w.stop()
	_ = w.turn.Acquire(context.Background(), 1) // It fails only when its context ends.
	defer w.turn.Release(1)
	w.err = errClosed
	ops, room := w.chunk()
	w.record.Room, w.record.Status.Incomplete, w.record.Status.EndedAt = w.fixedRoom+room, incomplete, metav1.Now()
	ops = append(ops, w.save())
	return retry(context.Background(), func(ctx context.Context) error {
		err := w.updateUsage(ctx, &w.record, func(s usage) (int64, []clientv3.Op, error) {
			if s.stored == nil {
				return 0, nil, errGone
			}
			return w.record.Room, ops, nil
		})
		if err == nil {
			_, _ = w.client.Revoke(ctx, w.lease) // Otherwise it ends by itself.
		}
		return err
	})
}
