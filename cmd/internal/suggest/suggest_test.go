package suggest

import (
	"fmt"
	"strings"
	"testing"
)

const listing = `{"kind":"Event","apiVersion":"audit.k8s.io/v1","stage":"ResponseComplete","verb":"list","user":{"username":"a"},` +
	`"objectRef":{"resource":"pods","namespace":"n"},"responseStatus":{"code":200}}`

func suggested(t *testing.T, log string) string {
	t.Helper()
	activity := Activity{User: "a"}
	if err := activity.Read(strings.NewReader(log)); err != nil {
		return err.Error()
	}
	manifests, err := Manifests("a", activity.ByCluster[""], false)
	if err != nil {
		t.Fatal(err)
	}
	return string(manifests)
}

func TestALogAsPeopleSaveItGivesTheSamePolicy(t *testing.T) {
	want := suggested(t, listing+"\n")
	if !strings.Contains(want, "pods") {
		t.Fatalf("got %s", want)
	}
	for _, log := range []string{listing, "\ufeff" + listing + "\r\n", "\n" + listing + "\n" + listing + "\n" + listing[:40]} {
		if got := suggested(t, log); got != want {
			t.Errorf("%q gives %s", log, got)
		}
	}
}

func FuzzNoLogYieldsAWildcard(f *testing.F) {
	for _, word := range []string{"pods", "list", "nothing"} {
		f.Add(strings.Replace(listing, `"`+word+`"`, `"*"`, 1))
	}
	// Each of these logs must yield exactly one rule.
	const rule = "rules:\n- apiGroups:\n  - \"\"\n  resources:\n  - %s\n  verbs:\n  - %s\n---\n"
	accepted := map[string]string{
		listing: fmt.Sprintf(rule, "pods", "list"),
		strings.NewReplacer("pods", "secrets", "list", "watch").Replace(listing): fmt.Sprintf(rule, "secrets", "watch"),
	}
	for log := range accepted {
		f.Add(log)
	}
	f.Fuzz(func(t *testing.T, log string) {
		got := suggested(t, log)
		if want, ok := accepted[log]; ok && !strings.Contains(got, want) {
			t.Fatalf("%q gives %s, want %s", log, got, want)
		}
		if strings.Contains(got, "- '*'") {
			t.Fatalf("%q gives %s", log, got)
		}
	})
}
