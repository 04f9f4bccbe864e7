package yamlsize

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"
)

func FuzzWithin(f *testing.F) {
	const limit = 4000
	for _, seed := range []string{
		"a: &a [x]\nb: *a", "a: &a [*a]", "a: &a " + strings.Repeat("x", 1000) + "\nb: [" + strings.Repeat("*a,", 500) + "]",
		"a: &a [x,x,x,x,x,x,x,x]\nb: &b [*a,*a,*a,*a,*a,*a,*a,*a]\nc: &c [*b,*b,*b,*b,*b,*b,*b,*b]\n" +
			"d: &d [*c,*c,*c,*c,*c,*c,*c,*c]\ne: [*d,*d,*d,*d,*d,*d,*d,*d]",
	} {
		f.Add(seed)
	}
	if !Within([]byte("verbs: &v ['*']\nmore: *v"), limit) {
		f.Error("an ordinary alias was refused")
	}
	f.Fuzz(func(t *testing.T, text string) {
		if !Within([]byte(text), limit) {
			return
		}
		// JSON's quotes and escapes can multiply a size, by a bounded factor.
		if expanded, _ := yaml.YAMLToJSON([]byte(text)); len(expanded) > 12*limit {
			t.Errorf("it expands to %d bytes", len(expanded))
		}
	})
}
