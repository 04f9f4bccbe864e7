package standalone

import (
	"strings"
	"sync"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func TestSelfServiceCannotFillTheStore(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	a := g.NewAccount(t, "greedy")
	c := g.As(t, a)
	var creators sync.WaitGroup
	for range 20 {
		creators.Go(func() {
			for range 30 {
				CreateToken(c, a.Name)
			}
		})
	}
	creators.Wait()
	CreateToken(c, a.Name).Is(t, 403, "already has 500 tokens")
	g.TokenFor(t, a.Name)
	Equal(t, strings.Count(OK(t, a.CLI(t, "token", "list")), a.Name), 501) // More than one page.
}
