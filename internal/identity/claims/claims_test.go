package claims

import (
	"slices"
	"strings"
	"testing"
)

func TestGroupsThatAreLeftOutAreToldFromNone(t *testing.T) {
	const elsewhere = `{"_claim_names":{"groups":"a"},"_claim_sources":{"a":`
	byClaim, byExpression := GroupsBy("groups", ""), GroupsBy("", "claims.?groups.orValue([])")
	for _, c := range []struct {
		set             string
		groups          Groups
		fetchFailed, is bool
	}{
		{`{}`, byClaim, false, false},
		{`{"hasgroups":true}`, byClaim, false, true},
		{`{"hasgroups":"true","groups":null}`, byExpression, false, true},
		{`{"hasgroups":true,"groups":[]}`, byClaim, false, false},
		{`{"hasgroups":true}`, GroupsBy("roles", ""), false, false},
		{`{"hasgroups":true}`, GroupsBy("", ""), false, false},
		{elsewhere + `{"endpoint":"https://graph.example/users/1/getMemberObjects"}}}`, byClaim, false, true},
		{elsewhere + `{"JWT":"a.b.c"}}}`, byClaim, false, true},
		{elsewhere + `{"endpoint":"https://id.example/groups"}}}`, byClaim, false, false},
		{elsewhere + `{"endpoint":"https://id.example/groups"}}}`, byClaim, true, true},
		{elsewhere + `{"endpoint":"https://id.example/groups"}}}`, byExpression, false, true},
		{elsewhere + `{"endpoint":"https://id.example/groups","access_token":"t"}}}`, byClaim, true, false},
	} {
		if got := c.groups.LeftOut(Parse([]byte(c.set)), c.fetchFailed); got != c.is {
			t.Errorf("%+v: got %t", c, got)
		}
	}
}

func TestReadByFindsEachSpelling(t *testing.T) {
	got := ReadBy("", `claims.email + claims.?hd.orValue('') + claims["cognito:groups"][0] + claims[?'https://a/b'] + myclaims.no`)
	if want := []string{"email", "hd", "cognito:groups", "https://a/b"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func FuzzClaims(f *testing.F) {
	for _, seed := range []string{"", "AAAA", "a.bnVsbA.c", "a.eyJzdWIiOltdfQ.c", "a.eyJzdWIiOiJyZXBvOmEifQ.c"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s := Of(text)
		if s.Match(map[string]string{"sub": "repo:*"}) != strings.HasPrefix(s.Text("sub"), "repo:") {
			t.Fatalf("the claims %s are matched wrongly", s)
		}
		if GroupsBy("groups", "").LeftOut(s, true) && s.Has("groups") {
			t.Fatalf("the claims %s have groups", s)
		}
	})
}
