package cluster

import (
	"fmt"
	"io"
	"net/http"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gatehouse/gatehouse/server/internal/call"
)

// guardUpsert keeps a PUT or an apply from creating what a scope or a deny rule lets the
// caller only change. The cluster asks for "create" then, but knows of neither.
func (c *Cluster) guardUpsert(in *call.Call) error {
	applies := in.Info.Verb == "patch" && strings.Contains(strings.ToLower(strings.Join(in.Request.Header["Content-Type"], ",")), "apply-patch")
	if in.Info.Verb != "update" && !applies || in.Info.Subresource != "" || in.Info.Name == "" {
		return nil
	}
	create := in.Question().AttributesRecord
	create.Verb = "create"
	decision, refused := c.authorizer.Limit(in.Caller, &create)
	if !refused && len(decision.Notices) == 0 {
		return nil
	}
	if refused {
		if err := c.awaitBody(in); err != nil {
			return err
		}
	}
	// As the caller, through the one hand-off.
	probe, err := http.NewRequestWithContext(in.Context(), http.MethodGet, "", nil)
	if err != nil {
		return err
	}
	probe.URL = c.target(in.Request.URL)
	probe.URL.RawQuery = ""
	res, err := c.handOff(probe)
	if err == nil {
		_ = res.Body.Close()
	}
	if err != nil || res.StatusCode == http.StatusTooManyRequests || res.StatusCode >= http.StatusInternalServerError {
		if !refused {
			return nil // A rule on trial must fail nothing.
		}
		return call.Unavailable("the gateway could not ask cluster %q whether this write would create the object", c.Config.Name)
	}
	if res.StatusCode == http.StatusOK {
		return nil
	}
	if in.Notice(decision); refused {
		return in.Forbid(&create, decision)
	}
	return nil
}

// awaitBody keeps a client from holding its write back until the object is gone.
func (c *Cluster) awaitBody(in *call.Call) error {
	body, err := c.newReplay(in.Request, in, false)
	switch {
	case err != nil:
		return err
	case body.rest == nil:
		in.Request.Body = io.NopCloser(&body.head)
		return nil
	case in.Request.ContentLength > maxReplay || body.head.Len() > maxReplay:
		return apierrors.NewRequestEntityTooLargeError(fmt.Sprintf("limit is %d", maxReplay))
	}
	return call.Unavailable("the gateway has no room to hold this write while it asks whether it would create the object")
}
