// Package profile is ready RBAC manifests for a cluster's own agents.
//
// It trusts no argument: each is checked as the name that it becomes. A profile grants no
// more for a list that is empty.
package profile

import (
	"bytes"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apiserver/pkg/authentication/user"
	bootstrapapi "k8s.io/cluster-bootstrap/token/api"
	"sigs.k8s.io/yaml"

	"github.com/gatehouse/gatehouse/internal/policy/component"
)

// The profiles.
const (
	NodeAgent     = "node-agent"
	KubeDNS       = "kube-dns"
	DNSAutoscaler = "dns-autoscaler"
)

// DefaultLeaseNamespace is the node agent's own: in kube-system its leases would include the
// scheduler's, and in kube-node-lease the nodes' heartbeats.
const DefaultLeaseNamespace = "node-agent-leases"

// Options adjusts a profile.
type Options struct {
	// Namespace is the service account's.
	Namespace string
	// Secrets and LeaseNamespace are the node agent's alone.
	Secrets        []string
	LeaseNamespace string
}

// manifests collects one profile's objects.
type manifests struct {
	profile string
	objects []runtime.Object
}

// Render returns a profile as YAML.
func Render(name string, options Options) ([]byte, error) {
	if err := options.check(name); err != nil {
		return nil, err
	}
	m := &manifests{profile: name}
	account := rbacv1.Subject{Kind: rbacv1.ServiceAccountKind, Namespace: options.Namespace, Name: name}
	m.objects = append(m.objects, &corev1.ServiceAccount{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "ServiceAccount"},
		ObjectMeta: m.meta(options.Namespace, name),
	})
	switch name {
	case NodeAgent:
		m.nodeAgent(account, options)
	case KubeDNS:
		m.grant("", "", []rbacv1.Subject{account},
			component.Rule("list watch", "", "endpoints services"),
			component.Rule("list watch", "discovery.k8s.io", "endpointslices"))
	case DNSAutoscaler:
		m.grant("", "", []rbacv1.Subject{account}, component.Rule("list watch", "", "nodes"))
		m.grant(options.Namespace, "", []rbacv1.Subject{account},
			component.Rule("get update", "", "replicationcontrollers/scale"),
			component.Rule("get update", "apps", "deployments/scale replicasets/scale"),
			component.Rule("get create", "", "configmaps"))
	default:
		return nil, fmt.Errorf("there is no profile %q; there are %s, %s and %s", name, NodeAgent, KubeDNS, DNSAutoscaler)
	}
	var documents [][]byte
	for _, object := range m.objects {
		text, err := yaml.Marshal(object)
		if err != nil {
			return nil, err
		}
		documents = append(documents, text)
	}
	return bytes.Join(documents, []byte("---\n")), nil
}

func (o Options) check(profile string) error {
	for _, namespace := range []string{o.Namespace, o.LeaseNamespace} {
		if len(validation.IsDNS1123Label(namespace)) > 0 {
			return fmt.Errorf("%q is not a namespace's name", namespace)
		}
	}
	if profile != NodeAgent && (len(o.Secrets) > 0 || o.LeaseNamespace != DefaultLeaseNamespace) {
		return fmt.Errorf("secrets and leases are only in the profile %s", NodeAgent)
	}
	for _, secret := range o.Secrets {
		// In RBAC the empty name is that of a list, which would show every secret.
		if len(validation.IsDNS1123Subdomain(secret)) > 0 {
			return fmt.Errorf("%q is not a secret's name; there are no wildcards, and spaces separate names", secret)
		}
	}
	return nil
}

func (m *manifests) nodeAgent(account rbacv1.Subject, options Options) {
	group := func(name string) rbacv1.Subject {
		return rbacv1.Subject{Kind: rbacv1.GroupKind, APIGroup: rbacv1.GroupName, Name: name}
	}
	bootstrappers := group(bootstrapapi.BootstrapDefaultGroup)
	both := []rbacv1.Subject{account, bootstrappers}
	// Any other may be there already, and `kubectl delete -f` would take it along.
	if options.LeaseNamespace == DefaultLeaseNamespace {
		m.objects = append(m.objects, &corev1.Namespace{
			TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
			ObjectMeta: m.meta("", options.LeaseNamespace),
		})
	}
	m.grant("", "", []rbacv1.Subject{account},
		component.Rule("get list watch update patch", "", "nodes nodes/status"),
		component.Rule("create update patch", "", "events"),
		component.Rule("create update patch", "events.k8s.io", "events"))
	m.grant(options.LeaseNamespace, ":leases", both, component.Rule("get list watch create update patch", "coordination.k8s.io", "leases"))
	// Without names a rule would cover every secret. The role stays, so that applying this over
	// an earlier one takes its names away.
	var secrets []rbacv1.PolicyRule
	if len(options.Secrets) > 0 {
		secrets = append(secrets,
			component.Rule("get list watch", "", "secrets", slices.Compact(slices.Sorted(slices.Values(options.Secrets)))...))
	}
	m.grant(metav1.NamespaceSystem, ":secrets", both, secrets...)
	const csr = "system:certificates.k8s.io:certificatesigningrequests:"
	m.bind("", ":bootstrap", "ClusterRole", "system:node-bootstrapper", bootstrappers)
	m.bind("", ":approve-first", "ClusterRole", csr+"nodeclient", bootstrappers)
	m.bind("", ":approve-renewal", "ClusterRole", csr+"selfnodeclient", group(user.NodesGroup))
}

func (m *manifests) meta(namespace, name string) metav1.ObjectMeta {
	return metav1.ObjectMeta{Namespace: namespace, Name: name, Labels: map[string]string{"gatehouse.auth/profile": m.profile}}
}

func (m *manifests) name(suffix string) string { return "gatehouse:profile:" + m.profile + suffix }

func rbacType(kind string) metav1.TypeMeta {
	return metav1.TypeMeta{APIVersion: rbacv1.SchemeGroupVersion.String(), Kind: kind}
}

// grant adds a role and its binding, in a namespace or with none cluster-wide.
func (m *manifests) grant(namespace, suffix string, subjects []rbacv1.Subject, rules ...rbacv1.PolicyRule) {
	kind := "Role"
	if namespace == "" {
		kind = "ClusterRole"
	}
	// A ClusterRole without aggregation has a Role's fields.
	m.objects = append(m.objects, &rbacv1.Role{
		TypeMeta:   rbacType(kind),
		ObjectMeta: m.meta(namespace, m.name(suffix)),
		Rules:      append([]rbacv1.PolicyRule{}, rules...),
	})
	m.bind(namespace, suffix, kind, m.name(suffix), subjects...)
}

func (m *manifests) bind(namespace, suffix, roleKind, role string, subjects ...rbacv1.Subject) {
	kind := "RoleBinding"
	if namespace == "" {
		kind = "ClusterRoleBinding"
	}
	m.objects = append(m.objects, &rbacv1.RoleBinding{
		TypeMeta: rbacType(kind), ObjectMeta: m.meta(namespace, m.name(suffix)),
		RoleRef: rbacv1.RoleRef{APIGroup: rbacv1.GroupName, Kind: roleKind, Name: role}, Subjects: subjects,
	})
}
