package standalone

import (
	"fmt"
	"net/url"
	"os"
	"strings"
	"testing"

	. "github.com/gatehouse/gatehouse/integration/internal/harness"
)

func list(item string, count int) string { return "[" + strings.Repeat(item+",", count-1) + item + "]" }

// aliased is 160 KB of YAML that stands for 2 GB.
func aliased() string {
	return "a: &a " + strings.Repeat("x", 100_000) + "\nb: " + list("*a", 20_000) + "\n"
}

func TestWhatIsPastALimitIsRefusedInWordsThatNameIt(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	c, admin := g.As(t, g.NewAccount(t, "nobody")), g.As(t, g.Admin())
	own, nested := TokensPath+"/"+NameOf(c.Token), strings.Repeat(`{"a":`, 33)+"1"+strings.Repeat("}", 33)
	badValues := "a in (" + strings.Repeat("-,", 20_000) + ")"
	rule := `{"apiGroups":["a.b"],"resources":["c"],"verbs":["get"]}`
	for name, row := range map[string]struct {
		got  Reply
		code int
		says string
	}{
		"bytes":           {c.Send("POST", TokensPath, strings.Repeat(" ", 256<<10+1)), 413, "256 KiB"},
		"bytes of a role": {admin.Send("POST", OwnRBAC("a", "roles"), strings.Repeat(" ", 1<<20+1)), 413, "1 MiB"},
		"nodes":           {c.Send("POST", TokensPath, list("1", 10_001)), 413, "10000"},
		"nodes of YAML":   {c.Send("POST", TokensPath, "a: "+list("1", 10_001), AsYAML), 413, "10000"},
		"aliases":         {c.Send("POST", TokensPath, "a: &a "+strings.Repeat("x", 9000)+"\nb: "+list("*a", 100), AsYAML), 413, "256 KiB"},
		"depth":           {c.Send("PATCH", own, nested, AsMerge), 413, "32"},
		"depth of YAML":   {c.Send("PATCH", own+"?fieldManager=m", "a: "+nested, AsApply), 413, "32"},
		"copies":          {c.Send("PATCH", own, list(`{"op":"copy","from":"/spec","path":"/spec/a"}`, 9), AsJSONPatch), 413, "at most 8"},
		"a self-review":   {c.Send("POST", "/gatehouse"+WhoamiPath, strings.Repeat(" ", 1<<20)), 413, "KiB"},
		"faults":          {c.Send("POST", TokensPath, `{"spec":{"clusters":`+list(`"?"`, 5000)+"}}"), 422, ""},
		"entries of a rule": {admin.Send("POST", OwnPath+"denyrules",
			`{"metadata":{"name":"r"},"spec":{"subjects":[{"kind":"User","name":"u"}],"rules":`+list(rule, 501)+"}}"), 422, "at most 500"},
		"a selector": {c.Get(TokensPath + "?labelSelector=" + strings.Repeat("a,", 40_000) + "a"), 431, "64 KiB"},
		"bad values": {c.Get(TokensPath + "?labelSelector=" + url.QueryEscape(badValues)), 400, "is invalid"},
		"headers":    {c.Get(TokensPath, "Large: "+strings.Repeat("x", 1<<20)), 431, "limits.headerBytes"},
	} {
		if err := row.got.Expect(row.code, row.says); err != nil || len(row.got.Body) > 8<<10 {
			t.Errorf("%s, in %d bytes: %.600v", name, len(row.got.Body), err)
		}
	}
	c.Send("PATCH", own, `{"metadata":{"labels":{"a":"b"}}}`, AsMerge).Is(t, 200)
}

func TestTheLargestThingsThatRealClientsSendStillWork(t *testing.T) {
	t.Parallel()
	issuer := StartProvider(t)
	g, m, alice := Mocked(t, "authentication:\n  jwt:"+
		issuer.Entry(`claimMappings: {username: {claim: sub, prefix: ""}, groups: {claim: groups, prefix: ""}}`))
	groups := []string{"all"}
	for i := range 2000 {
		groups = append(groups, fmt.Sprintf("%08x-0000-4000-8000-000000000000", i))
	}
	token := issuer.IDToken(t, Login{Subject: "many", Claims: map[string]any{"groups": groups}})
	object := `{"data":{"a":"` + strings.Repeat("x", 3<<20-17) + `"}}`
	for _, http2 := range []bool{true, false} {
		g.Caller(t, token, nil, http2).Get(ConfigMaps("a")).Is(t, 200)
		Equal(t, len(m.One(t).Header.Values("Impersonate-Group")) > 2000, true)
		g.Caller(t, alice.Token, nil, http2).Send("POST", ConfigMaps("a"), object).Is(t, 200)
		Equal(t, len(m.One(t).BodyText), 3<<20)
	}
}

func TestCommandsCheckFilesAsTheGatewayDoes(t *testing.T) {
	t.Parallel()
	at, file := Account{}, WriteFile(t, "aliases.yaml", []byte(aliased()))
	for _, command := range [][]string{{"policy", "check", "-f", file}, {"pki", "plan", "-f", file}, {"config", "check", file}} {
		Fails(t, at.CLI(t, command...), "aliases.yaml", "aliases expand to more than 8 MiB")
	}
	role := "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: a}, " +
		"rules: [{verbs: " + list("get", 50_000) + "}]}"
	Fails(t, at.CLI(t, "policy", "check", "-f", WriteFile(t, "role.yaml", []byte(role))), "past the gateway's limit on one object")
}

func TestAStartRemovesWhatAKilledRestoreLeftHidden(t *testing.T) {
	t.Parallel()
	g := StartGateway(t, "")
	Check(t, g.Stop())
	partial, whole := g.Data(".before-restore-1.backup.123"), g.Data("before-restore-1.backup")
	Check(t, os.WriteFile(partial, nil, 0o600))
	Check(t, os.WriteFile(whole, nil, 0o600))
	g.StartAgain(t)
	_, err := os.Stat(partial)
	Equal(t, os.IsNotExist(err), true)
	Must(os.Stat(whole))(t)
}
