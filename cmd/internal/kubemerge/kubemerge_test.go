package kubemerge

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"k8s.io/client-go/tools/clientcmd"
	clientcmdapi "k8s.io/client-go/tools/clientcmd/api"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
)

const (
	gateway = "https://gateway.example.com"
	own     = "apiVersion: v1\nkind: Config\n# Mine.\n" +
		"clusters:\n- name: own\n  cluster: {server: 'https://own', certificate-authority: ca.crt}\n"
)

func merge(t *testing.T, target client.Target) (Result, error) {
	t.Helper()
	k, err := Open(target)
	if err != nil {
		t.Fatal(err)
	}
	file, err := k.FileFor(gateway)
	if err != nil {
		t.Fatal(err)
	}
	return k.Merge(t.Context(), file, Login{Place: client.Place{URL: gateway}, Cache: "/cache", Clusters: []string{"123", "gatehouse"}})
}

func write(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func read(file string) string {
	text, _ := os.ReadFile(file)
	return string(text)
}

func TestAKubeconfigIsMergedHoweverItWasSaved(t *testing.T) {
	for text, kept := range map[string]string{
		"":           "",
		"# Nothing.": "# Nothing.\n",
		"{}":         "",
		"apiVersion: v1\nkind: Config\nclusters: null\ncontexts: []\nusers:\ncurrent-context: \"\"\n": "",
		own:                                   "certificate-authority: ca.crt",
		"---\n" + own + "---\n":               "# Mine.",
		"\ufeff" + strings.TrimSpace(own):     "# Mine.",
		strings.ReplaceAll(own, "\n", "\r\n"): "# Mine.\r\n",
		"{\n\t\"clusters\": [{\"name\": \"own\", \"cluster\": {\"server\": \"https://own\"}}]\n}\n": `"server": "https://own"`,
	} {
		file := write(t, text)
		var once string
		for range 2 {
			if result, err := merge(t, client.Target{Kubeconfig: file}); err != nil || result.Current != "123" {
				t.Fatalf("%q: %+v, %v", text, result, err)
			}
			if once != "" && read(file) != once {
				t.Errorf("a second login changed\n%s\nto\n%s", once, read(file))
			}
			once = read(file)
		}
		config, err := clientcmd.LoadFromFile(file)
		if err != nil || len(config.Contexts) != 2 || !strings.Contains(once, kept) ||
			json.Valid([]byte(text)) != json.Valid([]byte(once)) {
			t.Errorf("%q became (%v):\n%s", text, err, once)
		}
	}
}

func TestAKubeconfigThatWouldSufferIsLeftAlone(t *testing.T) {
	for _, text := range []string{
		own + "---\n" + own,
		"clusters:\n- name: gatehouse:gateway.example.com/123\n  cluster: &shared {server: '" + gateway + "/clusters/123'}\n" +
			"- {name: own, cluster: *shared}\n",
	} {
		file := write(t, text)
		if _, err := merge(t, client.Target{Kubeconfig: file}); err == nil || read(file) != text {
			t.Errorf("%q: %v, and it became:\n%s", text, err, read(file))
		}
	}
}

func TestOfSeveralFilesNoneIsShadowedAndALoginStaysInItsOwn(t *testing.T) {
	const taken = "current-context: gatehouse\ncontexts: [{name: gatehouse, context: {}}]\n" +
		"users: [{name: 'gatehouse:gateway.example.com', user: {token: t}}]\n"
	first, second := write(t, own), write(t, taken)
	for _, order := range [][]string{{first, second}, {second, first}} {
		t.Setenv("KUBECONFIG", strings.Join(order, string(filepath.ListSeparator)))
		result, err := merge(t, client.Target{})
		if err != nil || result.Current != "gatehouse" || !slices.Equal(result.Contexts, []string{"123", "gatehouse@gateway.example.com"}) {
			t.Fatalf("%+v, %v", result, err)
		}
		if read(second) != taken || !strings.Contains(read(first), "name: gatehouse:gateway.example.com-2") {
			t.Fatalf("they became:\n%s\n%s", read(first), read(second))
		}
	}
}

func FuzzSplice(f *testing.F) {
	for _, seed := range []string{own, "", "[]", "users: 1", "users: [1]", "a: &a []\nusers: *a", "users: {a: b}", "null", "\x00"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		entries := clientcmdapi.NewConfig()
		entries.AuthInfos["new"] = &clientcmdapi.AuthInfo{Username: "added"}
		after, err := splice([]byte(text), entries, nil)
		if err != nil {
			return
		}
		if config, err := clientcmd.Load(after); err != nil || config.AuthInfos["new"].Username != "added" {
			t.Fatalf("it became (%v):\n%s", err, after)
		}
	})
}
