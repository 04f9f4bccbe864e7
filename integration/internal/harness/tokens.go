package harness

import (
	"crypto/sha256"
	"fmt"
	"testing"

	v1 "github.com/gatehouse/gatehouse/api/v1"
)

const (
	UsersPath  = "/gatehouse/apis/gatehouse.auth/v1/users"
	TokensPath = "/gatehouse/apis/gatehouse.auth/v1/accesstokens"
)

func NameOf(token string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(token))) }

func CreateToken(c *Caller, user string) Reply {
	return c.Send("POST", TokensPath, fmt.Sprintf(`{"spec":{"user":%q}}`, user))
}

func (r Reply) Token(t testing.TB) string {
	t.Helper()
	return Decode[v1.AccessToken](t, r.Is(t, 201).Body).Status.Token
}

func (g *Gateway) Record(t testing.TB, token string) v1.AccessToken {
	t.Helper()
	return Decode[v1.AccessToken](t, g.As(t, g.Admin()).Get(TokensPath+"/"+NameOf(token)).Is(t, 200).Body)
}

func TokenNames(t testing.TB, listing string) []string {
	t.Helper()
	names := []string{}
	for _, item := range Decode[v1.AccessTokenList](t, listing).Items {
		names = append(names, item.Name)
	}
	return names
}
