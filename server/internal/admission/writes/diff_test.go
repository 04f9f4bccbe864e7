package writes

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

func parsed(t testing.TB, text string) *unstructured.Unstructured {
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(text), &object.Object); err != nil {
		t.Fatal(err)
	}
	return object
}

func TestWhatADiffShows(t *testing.T) {
	const secret, filler = "apiVersion: v1, kind: Secret, ", "a: 1, b: 1, c: 1, d: 1, e: 1, "
	for _, c := range []struct{ name, before, after, want string }{
		{"the parents of a change", "{spec: {" + filler + "z: 1}}", "{spec: {" + filler + "z: 2}}",
			" spec:\n...\n   c: 1\n   d: 1\n   e: 1\n-  z: 1\n+  z: 2\n"},
		{"no line that a value has forged", "{a: x}", `{a: "x\n-b: 1"}`, "-a: x\n+a: |-\n+  x\n+  -b: 1\n"},
		{"that a token changes", "{a: gatehouse_" + strings.Repeat("SECRET", 9) + "}",
			"{a: gatehouse_" + strings.Repeat("SECRET", 99) + "}",
			"+a: gatehouse_[redacted]\n"},
		{"nothing that the server keeps", "{metadata: {resourceVersion: '1'}}", "{metadata: {resourceVersion: '2'}}", "changes nothing"},
		{"which of a secret's values change", "{" + secret + "data: {a: SECRET, b: SECRET, c: SECRET}}",
			"{" + secret + "data: {a: SECRET, b: SECRET2}}", "   a: (hidden)\n-  b: (hidden)\n-  c: (hidden)\n+  b: (hidden, changed)\n"},
		{"whose token a secret asks for", "{" + secret + "}",
			"{" + secret + "metadata: {annotations: {copy: SECRET, kubernetes.io/service-account.name: admin}}}", "account.name: admin\n"},
	} {
		got, err := (&change{before: parsed(t, c.before), after: parsed(t, c.after)}).describe()
		if err != nil || !strings.Contains(got, c.want) || strings.Contains(got, "SECRET") {
			t.Errorf("%s: got %v\n%s", c.name, err, got)
		}
	}
}

func TestADiffIsRefusedRatherThanCut(t *testing.T) {
	_, err := (&change{after: parsed(t, "{a: "+strings.Repeat("x", maxDiffBytes)+", z: hidden}")}).describe()
	if !apierrors.IsRequestEntityTooLargeError(err) {
		t.Errorf("got %v", err)
	}
}

func TestEveryChangedLineIsInADiff(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		var before, after []string
		for i := range random.IntN(map[bool]int{true: 3 * maxComparedLines, false: 40}[round%20 == 0]) {
			line := fmt.Sprintf("%*d\n", random.IntN(8), i)
			switch random.IntN(8) {
			case 0:
				before = append(before, line)
			case 1:
				after = append(after, line)
			default:
				before, after = append(before, line), append(after, line)
			}
		}
		var diff strings.Builder
		writeDiff(&diff, before, after)
		// Applying it to the one gives the other.
		applied := slices.Clone(before)
		for line := range strings.Lines(diff.String()) {
			if at := slices.Index(applied, line[1:]); line[0] == '-' {
				applied = slices.Delete(applied, at, at+1)
			} else if line[0] == '+' {
				applied = append(applied, line[1:])
			}
		}
		if !slices.Equal(slices.Sorted(slices.Values(applied)), slices.Sorted(slices.Values(after))) {
			t.Fatalf("from %q to %q:\n%s", before, after, diff.String())
		}
	}
}

// BenchmarkDiff changes every tenth key of an object. The time for each key should not grow with their number.
func BenchmarkDiff(b *testing.B) {
	for _, keys := range []int{100, 1000, 10000} {
		b.Run(fmt.Sprint(keys), func(b *testing.B) {
			before, after := map[string]any{}, map[string]any{}
			for i := range keys {
				before[fmt.Sprint("key", i)], after[fmt.Sprint("key", i)] = "value", map[bool]string{true: "new", false: "value"}[i%10 == 1]
			}
			c := &change{before: &unstructured.Unstructured{Object: before}, after: &unstructured.Unstructured{Object: after}}
			for b.Loop() {
				if _, err := c.describe(); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*keys), "ns/key")
		})
	}
}
