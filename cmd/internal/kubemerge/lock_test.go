package kubemerge

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"k8s.io/client-go/tools/clientcmd"

	"github.com/gatehouse/gatehouse/cmd/internal/client"
	"github.com/gatehouse/gatehouse/internal/files/kubeconfig"
)

func TestMergesAtOnceLoseNothingByWhateverLinkTheyCome(t *testing.T) {
	const logins = 12
	file, links := write(t, own), t.TempDir()
	for link, target := range map[string]string{"file": file, "folder": filepath.Dir(file)} {
		if err := os.Symlink(target, filepath.Join(links, link)); err != nil {
			t.Fatal(err)
		}
	}
	names := []string{file, filepath.Join(links, "file"), filepath.Join(links, "folder", filepath.Base(file))}
	var running sync.WaitGroup
	for i := range logins {
		running.Go(func() {
			name := names[i%len(names)]
			k, err := Open(client.Target{Kubeconfig: name})
			if err == nil {
				place := client.Place{URL: fmt.Sprintf("https://gateway-%d.example.com", i)}
				_, err = k.Merge(t.Context(), name, Login{Place: place, Cache: "/cache", Clusters: []string{"gatehouse"}})
			}
			if err != nil {
				t.Error(err)
			}
		})
	}
	running.Wait()
	if config, err := clientcmd.LoadFromFile(file); err != nil || len(config.Contexts) != logins || len(config.AuthInfos) != logins {
		t.Fatalf("it became (%v):\n%s", err, read(file))
	}
}

func TestALoginMarksTheContextsOfAnEarlierOneInPlace(t *testing.T) {
	file := write(t, own)
	for _, login := range []Login{
		{Marking: kubeconfig.Unmarked, Clusters: []string{"staging", "gone", "gatehouse"}},
		{Marking: kubeconfig.InHost, Clusters: []string{"staging", "gatehouse"}},
	} {
		k, err := Open(client.Target{Kubeconfig: file})
		if err == nil {
			login.Place.URL = gateway
			_, err = k.Merge(t.Context(), file, login)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	config, err := clientcmd.LoadFromFile(file)
	if err != nil || len(config.Contexts) != 3 || len(config.Clusters) != 4 {
		t.Fatalf("it became (%v):\n%s", err, read(file))
	}
	for name, context := range config.Contexts {
		if got := config.Clusters[context.Cluster].Server; got != kubeconfig.InHost.Entry(gateway, name).Server {
			t.Errorf("%s has the server %s", name, got)
		}
	}
}
