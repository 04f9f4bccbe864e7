package identity

import (
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"k8s.io/apimachinery/pkg/api/validate/content"
	"k8s.io/apiserver/pkg/authentication/user"
)

func FuzzEveryUserHasOneObjectName(f *testing.F) {
	for _, seed := range []string{"alice", "a/b", "a~2Fb", "100%", ".", "..", "https://sts.example/t/#jo", "a b/~", "é/ü"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, name string) {
		if CheckSystemName(name) != nil {
			return
		}
		object := ObjectName(name)
		if UserName(object) != name || len(content.IsPathSegmentName(object)) > 0 || CheckText(object) != nil {
			t.Errorf("%q has the object %q, which is that of %q", name, object, UserName(object))
		}
	})
}

func TestOnlyOneSpellingOfAnObjectNameCounts(t *testing.T) {
	for _, name := range []string{"alice", "a~2fb", "~61~2Fb", "a~2", "a/b"} {
		if object := escapedPrefix + name; UserName(object) != object {
			t.Errorf("%q is taken for %q", object, UserName(object))
		}
	}
}

func FuzzAnOddGroupBecomesNoOtherName(f *testing.F) {
	for _, seed := range []string{
		"Sales", "Sales ", "\u00a0Sales", "Sa\u200bles", "a\r\nb", "", " ", " system:masters", "gatehouse:escaped:Sales~20", "a~20 ",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, group string) {
		u := user.DefaultInfo{Name: "jo", Groups: []string{"good", group}, Extra: map[string][]string{"name": {group}}}
		if !utf8.ValidString(group) || len(group) > maxNameBytes || group == "" {
			return
		}
		if err := CheckAndEscape(&u, CheckName); err != nil {
			if !isReserved(visibleText(group)) {
				t.Fatalf("%q is refused: %v", group, err)
			}
			return
		}
		for _, sent := range []string{u.Groups[1], u.Extra["name"][0]} {
			if text, _ := unescape(sent); sent != group && text != group || sent != strings.TrimSpace(sent) {
				t.Errorf("%q is sent as %q", group, sent)
			}
		}
		if err := CheckStoredName(u.Groups[1]); err != nil {
			t.Errorf("%q cannot be stored: %v", u.Groups[1], err)
		}
		if u.Groups[1] != group && !slices.Contains(WithLookalikes(u.Groups), visibleText(group)) {
			t.Errorf("%q escapes a rule on %q", group, visibleText(group))
		}
	})
}

func TestOrdinaryTextOfAnyScriptIsFine(t *testing.T) {
	for text, want := range map[string]struct{ name, display bool }{
		"می\u200cخواهم":      {true, true},
		"क्\u200dष":          {true, true},
		"👩\u200d💻":           {true, true},
		"שלום\u200f 1":       {false, true},
		"ภาษา\u200bไทย":      {false, true},
		"refunds are stuck ": {false, true},
		"ad\u200dmin":        {false, true},
		"Ив\u200dан":         {false, true},
		"é\u200cé":           {false, true},
		"two\nlines":         {false, false},
		"txt.\u202eexe":      {false, false},
		"\x1b[2J":            {false, false},
		"\u200b ":            {false, false},
	} {
		if name, display := CheckText(text) == nil, CheckDisplayText(text) == nil; name != want.name || display != want.display {
			t.Errorf("%q is a name: %t, and text to show: %t", text, name, display)
		}
	}
}

func TestARuleOnAGroupBindsWhatReadsAsIt(t *testing.T) {
	for group, rule := range map[string]string{
		"Sales ": "Sales", "sso: Sales": "sso:Sales", "sso:\u00a0Sales ": "sso:Sales", "oidc#\tSales": "oidc#Sales",
		"Про\u200dдажи": "Продажи", "فروش\u200cها ": "فروش\u200cها", "فرو\u200dش": "فروش",
	} {
		u := user.DefaultInfo{Name: "jo", Groups: []string{group}}
		if err := CheckAndEscape(&u, CheckName); err != nil || !slices.Contains(WithLookalikes(u.Groups), rule) {
			t.Errorf("%+q escapes a rule on %+q: %v", group, rule, err)
		}
	}
	if plain := []string{"sso:Sales EMEA", "Продажи"}; !slices.Equal(WithLookalikes(plain), plain) {
		t.Errorf("ordinary groups read as %q", WithLookalikes(plain))
	}
}
