package cluster

import (
	"context"
	"slices"

	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apiserver/pkg/authentication/user"
	"k8s.io/apiserver/pkg/authorization/authorizer"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/observe/finding"
	"github.com/gatehouse/gatehouse/internal/policy/component"
	"github.com/gatehouse/gatehouse/policycache"
)

// ImpersonatesAdministrators is true of the forwarder, unless the configuration has narrowed it to leave them out.
func (m Member) ImpersonatesAdministrators() bool {
	may := func(resource, name string) bool {
		return m.Allows(&authorizer.AttributesRecord{ResourceRequest: true, Verb: "impersonate", Resource: resource, Name: name})
	}
	return m.Name == forwarderName && may("groups", user.SystemPrivilegedGroup) &&
		may("users", identity.AdminStandIn) && may("groups", identity.MastersStandIn)
}

// examineAdministrators finds nothing to say of a cluster that they can reach, or that does not tell.
func (c *connections) examineAdministrators(ctx context.Context, check string, u *upstream) []finding.Finding {
	at := slices.IndexFunc(c.membersInUse(), Member.ImpersonatesAdministrators)
	if at < 0 || u.accounts[forwarderName].origin == absent {
		return nil
	}
	reviews := newClient(c.server, forwarder().UserAgent(), u.accounts[forwarderName].short).AuthorizationV1().SelfSubjectAccessReviews()
	may := func(group string) bool {
		needs := component.Component{Rules: []rbacv1.PolicyRule{component.Rule("impersonate", "", "groups", group)}}
		missing, err := needs.Missing(ctx, reviews)
		return err != nil || len(missing) == 0
	}
	// A forwarder that may impersonate nobody has a finding of its own.
	if may(user.SystemPrivilegedGroup) || !may(identity.MastersStandIn) {
		return nil
	}
	bindings, err := c.ClientFor(policycache.Component()).RbacV1().ClusterRoleBindings().List(ctx, metav1.ListOptions{})
	if err != nil || slices.ContainsFunc(bindings.Items, func(b rbacv1.ClusterRoleBinding) bool {
		return b.RoleRef.Name == "cluster-admin" &&
			slices.Contains(policycache.SubjectsOf("", b.Subjects), policycache.Subject{Group: true, Name: identity.MastersStandIn})
	}) {
		return nil
	}
	return []finding.Finding{finding.Warn(check, "it refuses to impersonate system:masters, so the gateway's administrator cannot reach it",
		c.CureForRights()+", or there `kubectl create clusterrolebinding gatehouse-masters --clusterrole cluster-admin --group "+
			identity.MastersStandIn+"`")}
}
