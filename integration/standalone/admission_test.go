package standalone

import (
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestAWriteThatNoPolicySelectsIsSentOnceAndUntouched(t *testing.T) {
	t.Parallel()
	g, m, alice := Mocked(t, "")
	g.AdmissionPolicy(t, "namespaces: [judged], %s, %s", RulesFor("", "configmaps", `"*"`), Validating("false"))
	body := "not even JSON" + strings.Repeat(" ", 4<<20)
	for _, path := range []string{ConfigMaps("free") + "/m", "/api/v1/namespaces/judged/secrets/s"} {
		for _, method := range []string{"POST", "PUT", "PATCH", "DELETE"} {
			g.As(t, alice).Send(method, path, body, AsApply).Is(t, 200)
			got := m.One(t)
			Equal(t, got.RequestURI == path && got.BodyText == body, true)
		}
	}
	g.As(t, alice).Get(ConfigMaps("judged")).Is(t, 200)
	m.One(t)
}
