package standalone

import (
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestTheDoctorAsksTheProviderEachTime(t *testing.T) {
	t.Parallel()
	p := StartSignOnProvider(t)
	g := StartGateway(t, p.Config())
	p.SignOn(t, g, p.AddPerson("early"))
	Contains(t, Diagnosis(t, g.Admin()), "ok sign-on provider: "+p.URL)
	p.Down.Store(true)
	Contains(t, Diagnosis(t, g.Admin()), "failed sign-on provider: discovery: it answered 503")
	p.Down.Store(false)
	misspelt := WriteFile(t, "gatehouse.yaml", []byte(strings.Replace(p.Config(), p.URL, p.URL+"/", 1)))
	Contains(t, Diagnosis(t, Account{}, "--config", misspelt), "failed sign-on provider", "it calls itself", "must be exactly that")
}
