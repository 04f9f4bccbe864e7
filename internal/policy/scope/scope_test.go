package scope

import "testing"

func FuzzAScopeIsReadWholeOrAllowsNothing(f *testing.F) {
	for _, seed := range []string{"", "role:view", "role:*:*", "role:view:a:!:!"} {
		f.Add(seed)
	}
	accepted := map[string]Scope{
		Full:                   {Text: Full},
		Info:                   {Text: Info},
		CheckAccess:            {Text: CheckAccess},
		ListProjects:           {Text: ListProjects},
		"role:view:a":          {Text: "role:view:a", Role: "view", Namespace: "a"},
		"role:system:node:*:!": {Text: "role:system:node:*:!", Role: "system:node", Namespace: AllNamespaces, Escalating: true},
	}
	for text := range accepted {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
		if want, ok := accepted[text]; ok && (err != nil || s != want) {
			t.Fatalf("%q was read as %+v (%v), want %+v", text, s, err, want)
		}
		set := ParseAll([]string{text})
		switch {
		case err != nil && (len(set) != 1 || set.Has(Info) || set.Has(ListProjects) || set[0].Covers("") || set[0].Covers("a")):
			t.Fatalf("the unreadable %q allows something", text)
		case err == nil && !s.Within(set):
			t.Fatalf("%q is not within itself", text)
		case s.Role != "" && text != "role:"+s.Role+":"+s.Namespace+map[bool]string{true: ":!"}[s.Escalating]:
			t.Fatalf("%q was read as %+v", text, s)
		}
	})
}
