package cluster

import (
	"k8s.io/client-go/kubernetes"

	"github.com/gatehouse/gatehouse/authz"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/projects"
)

// ForComparison returns a cluster that can only decide, to be compared with package access.
func ForComparison(a *authz.Authorizer, reviewer *kubernetes.Clientset) *Cluster {
	return &Cluster{Config: config.Cluster{Name: a.Cluster}, authorizer: a, accessReviewer: reviewer, projects: &projects.Projects{}}
}
