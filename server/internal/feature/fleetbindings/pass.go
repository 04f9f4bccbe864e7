package fleetbindings

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"

	rbacv1 "k8s.io/api/rbac/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gatehouse/gatehouse/internal/identity"
	"github.com/gatehouse/gatehouse/internal/policy/fleetbinding"
	"github.com/gatehouse/gatehouse/policycache"
)

// underWay stands for a problem until the cluster's mirror shows what has been written.
const underWay = "its bindings are being made"

// pass makes one cluster agree with the fleet bindings, as far as its mirror tells.
type pass struct {
	*Keeper
	cluster Cluster
	// names is the cluster under each of its names.
	names []Cluster

	// unwanted has the bindings of this gateway's names that no fleet binding has claimed yet.
	unwanted map[place]*policycache.Binding
	// mustRepeat is set if something is left that no change in the mirror may tell of.
	mustRepeat bool
	// outage is the failure after which nothing more is sent.
	outage error
}

// place names a binding. A ClusterRoleBinding has no namespace.
type place struct{ namespace, name string }

func (p *pass) prefix() string { return fleetbinding.Prefix + p.Gateway + ":" }

// run returns the problem of each fleet binding that covers the cluster, which is empty if it has none.
func (p *pass) run(ctx context.Context) map[version]string {
	policy, problems, all := p.cluster.Policy(), map[version]string{}, p.Index.All()
	general := p.cluster.Unreachable()
	if !policy.TakesGrants() {
		general = "the cluster has grants.enabled: false, and so takes no fleet bindings"
	}
	if general != "" {
		for _, b := range all {
			if b.CoversCluster(policy.Labels) {
				problems[versionOf(b)] = general
			}
		}
		return problems
	}
	p.unwanted = map[place]*policycache.Binding{}
	for _, found := range policy.RBAC.AllBindings() {
		if strings.HasPrefix(found.Name, p.prefix()) {
			p.unwanted[place{found.Namespace, found.Name}] = found
		}
	}
	wantedRoles := map[string]bool{}
	for _, b := range all {
		if slices.ContainsFunc(p.names, func(c Cluster) bool {
			return c.Policy().TakesGrants() && b.CoversCluster(c.Policy().Labels)
		}) {
			problems[versionOf(b)], wantedRoles[p.prefix()+b.Name] = p.keep(ctx, b), len(b.Spec.Rules) > 0
		}
	}
	p.removeLeftovers(ctx, wantedRoles)
	return problems
}

func (p *pass) removeLeftovers(ctx context.Context, wantedRoles map[string]bool) {
	var failure error
	for at := range p.unwanted {
		failure = cmp.Or(failure, p.send(ctx, p.bindings(at.namespace).removing(at.name)))
	}
	for name := range p.cluster.Policy().RBAC.ClusterRoleNames() {
		if strings.HasPrefix(name, p.prefix()) && !wantedRoles[name] {
			failure = cmp.Or(failure, p.send(ctx, p.roles().removing(name)))
		}
	}
	if failure != nil && ctx.Err() == nil {
		p.Log.Warn("cannot delete what is left of a fleet binding; it opens nothing",
			"cluster", p.cluster.Policy().Target.Cluster, "error", failure)
	}
}

// keep makes what one fleet binding lacks in the cluster, and returns its problem.
func (p *pass) keep(ctx context.Context, b *fleetbinding.Binding) (problem string) {
	name := p.prefix() + b.Name
	meta := metav1.ObjectMeta{Name: name, Labels: map[string]string{ownerLabel: p.Gateway}}
	wanted := &rbacv1.RoleBinding{
		ObjectMeta: meta,
		Subjects:   []rbacv1.Subject{{APIGroup: rbacv1.GroupName, Kind: rbacv1.GroupKind, Name: b.Group}},
		RoleRef:    rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: "ClusterRole", Name: cmp.Or(b.Spec.ClusterRole, name)},
	}
	switch rules, exists := p.cluster.Policy().RBAC.ClusterRole(wanted.RoleRef.Name); {
	case len(b.Spec.Rules) == 0 && !exists:
		problem = fmt.Sprintf("the cluster has no ClusterRole %q; create it there, or give the fleet binding rules", wanted.RoleRef.Name)
	case len(b.Spec.Rules) > 0 && !equality.Semantic.DeepEqual(rules, b.Spec.Rules):
		// Without the right role, the bindings go too.
		if err := p.send(ctx, p.roles().ensuring(&rbacv1.ClusterRole{ObjectMeta: meta, Rules: b.Spec.Rules})); err != nil {
			return p.describe("its role", err)
		}
		problem = underWay
	}
	namespaces, unknown := p.namespacesOf(b)
	if unknown != "" {
		maps.DeleteFunc(p.unwanted, func(at place, _ *policycache.Binding) bool { return at.name == name })
		return unknown
	}
	for _, namespace := range namespaces {
		found := p.unwanted[place{namespace, name}]
		delete(p.unwanted, place{namespace, name})
		if found != nil && found.RoleRef == wanted.RoleRef && slices.Equal(found.Subjects(), policycache.SubjectsOf("", wanted.Subjects)) {
			continue
		}
		switch err := p.send(ctx, p.bindings(namespace).ensuring(wanted)); {
		case err == nil:
			problem = cmp.Or(problem, underWay)
		case apierrors.IsNotFound(err): // The namespace is not there yet.
		case problem == "" || problem == underWay:
			problem = p.describe("its binding in "+cmp.Or(namespace, "the whole cluster"), err)
		}
	}
	return problem
}

// namespacesOf returns where a fleet binding needs a real one, or else why that is not known. The whole cluster is "".
func (p *pass) namespacesOf(b *fleetbinding.Binding) (names []string, unknown string) {
	mirror := p.cluster.Namespaces()
	var candidates []string
	switch {
	case b.Spec.ClusterWide:
		return []string{""}, ""
	case b.Spec.NamespaceSelector == nil && (mirror == nil || mirror.Err() != nil):
		return b.Spec.Namespaces, ""
	case b.Spec.NamespaceSelector == nil:
		candidates = b.Spec.Namespaces
	case mirror == nil:
		return nil, "a namespaceSelector needs the cluster's namespaces, which projects.enabled: false keeps from the gateway"
	case mirror.Err() != nil:
		p.mustRepeat = true
		return nil, "the gateway cannot read the cluster's namespaces; if that lasts, " + p.cluster.CureForRights()
	default:
		candidates = slices.Sorted(mirror.Names())
	}
	for _, name := range candidates {
		if found := mirror.Get(name); found != nil && found.DeletionTimestamp == nil && b.SelectsNamespace(found) {
			names = append(names, name)
		}
	}
	return names, ""
}

// send makes one change, unless the cluster has stopped answering.
func (p *pass) send(ctx context.Context, change func(context.Context) error) error {
	if p.outage != nil {
		return p.outage
	}
	ctx, cancel := context.WithTimeout(ctx, retryPause)
	defer cancel()
	err := change(ctx)
	// After a success too: a write that met an object which the mirror has yet to show may have changed nothing.
	p.mustRepeat = true
	if errors.Is(err, context.DeadlineExceeded) || apierrors.IsTooManyRequests(err) {
		p.outage = err
	}
	return err
}

func (p *pass) describe(what string, err error) string {
	text := fmt.Sprintf("the gateway cannot make %s: %s", what, identity.Printable(identity.Excerpt(err.Error(), 500)))
	if refusal, ok := errors.AsType[*apierrors.StatusError](err); ok && refusal.Status().Code == http.StatusForbidden {
		text += "; if it lacks the right, " + p.cluster.CureForRights()
	}
	return text
}
