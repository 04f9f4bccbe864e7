package harness

import (
	"encoding/json"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/client-go/tools/clientcmd"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/integration/internal/lab"
)

// plugin is the arguments of the account's exec plugin.
func (a Account) plugin(t testing.TB) []string {
	t.Helper()
	for _, user := range Must(clientcmd.LoadFromFile(a.Kubeconfig))(t).AuthInfos {
		if user.Exec != nil && slices.Contains(user.Exec.Args, "--cache") {
			return user.Exec.Args
		}
	}
	t.Fatal("the kubeconfig has no login")
	return nil
}

func (a Account) CacheFile(t testing.TB) string { return a.plugin(t)[3] }

// CurrentToken is what kubectl would present.
func (a Account) CurrentToken(t testing.TB) string {
	t.Helper()
	return Decode[struct{ Status struct{ Token string } }](t, OK(t, a.CLI(t, a.plugin(t)...))).Status.Token
}

// MakeRenewalDue spares a test the wait for that.
func (a Account) MakeRenewalDue(t testing.TB) {
	t.Helper()
	cache := Decode[map[string]any](t, ReadFile(t, a.CacheFile(t)))
	cache["renewAt"] = time.Now().Add(-time.Minute)
	Check(t, os.WriteFile(a.CacheFile(t), Must(json.Marshal(cache))(t), 0o600))
}

func (g *Gateway) TokensOf(t testing.TB, user string, wanted func(v1.AccessToken) bool) []v1.AccessToken {
	t.Helper()
	all := Decode[v1.AccessTokenList](t, g.As(t, g.Admin()).Get(TokensPath+"?fieldSelector=spec.user="+url.QueryEscape(user)).
		Is(t, 200).Body).Items
	return slices.DeleteFunc(all, func(token v1.AccessToken) bool { return !wanted(token) })
}

func (g *Gateway) ByCA() []string { return []string{g.URL(), "--ca-file", g.Data("pki/ca.crt")} }

// HeadlessLogin begins one where there is no browser, and returns the page that it names.
func HeadlessLogin(t *testing.T, g *Gateway, says string) string {
	t.Helper()
	login := Must(Lab(t).StartCommand(lab.Command{
		Name: "gatehouse", Args: append([]string{"login"}, g.ByCA()...),
		Env: []string{"KUBECONFIG=" + NewLaptop(t).Kubeconfig, "SSH_CONNECTION=yes"},
	}))(t)
	defer login.Kill()
	Eventually(t, func() error { return Containing(login.Log(), says, "https://") })
	_, page, _ := strings.Cut(login.Log(), "https://")
	return "https://" + strings.Fields(page)[0]
}
