package etcd

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"golang.org/x/time/rate"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/internal/budget"
)

const (
	// writePeriod is the time in which a budget of writes refills. It is how long an embedded etcd keeps its history.
	writePeriod = 10 * time.Minute
	// defaultWrites is a user's budget, unless a 32nd of the quota is less.
	defaultWrites = 16 << 20
	// perWrite is for etcd's own records of a write, and for the room that is lost in its pages.
	perWrite = 512
	// spenders bounds the budgets that are remembered. A forgotten user starts with a full one.
	spenders = 100_000
)

type urgentKey struct{}

// urgent marks a write that takes access away. It may use the reserves of the quota and of the disk.
func urgent(ctx context.Context) context.Context { return context.WithValue(ctx, urgentKey{}, true) }

// writeGuard sees each request to etcd before it is sent, and keeps the last of the store's room for taking access away.
// etcd itself refuses those writes too once its quota is reached.
type writeGuard struct {
	// disk is nil for an external etcd.
	disk *disk
	// quota is etcd's. used is how much of that was in use when it was last asked, and what has been written since.
	quota, used atomic.Int64

	mu      sync.Mutex
	budgets *simplelru.LRU[spender, *rate.Limiter]
}

// spender has further budgets for urgent writes and for logins, so that their other writes never keep them from revoking.
type spender struct {
	budget.Owner
	urgent, forLogin bool
}

func newWriteGuard(quota int64) *writeGuard {
	g := &writeGuard{}
	g.quota.Store(quota)
	g.budgets, _ = simplelru.NewLRU[spender, *rate.Limiter](spenders, nil) // It fails only for a size of 0.
	return g
}

func (g *writeGuard) intercept(
	ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, send grpc.UnaryInvoker, options ...grpc.CallOption,
) error {
	writes, adds := classify(request)
	isUrgent := !adds || ctx.Value(urgentKey{}) != nil
	if writes && g.disk != nil {
		if err := g.disk.check(isUrgent); err != nil {
			return apierrors.NewServiceUnavailable(err.Error())
		}
	}
	if message, ok := request.(proto.Message); ok && adds {
		if err := g.spend(ctx, int64(proto.Size(message)+perWrite), isUrgent, time.Now()); err != nil {
			return err
		}
	}
	return send(ctx, method, request, reply, conn, options...)
}

// classify says whether a request to etcd changes anything, and whether it stores more than deletions.
func classify(request any) (writes, adds bool) {
	switch r := request.(type) {
	case *etcdserverpb.PutRequest, *etcdserverpb.LeaseGrantRequest:
		return true, true
	case *etcdserverpb.DeleteRangeRequest, *etcdserverpb.LeaseRevokeRequest, *etcdserverpb.CompactionRequest:
		return true, false
	case *etcdserverpb.TxnRequest:
		for _, op := range slices.Concat(r.GetSuccess(), r.GetFailure()) {
			writes = writes || op.GetRequestRange() == nil
			adds = adds || op.GetRequestPut() != nil || op.GetRequestTxn() != nil
		}
	}
	return writes, adds
}

// crowded and full are the shares of the quota past which the largest writers are refused, and then everyone.
func (g *writeGuard) crowded() bool { return g.used.Load() > g.quota.Load()/2 }
func (g *writeGuard) full() bool    { return g.used.Load() > g.quota.Load()*3/4 }

func (g *writeGuard) fullError() error {
	return fmt.Errorf("the gateway's store has used three quarters of its etcd quota of %d MiB, storage.quotaMiB, "+
		"and keeps the rest for revoking, disabling, deleting and deny rules. Delete tokens or recordings, "+
		"have an external etcd compact its history, or raise the quota", g.quota.Load()>>20)
}

func (g *writeGuard) spend(ctx context.Context, bytes int64, isUrgent bool, now time.Time) error {
	owner, allowance, counted := budget.Spender(ctx)
	allowed := allowance.Bytes
	// The gateway's own writes go on for longer, since replicas need them to end each other's sessions.
	if !isUrgent && (counted && !allowance.ForLogin && g.full() || g.used.Load() > g.quota.Load()*7/8) {
		return apierrors.NewServiceUnavailable(g.fullError().Error())
	}
	if counted && !owner.Exempt {
		if allowed == 0 {
			allowed = min(defaultWrites, max(g.quota.Load()/32, 1<<20))
		}
		if wait := g.take(spender{owner, isUrgent, allowance.ForLogin}, bytes, allowed, now); wait > 0 {
			return apierrors.NewTooManyRequests(fmt.Sprintf("Gatehouse takes no more writes to its store from %s for now: the budget is "+
				"%d MiB in ten minutes, by storeWritesMiB of limits.callers, and a quarter of that while the store is half full",
				owner, allowed>>20), int(math.Ceil(wait.Seconds())))
		}
	}
	g.used.Add(2 * bytes) // Its pages may be half empty.
	return nil
}

// take returns how long a spender must wait, or zero if it has taken the bytes.
func (g *writeGuard) take(who spender, bytes, allowed int64, now time.Time) (wait time.Duration) {
	if g.crowded() && !who.urgent {
		bytes *= 4
	}
	perSecond := rate.Limit(float64(allowed) / writePeriod.Seconds())
	g.mu.Lock()
	defer g.mu.Unlock()
	left, known := g.budgets.Get(who)
	if !known {
		left = rate.NewLimiter(perSecond, int(allowed))
		g.budgets.Add(who, left)
	} else if left.Burst() != int(allowed) {
		left.SetLimitAt(now, perSecond)
		left.SetBurstAt(now, int(allowed))
	}
	// An object that is larger than the whole budget takes all of it.
	reserved := left.ReserveN(now, int(min(bytes, allowed)))
	wait = reserved.DelayFrom(now)
	if wait > 0 {
		reserved.CancelAt(now)
	}
	return wait
}
