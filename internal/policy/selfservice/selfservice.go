// Package selfservice tells the own API's handlers whether a request is limited to its caller's
// own objects, as it is when only a right on RESOURCE/self has let it in.
//
// It trusts the verdict that the context was made from. A request is limited unless its context
// says otherwise. The own API neither stores nor answers a limited request whose handler has not
// looked at the limit, so a handler that forgets shows nothing.
package selfservice

import (
	"context"
	"errors"
	"sync/atomic"
)

type limit struct {
	lifted bool
	seen   atomic.Bool
}

type contextKey struct{}

// NewContext says whether a request may reach everyone's objects.
func NewContext(ctx context.Context, everyones bool) context.Context {
	return context.WithValue(ctx, contextKey{}, &limit{lifted: everyones})
}

// OnlyOwn reports whether the handler must keep to the caller's own objects.
func OnlyOwn(ctx context.Context) bool {
	l, found := ctx.Value(contextKey{}).(*limit)
	if found {
		l.seen.Store(true)
	}
	return !found || !l.lifted
}

// CheckedByHandler is for a handler that checks for itself whose object a request is about, with
// or without the limit. Those that create a credential or a grant do.
func CheckedByHandler(ctx context.Context) { OnlyOwn(ctx) }

// Err returns nil if a request is not limited, or its handler knows that it is.
func Err(ctx context.Context) error {
	if l, found := ctx.Value(contextKey{}).(*limit); found && (l.lifted || l.seen.Load()) {
		return nil
	}
	return errors.New("a handler of the own API has ignored that its request is limited to the caller's own objects")
}
