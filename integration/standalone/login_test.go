package standalone

import (
	"fmt"
	"testing"

	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
	"github.com/gatehouse/gatehouse/internal/routes/loginapi"
)

func TestAnIssuersIDTokenIsNoWayToALinkedUsersName(t *testing.T) {
	t.Parallel()
	p, issuer := StartSignOnProvider(t), StartProvider(t)
	g := StartGateway(t, p.Config()+"authentication:\n  jwt:"+issuer.Entry(`claimMappings: {username: {claim: sub, prefix: ""}}`))
	// The configuration's empty prefix says that a name means the same person at both.
	who := p.AddPerson("taken")
	namesake := g.AccountWith(t, who.Email, &clientcmdapi.AuthInfo{Token: issuer.IDToken(t, Login{Subject: who.Email})})
	g.As(t, namesake).Get("/gatehouse/apis").Is(t, 200)
	p.SignOn(t, g, who)
	g.As(t, namesake).Get("/gatehouse/apis").Is(t, 401, "belongs to another identity")

	// Strangers reach the provider only at a bounded rate, and a login is renewed all the same.
	c, issued := g.Anonymous(t), p.SignOn(t, g, who)
	Eventually(t, func() (err error) {
		for range 100 {
			if err = c.Send("POST", "/gatehouse"+loginapi.DeviceStartPath, "{}").Expect(429, "too many sign-ons"); err == nil {
				break
			}
		}
		return err
	})
	c.Send("POST", "/gatehouse"+loginapi.RenewPath, fmt.Sprintf(`{"loginSecret":%q}`, issued.LoginSecret)).Is(t, 200)
}
