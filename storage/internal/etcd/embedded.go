package etcd

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strings"
	"syscall"
	"time"

	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3rpc"
	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"google.golang.org/grpc"
	"google.golang.org/grpc/test/bufconn"
)

const startTimeout = 2 * time.Minute

// embedded is a one-member etcd that is reachable only from this process.
type embedded struct {
	etcd     *embed.Etcd
	server   *grpc.Server
	listener *bufconn.Listener
	disk     *disk
	// scratch is a folder to remove at the end, if the store was only looked at.
	scratch string
}

func embeddedConfig(options Options) *embed.Config {
	config := embed.NewConfig()
	config.Dir = options.Dir
	config.ListenClientUrls, config.ListenPeerUrls, config.AdvertiseClientUrls = nil, nil, nil
	config.QuotaBackendBytes = options.Quota
	config.EnableGRPCGateway = false
	// etcd keeps this many writes in memory for members that have fallen behind, of which there are none.
	config.SnapshotCatchUpEntries = 10
	config.AutoCompactionMode = embed.CompactorModePeriodic
	config.AutoCompactionRetention = options.History.String()
	// Compaction frees pages for reuse but never shrinks the file; a start does.
	if roomToDefragment(options.Dir) {
		config.BootstrapDefragThresholdMegabytes = 64
	}
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.New(zapcore.NewCore(
		zapcore.NewConsoleEncoder(zapcore.EncoderConfig{MessageKey: "message"}),
		zapcore.AddSync(logWriter{options.Log}), zapcore.ErrorLevel)))
	return config
}

// startEmbedded needs the folder to be locked: a second etcd on it would block,
// and can damage the first.
func startEmbedded(ctx context.Context, options Options) (e *embedded, err error) {
	if err := checkDatabase(options); err != nil {
		return nil, err
	}
	if !options.LookOnly {
		return start(ctx, options)
	}
	// Even a start writes to the log and the database.
	scratch, err := os.MkdirTemp("", "gatehouse-store-")
	if err != nil {
		return nil, err
	}
	if err = os.CopyFS(scratch, os.DirFS(options.Dir)); err == nil {
		options.Dir = scratch
		e, err = start(ctx, options)
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(scratch))
	}
	e.scratch = scratch
	return e, nil
}

func start(ctx context.Context, options Options) (*embedded, error) {
	etcd, err := embed.StartEtcd(embeddedConfig(options))
	if errors.Is(err, syscall.ENOSPC) {
		return nil, fmt.Errorf("starting etcd in %s: %w; it needs 256 MiB on that disk", options.Dir, err)
	} else if err != nil {
		return nil, fmt.Errorf("starting etcd in %s: %w; if the store is damaged, move it away and run `gatehouse restore`",
			options.Dir, err)
	}
	select {
	case <-etcd.Server.ReadyNotify():
	case <-etcd.Server.StopNotify():
		err = errors.New("it stopped")
	case <-time.After(startTimeout):
		err = fmt.Errorf("it was not ready within %s; if the store is damaged, move it away and run `gatehouse restore`", startTimeout)
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		etcd.Close()
		return nil, fmt.Errorf("starting etcd in %s: %w", options.Dir, err)
	}
	e := &embedded{etcd: etcd, listener: bufconn.Listen(256 << 10), disk: &disk{dir: options.Dir, server: etcd.Server}}
	e.disk.preallocate()
	e.server = v3rpc.Server(etcd.Server, nil, nil)
	go func() { _ = e.server.Serve(e.listener) }() // It ends only by stop.
	return e, nil
}

func (e *embedded) dial(ctx context.Context, _ string) (net.Conn, error) {
	return e.listener.DialContext(ctx)
}

func (e *embedded) stop() {
	e.server.Stop()
	e.etcd.Close()
	if e.scratch != "" {
		_ = os.RemoveAll(e.scratch) // It holds no secret in clear text.
	} else {
		keepNextLog(e.disk.dir)
	}
}

// logWriter passes etcd's errors to the gateway's log.
type logWriter struct{ log *slog.Logger }

func (w logWriter) Write(line []byte) (int, error) {
	w.log.Error("embedded etcd reported an error", "detail", strings.TrimSpace(string(line)))
	return len(line), nil
}
