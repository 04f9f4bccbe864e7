package serving

import (
	"context"
	"net"
	"net/http"

	"github.com/gatehouse/gatehouse/internal/budget"
	"github.com/gatehouse/gatehouse/server/internal/call"
)

// CountConnections tells the connections of a server, which must come from budget.Listener, when headers are being read.
// It also puts each into the context of its requests.
func CountConnections(server *http.Server) *http.Server {
	next := server.ConnContext
	server.ConnContext = func(ctx context.Context, conn net.Conn) context.Context {
		ctx = budget.ConnOf(conn).NewContext(ctx)
		if next != nil {
			ctx = next(ctx, conn)
		}
		return ctx
	}
	server.ConnState = func(conn net.Conn, state http.ConnState) {
		switch counted := budget.ConnOf(conn); {
		case counted == nil: // HTTP/2, whose frames say where the headers are.
		case state == http.StateActive:
			counted.EndHeaders()
		case state == http.StateIdle:
			counted.BeginHeaders()
		}
	}
	return server
}

// CountRequests counts the requests of a handler that is not the chain, which counts its own.
// bodyBytes is the most that the handler reads of a body.
func CountRequests(handler http.Handler, bodyBytes int64) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var claim budget.Claim
		claim.Open(r.Context(), nil)
		defer claim.Close()
		body := bodyBytes
		if r.ContentLength >= 0 {
			body = min(body, r.ContentLength)
		}
		ctx, headers := budget.NewContext(r.Context(), &claim), call.MeasureHeaders(r)
		budget.CountHeaderLines(ctx, headers.Lines)
		if err := budget.Take(ctx, call.RequestMemory+headers.Memory+2*int(body)); err != nil {
			w.Header().Set("Retry-After", "1")
			http.Error(w, err.Error(), http.StatusTooManyRequests)
			return
		}
		handler.ServeHTTP(w, r)
	})
}
