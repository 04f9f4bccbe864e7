package scope

import "testing"

func FuzzAScopeIsReadWholeOrAllowsNothing(f *testing.F) {
	for _, seed := range []string{"", Info, Full, "role:view:a", "role:system:node:*:!", "role:view", "role:*:*", "role:view:a:!:!"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := Parse(text)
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
