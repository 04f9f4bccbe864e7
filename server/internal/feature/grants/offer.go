package grants

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/server/internal/config"
	"github.com/gatehouse/gatehouse/server/internal/feature/stored"
)

// checkRequestable checks a request against the grant policies, and where none covers its place, against the configuration.
func (s *Service) checkRequestable(cluster Cluster, spec *v1.GrantSpec, requester *user.DefaultInfo) error {
	if spec.OnCall {
		return checkOnCall(s.Settings().OnCall, spec, requester.Groups)
	}
	if terms := s.termsFor(cluster, spec, requester); terms != nil {
		return terms.refusal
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

// offer answers a GrantOffer.
func (s *Service) offer(ctx context.Context, offer *v1.GrantOffer) error {
	caller, err := stored.Caller(ctx)
	if err != nil {
		return err
	}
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
	for _, p := range s.Policies.all() {
		if quorum.Includes(p.Spec.Requesters, caller.User) {
			offered := v1.GrantPolicy{ObjectMeta: metav1.ObjectMeta{Name: p.Name}, Spec: p.Spec}
			offered.Spec.MaxDuration = cmp.Or(p.Spec.MaxDuration, &status.MaxDuration)
			status.Policies = append(status.Policies, offered)
		}
	}
	*offer = v1.GrantOffer{Status: status}
	return nil
}
