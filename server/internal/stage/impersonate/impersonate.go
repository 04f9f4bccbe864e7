// Package impersonate is the stage that reads what `kubectl --as` asks for.
//
// It trusts no header, and decides nothing: package access does, in the next stage. It takes the
// headers out of the request, and refuses any that Kubernetes would pass over in silence, so a
// request that asks for it either runs as exactly the target, or not at all.
package impersonate

import (
	"context"
	"net/http"
	"strings"

	authenticationv1 "k8s.io/api/authentication/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"
	"k8s.io/apiserver/pkg/endpoints/filters/impersonation"
	"k8s.io/apiserver/pkg/endpoints/request"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/server/internal/access"
	"github.com/gatehouse/gatehouse/server/internal/call"
	"github.com/gatehouse/gatehouse/server/internal/stage/sanitize"
)

// Run notes whom an authenticated call asks to run as, if anyone.
func Run(c *call.Call) error {
	header := c.Request.Header
	if !sanitize.AsksToImpersonate(header) {
		return nil
	}
	if err := checkHeaders(header); err != nil {
		return err
	}
	target, questions := read(c)
	if target == nil {
		return call.BadRequest("the Impersonate- headers cannot be read")
	}
	if err := identity.Check(target, identity.CheckSystemName); err != nil {
		return call.BadRequest("cannot impersonate: %v", err)
	}
	c.Access.As = &access.Impersonation{User: target, Needs: questions}
	return nil
}

// checkHeaders refuses what Kubernetes' filter would pass over in silence.
func checkHeaders(header http.Header) error {
	if len(header[authenticationv1.ImpersonateUserHeader]) == 0 {
		return call.BadRequest("impersonating a group, a UID or an extra needs a user too; add --as")
	}
	for name, values := range header {
		switch {
		case name == authenticationv1.ImpersonateUserHeader, name == authenticationv1.ImpersonateUIDHeader:
			if len(values) != 1 || values[0] == "" {
				return call.BadRequest("the header %s must be given once, and not be empty", name)
			}
		case name == authenticationv1.ImpersonateGroupHeader, strings.HasPrefix(name, authenticationv1.ImpersonateUserExtraHeaderPrefix):
		case strings.HasPrefix(name, "Impersonate-"):
			return call.BadRequest("the header %q is not one of Kubernetes' impersonation headers", name)
		}
	}
	return nil
}

// read has Kubernetes' own filter take the headers out, and returns the user that
// they describe with the questions that the filter would have had answered.
func read(c *call.Call) (target *user.DefaultInfo, questions []access.Action) {
	collect := authorizer.AuthorizerFunc(func(_ context.Context, a authorizer.Attributes) (authorizer.Decision, string, error) {
		questions = append(questions, access.ActionOf(a))
		return authorizer.DecisionAllow, "", nil
	})
	capture := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if u, ok := request.UserFrom(r.Context()); ok {
			target = &user.DefaultInfo{Name: u.GetName(), UID: u.GetUID(), Groups: u.GetGroups(), Extra: u.GetExtra()}
		}
	})
	impersonation.WithImpersonation(capture, collect, scheme.Codecs).
		ServeHTTP(discard{}, c.Request.WithContext(request.WithUser(c.Context(), c.Caller().User)))
	return target, questions
}

type discard struct{}

func (discard) Header() http.Header            { return http.Header{} }
func (discard) WriteHeader(int)                {}
func (discard) Write(data []byte) (int, error) { return len(data), nil }
