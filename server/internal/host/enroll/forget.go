package enroll

import (
	"fmt"
	"os"
	"slices"

	"github.com/gatehouse/gatehouse/server/internal/config"
)

// forget takes a cluster that no longer exists out of the configuration, and asks it nothing.
func (e *enrollment) forget() error {
	at := slices.Index(e.file.names(), e.Cluster)
	if at < 0 && e.credentials.earlier == nil {
		return fmt.Errorf("%s has no cluster %q, but only %q; name one with --cluster", e.ConfigFile, e.Cluster, e.file.names())
	}
	if at >= 0 {
		remaining, err := e.removeClusterEntry(at)
		if err != nil {
			return err
		}
		for _, other := range remaining {
			if isSameFile(other.Kubeconfig, e.credentials.path) {
				e.Remark(fmt.Sprintf("%s stays, since cluster %q uses it too.", e.credentials.path, other.Name))
				return nil
			}
		}
	}
	if e.credentials.earlier == nil {
		return nil
	}
	return e.step("delete "+e.credentials.path, e.credentials.remove)
}

// removeClusterEntry writes the configuration without one of its clusters, if it is still valid then.
func (e *enrollment) removeClusterEntry(at int) (remaining []config.Cluster, _ error) {
	list := get(e.file.root, "clusters")
	if list == nil || len(list.Content) <= at {
		return nil, fmt.Errorf("%s: clusters must be a plain list of clusters to be edited", e.ConfigFile)
	}
	list.Content = slices.Delete(list.Content, at, at+1)
	if len(list.Content) == 0 {
		remove(e.file.root, "defaultCluster")
	}
	text, err := e.file.encode()
	var rest *config.Config
	if err == nil {
		rest, err = config.Parse(e.ConfigFile, text, config.Flags{})
	}
	if err != nil {
		return nil, fmt.Errorf("nothing was changed, since without cluster %q %w\nChange those keys first", e.Cluster, err)
	}
	if err := e.step("write "+e.ConfigFile, func() error { return e.file.write(text) }); err != nil {
		return nil, err
	}
	if len(list.Content) == 1 && e.file.written.DefaultCluster == "" {
		e.Remark("The one cluster that is left is now the default, and gets the requests that name none.")
	}
	return rest.Clusters, nil
}

func isSameFile(a, b string) bool {
	first, _ := os.Stat(a)
	second, _ := os.Stat(b)
	return os.SameFile(first, second) // False if either is absent.
}
