package harness

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
)

const (
	ConsoleCookie = "__Host-gatehouse-console"
	ConsoleOwn    = "/api" + OwnPath
	ConsoleWhoami = "/api/gatehouse/apis/authentication.k8s.io/v1/selfsubjectreviews"
	WhoamiBody    = `{"apiVersion":"authentication.k8s.io/v1","kind":"SelfSubjectReview"}`
)

// Visitor makes the requests that the console's pages would.
type Visitor struct {
	*Caller
	// Host is the console's in its URL, which need not be the address of this replica.
	Host, Cookie, Key string
}

func (g *Gateway) Visitor(t testing.TB, addr string) Visitor {
	c := g.Anonymous(t)
	c.Addr = addr
	return Visitor{Caller: c, Host: addr, Key: "none"}
}

func (v Visitor) Do(method, path, body string, headers ...string) Reply {
	return v.Send(method, path, body, append(headers, "Host: "+v.Host,
		"Cookie: "+ConsoleCookie+"="+v.Cookie, "Gatehouse-Console-Key: "+v.Key)...)
}

func (v Visitor) Whoami() Reply { return v.Do("POST", ConsoleWhoami, WhoamiBody) }

func (v Visitor) Follow(link string) Reply {
	_, code, _ := strings.Cut(link, "#link=")
	return v.Do("POST", "/api/session/link", fmt.Sprintf(`{"code":%q}`, code))
}

// SignedIn returns the visitor with a session, on the same connection.
func (v Visitor) SignedIn(link string) Visitor {
	v.T.Helper()
	return v.Holding(v.Follow(link))
}

func (v Visitor) Holding(answer Reply) Visitor {
	v.T.Helper()
	answer.Is(v.T, 201)
	v.Cookie, v.Key = Must(http.ParseSetCookie(answer.Header.Get("Set-Cookie")))(v.T).Value,
		Decode[struct{ Key string }](v.T, answer.Body).Key
	return v
}

func ConsoleLink(t testing.TB, a Account) string {
	t.Helper()
	return strings.TrimSpace(OK(t, a.CLI(t, "console")))
}
