package standalone

import (
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAnonymousAndTheParameterCanBeConfigured(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, `authentication: {anonymous: {enabled: false}, tokenParam: ticket}`)
	g.Anonymous(t).Get("/public").Is(t, 401, "anonymous access turned off")
	g.Anonymous(t).Get("/api/v1/pods?watch=1&access_token="+alice.Token).Is(t, 401, "does not take tokens in the parameter")
	m.None(t)
	g.Anonymous(t).Get("/gatehouse/readyz").Is(t, 200, "ok")
	g.WithToken(t, "bad").Get("/gatehouse/readyz").Is(t, 200, "ok")

	g.Anonymous(t).Get("/api/v1/pods?ticket="+alice.Token+"&watch=1&access_token=an-apps-own").Is(t, 200)
	Equal(t, m.One(t).RequestURI, "/api/v1/pods?watch=1&access_token=an-apps-own")
}
