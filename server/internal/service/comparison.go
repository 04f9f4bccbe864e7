package service

import (
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/internal/routes"
	"github.com/gatehouse/gatehouse/server/internal/cluster"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/ownapi"
)

// ForComparison returns a service that can only decide, to be compared with package access.
func ForComparison(settings config.Service, policy *ownapi.Policy, behind *cluster.Cluster, as component.Component) Service {
	b := base{name: settings.Name, prefix: routes.Services + "/" + settings.Name, policy: policy}
	if settings.URL == "" {
		return &throughComponent{b, behind, as}
	}
	return &URL{base: b, attributes: settings.ResourceAttributes}
}
