package cluster

import (
	"context"
	"errors"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gatehouse/gatehouse/policycache"
	"github.com/gatehouse/gatehouse/server/internal/access/catalog"
	"github.com/gatehouse/gatehouse/server/internal/destination/cluster/projects"
)

// LacksNamespace is true only if the cluster is known to have none of that name.
func (m *mirror) LacksNamespace(name string) bool {
	return m.namespaces != nil && m.namespaces.Err() == nil && m.namespaces.Get(name) == nil
}

// ReadInventory reads the UID, the resources and the namespaces once, for a cluster that will not be run.
// What it cannot read stays unknown, and Examine says why.
func (m *mirror) ReadInventory(ctx context.Context) {
	var running sync.WaitGroup
	defer running.Wait()
	ctx, cancel := context.WithTimeout(ctx, firstTryLimit)
	defer cancel()
	m.refresh(ctx)
	if err := m.policy.Catalog.Read(ctx, m.source.ClientFor(catalog.Component())); err != nil || m.namespaces == nil {
		return
	}
	running.Go(func() { m.namespaces.Run(ctx, m.source.ClientFor(projects.Component()).CoreV1().RESTClient()) })
	_ = wait.PollUntilContextCancel(ctx, 10*time.Millisecond, true, func(context.Context) (bool, error) {
		return !errors.Is(m.namespaces.Err(), policycache.ErrNotSynced), nil
	})
}
