package datadir

import (
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
)

func TestTheAdministratorsContextNeverMovesToAnotherCluster(t *testing.T) {
	template := func(clusters string) []byte {
		text, _ := kubeconfig.Template("https://127.0.0.1:8443", nil, strings.Fields(clusters), kubeconfig.InHost)
		return text
	}
	for _, c := range []struct{ before, current, after, want string }{
		{"production staging", "staging", "production staging new", "staging"},
		{"staging production", "staging", "production staging", "staging"},
		{"production staging", "staging", "production stage", "gatehouse"},
		{"staging production", "staging", "production", "gatehouse"},
		{"default", "default", "production", "production"},
		{"default", "default", "production staging", "gatehouse"},
		{"", "gatehouse", "production", "production"},
	} {
		d := Dir(t.TempDir())
		old, _ := clientcmd.Load(template(c.before))
		old.CurrentContext = c.current
		if err := clientcmd.WriteToFile(*old, d.AdminKubeconfig()); err != nil {
			t.Fatal(err)
		}
		text, err := d.keepChoices(template(c.after), template(c.before))
		if err != nil || !strings.Contains(string(text), "current-context: "+c.want+"\n") {
			t.Errorf("%+v gives %v:\n%s", c, err, text)
		}
	}
}
