package standalone

import (
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAnIssuersOutageAndKeyRotation(t *testing.T) {
	t.Parallel()
	p := StartProvider(t)
	p.Down.Store(true)
	g := StartGateway(t, "authentication:\n  jwt:"+p.Entry(`claimMappings: {username: {claim: sub, prefix: "oidc:"}}`))
	ask := func(token string) Reply { return g.WithToken(t, token).Get("/gatehouse/apis") }
	old := p.IDToken(t, Login{Subject: "a"})
	ask(old).Is(t, 503, "out of reach")
	g.Anonymous(t).Get("/gatehouse/readyz").Is(t, 200)
	p.Down.Store(false)
	Eventually(t, func() error { return ask(old).Expect(200) })

	p.Down.Store(true)
	ask(p.IDToken(t, Login{Subject: "b"})).Is(t, 200)
	p.Rotate()
	rotated := p.IDToken(t, Login{Subject: "a"})
	ask(rotated).Is(t, 503, "out of reach")
	p.Down.Store(false)
	ask(rotated).Is(t, 200)
	Eventually(t, func() error { return ask(old).Expect(401, "signature") })
}
