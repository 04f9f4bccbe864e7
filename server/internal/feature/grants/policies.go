package grants

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apiserver/pkg/authentication/user"

	v1 "github.com/gatehouse/gatehouse/api/v1"
	"github.com/gatehouse/gatehouse/internal/lazy"
	"github.com/gatehouse/gatehouse/internal/policy/clusterid"
	"github.com/gatehouse/gatehouse/internal/policy/quorum"
	"github.com/gatehouse/gatehouse/internal/policy/selector"
)

// Policies is every grant policy, read without a lock. Its zero value is empty.
type Policies struct {
	byName map[string]*policy
	sorted lazy.Index[[]*policy]
}

type policy struct {
	*v1.GrantPolicy
	selectors selector.Pair
}

// Set adds or replaces a policy, or with nil removes it.
func (x *Policies) Set(name string, p *v1.GrantPolicy) {
	x.sorted.Change(func() {
		if x.byName == nil {
			x.byName = map[string]*policy{}
		}
		delete(x.byName, name)
		if p != nil && p.DeletionTimestamp == nil {
			x.byName[name] = &policy{p, selector.Compile(p.Spec.ClusterSelector, p.Spec.NamespaceSelector)}
		}
	})
}

func (x *Policies) all() []*policy {
	return x.sorted.Get(func() []*policy {
		return slices.SortedFunc(maps.Values(x.byName), func(a, b *policy) int { return strings.Compare(a.Name, b.Name) })
	})
}

// place is where a grant would hold. It has no namespace for a whole cluster.
type place struct {
	cluster, namespace string
	labels             *selector.Labels
	clusters           *clusterid.Directory
}

// touches reports whether a policy may cover any part of a place. In doubt it does, and so takes the place of the cluster's own rule.
func (p *policy) touches(at place) bool {
	return at.clusters.Binds(p.Spec.Clusters, p.CreationTimestamp.Time, at.cluster) && p.selectors.BindsCluster(at.labels) &&
		(at.namespace == "" || isAmong(p.Spec.Namespaces, at.namespace) && p.selectors.BindsNamespace(at.labels, at.namespace))
}

// offersIn reports whether a policy is known to cover the whole of a place.
func (p *policy) offersIn(at place) bool {
	named := p.Spec.Clusters == nil || slices.ContainsFunc(p.Spec.Clusters, func(name string) bool {
		// Under its name, or after a rename. A cluster that is added anew under a listed name is meant too, as in a deny rule.
		return name == at.cluster || at.clusters.Opens(clusterid.Pin{Name: name, Made: p.CreationTimestamp.Time}, at.cluster)
	})
	if at.namespace == "" {
		return named && p.selectors.OpensCluster(at.labels) && p.Spec.Namespaces == nil && !p.selectors.SelectsNamespaces()
	}
	return named && p.selectors.OpensCluster(at.labels) &&
		isAmong(p.Spec.Namespaces, at.namespace) && p.selectors.OpensNamespace(at.labels, at.namespace)
}

// terms is what the policies ask of one request.
type terms struct {
	// policies names those that cover the request.
	policies  []string
	approvers []v1.Approvers
	// passkeyWithin is zero if none asks for a passkey.
	passkeyWithin time.Duration
	// refusal is set if the request may not be made.
	refusal error
}

// termsAt returns nil if no policy covers any part of the place. A request for a whole cluster must also meet the policies of
// its namespaces, or it would be a way round them.
func (x *Policies) termsAt(at place, spec *v1.GrantSpec, requester *user.DefaultInfo, defaultDuration time.Duration) *terms {
	var t *terms
	var offered bool
	for _, p := range x.all() {
		if !p.touches(at) {
			continue
		}
		t = cmp.Or(t, &terms{})
		if spec.RoleKind != clusterRoleKind || !slices.Contains(p.Spec.Roles, spec.Role) || !quorum.Includes(p.Spec.Requesters, requester) {
			continue
		}
		offered = offered || p.offersIn(at) && len(p.Spec.Approvers) > 0
		t.policies, t.approvers = append(t.policies, p.Name), quorum.Merge(t.approvers, p.Spec.Approvers)
		if within := p.Spec.PasskeyWithin; within != nil {
			t.passkeyWithin = min(cmp.Or(t.passkeyWithin, within.Duration), within.Duration)
		}
		if most := cmp.Or(p.Spec.MaxDuration, &metav1.Duration{Duration: defaultDuration}).Duration; spec.Duration.Duration > most {
			t.refusal = fmt.Errorf("the grant policy %q allows at most %s", p.Name, most)
		}
	}
	switch {
	case t == nil:
	case !offered:
		t.refusal = errors.New("grant policies decide there, and " + x.describeOffer(at, requester))
	case spec.Lasting:
		t.refusal = errors.New("grant policies decide there, and their grants come without lasting rights; leave --lasting out")
	case !quorum.Satisfiable(t.approvers, requester.Name):
		t.refusal = fmt.Errorf("nobody could satisfy the grant policies %q: they need %s, and neither does the requester count, "+
			"nor anyone twice", t.policies, quorum.Describe(t.approvers))
	}
	return t
}

func (x *Policies) describeOffer(at place, requester *user.DefaultInfo) string {
	roles := sets.New[string]()
	for _, p := range x.all() {
		if p.touches(at) && p.offersIn(at) && quorum.Includes(p.Spec.Requesters, requester) {
			roles.Insert(p.Spec.Roles...)
		}
	}
	switch {
	case len(roles) > 0:
		return fmt.Sprintf("they offer this user only the ClusterRoles %q", sets.List(roles))
	case at.namespace == "":
		return "none offers this user a role in the whole cluster; ask for one namespace"
	}
	return "none offers this user a role in that namespace"
}
