package grants

import (
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apiserver/pkg/registry/rest"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/server/internal/config"
)

// checkRequestable checks a request against the configuration. groups matter only on call.
func (s *Service) checkRequestable(spec *v1.GrantSpec, groups []string) error {
	if spec.OnCall {
		return checkOnCall(s.Settings().OnCall, spec, groups)
	}
	// Whoever can write a namespace's Role could give it the name of one on offer.
	if roles := s.Settings().Roles; roles != nil && (spec.RoleKind != clusterRoleKind || !slices.Contains(roles, spec.Role)) {
		return fmt.Errorf("the gateway's grants.roles offers only the ClusterRoles %q", roles)
	}
	if most := s.Settings().MaxDuration; spec.Duration.Duration > most.Duration() {
		return fmt.Errorf("the gateway's grants.maxDuration is %s", most)
	}
	return nil
}

func checkOnCall(entries []config.OnCall, spec *v1.GrantSpec, groups []string) error {
	err := errors.New("the gateway's grants.onCall gives none of their groups that role there")
	for _, entry := range onCallEntriesOf(entries, groups) {
		switch {
		case spec.RoleKind != clusterRoleKind || !slices.Contains(entry.Roles, spec.Role),
			!isAmong(entry.Clusters, spec.Cluster) || !isAmong(entry.Namespaces, spec.Namespace):
		case spec.Duration.Duration > entry.MaxDuration.Duration():
			err = fmt.Errorf("on call it lasts at most %s", entry.MaxDuration)
		case spec.Lasting && !entry.Lasting:
			err = errors.New("on call it comes without lasting rights")
		default:
			return nil
		}
	}
	return err
}

func onCallEntriesOf(entries []config.OnCall, groups []string) []config.OnCall {
	return slices.DeleteFunc(slices.Clone(entries), func(entry config.OnCall) bool {
		return !slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(entry.Groups, group) })
	})
}

// offers is the resource grantoffers.
type offers struct{ service *Service }

func (offers) New() runtime.Object     { return &v1.GrantOffer{} }
func (offers) Destroy()                {}
func (offers) NamespaceScoped() bool   { return false }
func (offers) GetSingularName() string { return "grantoffer" }

func (o offers) Create(ctx context.Context, _ runtime.Object, _ rest.ValidateObjectFunc, _ *metav1.CreateOptions) (runtime.Object, error) {
	caller, err := callerOf(ctx)
	if err != nil {
		return nil, err
	}
	s := o.service
	status := v1.GrantOfferStatus{
		Clusters:    s.clusterNames(),
		Roles:       s.Settings().Roles,
		MaxDuration: metav1.Duration{Duration: s.Settings().MaxDuration.Duration()},
	}
	for _, entry := range onCallEntriesOf(s.Settings().OnCall, caller.User.Groups) {
		status.OnCallRoles = append(status.OnCallRoles, entry.Roles...)
	}
	slices.Sort(status.OnCallRoles)
	status.OnCallRoles = slices.Compact(status.OnCallRoles)
	return &v1.GrantOffer{Status: status}, nil
}
