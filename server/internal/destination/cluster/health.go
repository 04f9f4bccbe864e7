package cluster

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync/atomic"

	"github.com/gatehouse/gatehouse/internal/observe/stats"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
)

// checkHealth goes under discovery's account, since an API server closes a stranger's connection
// and may refuse to tell one whether it is ready.
func (c *connections) checkHealth(ctx context.Context, fresh bool) (int, error) {
	var left atomic.Bool
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GetConn: func(string) { left.Store(true) }})
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.server.String()+"/readyz", nil)
	if err != nil {
		return 0, err
	}
	request.Header.Set("User-Agent", catalog.Component().UserAgent())
	u := c.upstream.Get()
	via := u.accounts[catalog.Component().Name].short
	if fresh {
		via = u.accounts[catalog.Component().Name].upgrades
	}
	res, err := via.RoundTrip(request)
	if err != nil && !left.Load() {
		// The fault is the credential's, and says nothing of the server.
		res, err = u.anonymous.upgrades.RoundTrip(request)
	}
	if err != nil {
		return 0, err
	}
	return res.StatusCode, res.Body.Close()
}

// Servers returns the API servers' health. One that is alone is not checked, and counts as up
// while its RBAC can be watched.
func (c *Cluster) Servers() []stats.Server {
	if len(c.Config.Endpoints) > 0 {
		return c.endpoints.Servers()
	}
	return []stats.Server{{Address: c.server.Host, Up: c.policy.RBAC.LastFailure() == nil && c.policy.RBAC.Err() == nil}}
}
